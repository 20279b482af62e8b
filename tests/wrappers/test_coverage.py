import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from minigrid_reference import make_reference_env
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

from exploregym.envs import MiniGridVectorEnv
from exploregym.wrappers import Coverage, IntrinsicReward, Skills


def test_wrapper_and_simulator_count_visits():
    env, envs = Coverage(make_reference_env("MiniGrid-Empty-5x5-v0")), MiniGridVectorEnv("MiniGrid-Empty-5x5-v0")
    env.reset()
    envs.reset()
    for action in (2, 1, 2):  # from (1, 1) to (2, 1), a turn, and to (2, 2)
        env.step(action)
        envs.step([action])
    for visits, reachable in (env.coverage_map, *envs.get_attr("coverage_map")):
        assert (visits[1, 2], visits[2, 2], visits.sum()) == (2, 1, 3)
        np.testing.assert_array_equal(reachable, np.pad(np.ones((3, 3), bool), 1))


def test_other_envs_raise():
    with pytest.raises(ValueError, match="needs a MiniGrid env"):
        Coverage(gym.make("CartPole-v1"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "wrap", [Coverage, Skills, lambda env: IntrinsicReward(env, {"name": "count", "episodic": True}, beta=0.1)]
)
def test_wrapped_minigrid_passes_env_checkers(wrap):
    # The checker rebuilds an env from its spec, which minigrid's own wrappers do not support.
    env = wrap(gym.wrappers.FilterObservation(gym.make("MiniGrid-LavaGapS5-v0"), ["image"]))
    assert check_env(env, skip_render_check=True) is None
    assert check_env_for_sb3(env) is None
