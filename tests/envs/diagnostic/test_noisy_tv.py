import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

from exploregym.envs.diagnostic.noisy_tv import LEFT, RIGHT, WATCH


def test_passes_check_env():
    check_env(gym.make("NoisyTV-v0").unwrapped)


def test_worked_episode():
    env = gym.make("NoisyTV-v0", length=3, screen_size=2, horizon=6)
    assert env.reset(seed=0)[0].tolist() == [1, 0, 0, 0, 0]
    steps = [env.step(action) for action in (LEFT, RIGHT, WATCH, LEFT, RIGHT, RIGHT)]
    observations = np.array([step[0] for step in steps])
    assert observations[:, :3].argmax(1).tolist() == [0, 1, 1, 0, 1, 2]
    assert observations[:, 3:].any(1).tolist() == [False, False, True, False, False, False]
    assert [step[1:4] for step in steps] == [(0, False, False)] * 5 + [(1, True, False)]
    assert steps[-1][4] == {"is_success": True, "tv_fraction": 1 / 6}


@pytest.mark.parametrize("noisy", [True, False])
def test_screen_is_uniform_noise_except_in_the_control(noisy):
    env = gym.make("NoisyTV-v0", noisy=noisy)
    env.reset(seed=0)
    steps = [env.step(WATCH) for _ in range(100)]
    screens = np.array([step[0][30:] for step in steps])
    assert len(np.unique(screens, axis=0)) == (100 if noisy else 1)
    assert stats.kstest(np.unique(screens), "uniform").pvalue > 0.01
    assert steps[-1][1:] == (0, False, True, {"is_success": False, "tv_fraction": 1})
