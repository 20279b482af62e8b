"""The Gymnasium wrappers under each autoreset mode."""

import copy
import pickle
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from bonus_helpers import collect_bonuses, make_corridor, make_fast_bonus
from gymnasium.wrappers import Autoreset

from exploregym.bonuses import StateCount
from exploregym.wrappers import IntrinsicReward, VectorIntrinsicReward
from exploregym.wrappers.shaping import Schedule

ENVS = 3


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("name", ["episodic count", "diayn"])
def test_vector_wrapper_equals_single_wrappers(mode, name):
    def make_frozen_bonus():
        frozen_bonus = StateCount(episodic=True) if name == "episodic count" else make_fast_bonus(name)
        frozen_bonus.frozen = True
        return frozen_bonus

    singles = gym.vector.SyncVectorEnv(
        [lambda: IntrinsicReward(make_corridor(), make_frozen_bonus(), 0.3)] * ENVS, autoreset_mode=mode
    )
    vector = VectorIntrinsicReward(
        gym.vector.SyncVectorEnv([make_corridor] * ENVS, autoreset_mode=mode), make_frozen_bonus(), 0.3
    )
    np.testing.assert_equal(vector.reset(seed=0)[0], singles.reset(seed=0)[0])
    for actions in (np.random.default_rng(0).random((60, ENVS)) < 0.7).astype(int):
        (observations, rewards, terminated, truncated, infos), expected = vector.step(actions), singles.step(actions)
        np.testing.assert_equal(observations, expected[0])
        np.testing.assert_allclose(rewards, expected[1], atol=1e-6)
        np.testing.assert_allclose(rewards, infos["extrinsic_reward"] + 0.3 * infos["intrinsic_reward"])
        if mode == "Disabled" and (dones := terminated | truncated).any():
            np.testing.assert_equal(*(env.reset(options={"reset_mask": dones.copy()})[0] for env in (vector, singles)))


def test_next_step_resets_are_not_counted():
    envs = VectorIntrinsicReward(gym.vector.SyncVectorEnv([make_corridor] * ENVS), "count", 1, task_weight=0)
    envs.reset(seed=0)
    visits, resetting = Counter(), np.zeros(ENVS, bool)
    for actions in np.random.default_rng(0).integers(2, size=(50, ENVS)):
        cells, rewards, terminated, truncated, _ = envs.step(actions)
        visits.update(cells[~resetting, 0])
        assert rewards == pytest.approx(
            [0 if skip else visits[c] ** -0.5 for c, skip in zip(cells[:, 0], resetting, strict=True)]
        )
        resetting = terminated | truncated


@pytest.mark.parametrize("name", ["episodic count", "e3b", "diayn"])
def test_autoreset_wrapper_matches_explicit_resets(name):
    def make_env(wrap):
        return IntrinsicReward(wrap(make_corridor()), StateCount(True) if "count" in name else make_fast_bonus(name), 1)

    automatic, manual = make_env(Autoreset), make_env(lambda env: env)
    np.testing.assert_equal(automatic.reset(seed=0), manual.reset(seed=0))
    is_done = False
    for action in np.random.default_rng(0).integers(2, size=60):
        expected = (manual.reset()[0], 0, False, False) if is_done else manual.step(action)[:4]
        np.testing.assert_equal(automatic.step(action)[:4], expected)
        is_done = any(expected[2:])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copied_wrapper_continues_identically(clone):
    env = IntrinsicReward(make_corridor(), make_fast_bonus("e3b"))
    collect_bonuses(env, 10)
    np.testing.assert_allclose(collect_bonuses(clone(env), 20), collect_bonuses(env, 20), rtol=1e-4)


def test_schedule_is_clamped_after_the_end_of_training():
    assert Schedule("lin_0.001", "learning_rate")(-0.64) == 0
    assert Schedule(lambda remaining: remaining + 1, "beta")(-0.64) == 1
