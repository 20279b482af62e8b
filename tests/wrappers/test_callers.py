"""Which wrappers share a bonus and a schedule, and the algorithms that would drop it."""

import multiprocessing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from bonus_helpers import make_corridor
from sb3_contrib import ARS
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from exploregym.bonuses import StateCount
from exploregym.sb3 import IntrinsicRewardCallback, VecIntrinsicReward
from exploregym.wrappers import IntrinsicReward


def test_wrappers_in_one_process_share_counts():
    bonus = StateCount()
    envs = [IntrinsicReward(make_corridor(), bonus, 1) for _ in range(2)]
    for env in envs:
        env.reset(seed=0)
    assert [env.step(0)[1] for env in envs] == pytest.approx([1, 2**-0.5])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bonus_object_in_worker_raises(capfd):
    bonus = StateCount()
    with pytest.raises((EOFError, ConnectionError)):
        SubprocVecEnv([lambda: IntrinsicReward(make_corridor(), bonus)], "fork")
    for child in multiprocessing.active_children():
        child.join(5)
    assert "cannot share one bonus" in capfd.readouterr().err


@pytest.mark.parametrize("vector_class", [DummyVecEnv, gym.vector.SyncVectorEnv])
@pytest.mark.parametrize("make_spec", [lambda: "count", lambda: {"name": "count", "key": lambda cells: cells // 2}])
def test_named_bonus_is_shared_within_one_vector_env_only(vector_class, make_spec):
    def make_env():
        return IntrinsicReward(make_corridor(), make_spec())

    training, evaluation = vector_class([make_env] * 3), vector_class([make_env] * 2)
    assert len({id(env.bonus) for env in training.envs}) == 1
    assert len({id(env.bonus) for env in (*training.envs, *evaluation.envs, make_env(), make_env())}) == 4


def test_stacked_wrappers_and_different_specs_are_not_shared():
    stacked = DummyVecEnv([lambda: IntrinsicReward(IntrinsicReward(make_corridor()))] * 2).envs
    assert stacked[0].bonus is stacked[1].bonus is not stacked[0].env.bonus is stacked[1].env.bonus
    seeded = DummyVecEnv(
        [lambda s=seed: IntrinsicReward(make_corridor(), {"name": "rnd", "seed": s}) for seed in (1, 2)]
    )
    assert [env.bonus.seed for env in seeded.envs] == [1, 2]


def make_scheduled_env():
    return IntrinsicReward(make_corridor(), "count", beta="lin_1", task_weight=0, total_timesteps=120)


@pytest.mark.parametrize("env_count", [1, 4])
@pytest.mark.parametrize("is_prebuilt", [False, True])
def test_schedule_counts_the_steps_of_all_envs_of_a_vec_env(env_count, is_prebuilt):
    factories = [
        partial(gym.Wrapper, make_scheduled_env()) if is_prebuilt else make_scheduled_env for _ in range(env_count)
    ]
    whole = VecIntrinsicReward(DummyVecEnv([make_corridor] * env_count), "count", "lin_1", 0, 120)
    for env in DummyVecEnv(factories), whole:
        env.reset()
        for frame_count in range(0, 130, env_count):
            _, rewards, _, infos = env.step(np.ones(env_count, int))
            betas = rewards / [info["intrinsic_reward"] for info in infos]
            np.testing.assert_allclose(betas, max(0, 1 - frame_count / 120), atol=1e-6)


def test_schedule_counts_the_steps_of_all_envs_of_a_sync_vector_env():
    envs = gym.vector.SyncVectorEnv([make_scheduled_env] * 4, autoreset_mode="SameStep")
    envs.reset(seed=0)
    for frame_count in range(0, 124, 4):
        _, rewards, terminated, truncated, infos = envs.step(np.ones(4, int))
        bonuses = [
            (infos["final_info"] if done else infos)["intrinsic_reward"][index]
            for index, done in enumerate(terminated | truncated)
        ]
        np.testing.assert_allclose(rewards / bonuses, 1 - frame_count / 120, atol=1e-9)


@pytest.mark.filterwarnings("ignore:each worker")
@pytest.mark.parametrize(
    "vector_class", [partial(SubprocVecEnv, start_method="fork"), partial(gym.vector.AsyncVectorEnv, context="fork")]
)
def test_schedule_in_several_workers_raises(vector_class):
    single, several = vector_class([make_scheduled_env]), vector_class([make_scheduled_env] * 2)
    single.reset()
    with pytest.raises(ValueError, match="total_timesteps: for a schedule, use VecIntrinsicReward"):
        several.reset()
    several.close()
    single.close()


INTEGRATIONS = {
    "wrapper": lambda make_env: (IntrinsicReward(make_env(), "simhash"), None),
    "vec_env": lambda make_env: (VecIntrinsicReward(DummyVecEnv([make_env]), "simhash"), None),
    "worker": lambda make_env: (SubprocVecEnv([lambda: IntrinsicReward(make_env(), "simhash")], "fork"), None),
    "callback": lambda make_env: (make_env(), IntrinsicRewardCallback("simhash")),
}


@pytest.mark.filterwarnings("ignore:each worker")
@pytest.mark.parametrize("integration", INTEGRATIONS)
@pytest.mark.parametrize("algorithm", ["ARS", "HerReplayBuffer"])
def test_algorithms_that_drop_the_bonus_raise(integration, algorithm):
    env, callback = INTEGRATIONS[integration](make_corridor if algorithm == "ARS" else partial(BitFlippingEnv, 3))
    if algorithm == "ARS":
        model = ARS("LinearPolicy", env)
    else:
        model = DQN("MultiInputPolicy", env, buffer_size=100, replay_buffer_class=HerReplayBuffer)
    with pytest.raises(ValueError, match=f"{algorithm} .* use a"):
        model.learn(1, callback)
    env.close()
