import gymnasium as gym
import pytest
from minigrid_reference import assert_identical, assert_same_rollout, make_reference_env

from exploregym.envs import MiniGridVectorEnv
from exploregym.envs.minigrid.levels import FixedLevels, parse_levels


@pytest.mark.parametrize("task", ["DoorKey-8x8-v0", "Dynamic-Obstacles-Random-6x6-v0"])
@pytest.mark.parametrize("levels", [1, 3, [5, 900]])
def test_simulator_matches_fixed_levels_wrapper(task, levels):
    env_id = f"MiniGrid-{task}"
    reference = gym.vector.SyncVectorEnv([lambda: FixedLevels(make_reference_env(env_id, max_steps=9), levels)] * 2)
    envs = MiniGridVectorEnv(env_id, 2, levels=levels, max_steps=9)
    assert_identical(envs.reset(seed=3), reference.reset(seed=3))
    for _ in range(3):
        assert assert_same_rollout(envs, reference) > 0
        assert envs.np_random_seed == reference.np_random_seed
        assert [rng.random() for rng in envs.np_random] == [rng.random() for rng in reference.np_random]


def test_level_is_the_layout_of_its_seed():
    observations, _ = MiniGridVectorEnv("MiniGrid-FourRooms-v0", 8, levels=iter([4])).reset()
    assert (observations == make_reference_env("MiniGrid-FourRooms-v0").reset(seed=4)[0]).all()


@pytest.mark.parametrize("levels", [0, -1, 2.5, True, "3", [], [1, -1], [0.5]])
def test_invalid_levels_raise(levels):
    with pytest.raises(ValueError, match="levels must"):
        parse_levels(levels)
