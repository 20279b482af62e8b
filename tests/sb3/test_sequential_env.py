import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from exploregym.sb3.sequential_env import SequentialVecEnv


class ReusingEnv(gym.Env):
    """Returns the same mutable objects from every call."""

    observation_space = gym.spaces.Dict(position=gym.spaces.Box(0, 9, (1,)))
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.position, self.actions = np.zeros(1, np.float32), []
        self.info = {"nested": {"position": self.position}, "actions": self.actions}

    def reset(self, *, seed=None, options=None):
        self.position[:] = 0
        return {"position": self.position}, {}

    def step(self, action):
        self.position += 1
        self.actions.append(action)
        return {"position": self.position}, 0.0, self.position[0] == 2, False, self.info


def collect_steps(vec_env_class, make_env, step_count):
    env = vec_env_class([make_env] * 3)
    env.seed(0)
    env.action_space.seed(0)
    env.reset()
    return [env.step(np.array([env.action_space.sample() for _ in range(3)])) for _ in range(step_count)]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Taxi-v4"])
def test_steps_match_dummy_vec_env(env_id):
    actual, expected = (
        collect_steps(vec_env_class, lambda: gym.make(env_id, max_episode_steps=15), 50)
        for vec_env_class in (SequentialVecEnv, DummyVecEnv)
    )
    for step, expected_step in zip(actual, expected, strict=True):
        for array, expected_array in zip(step[:3], expected_step[:3], strict=True):
            np.testing.assert_array_equal(array, expected_array, strict=True)
        np.testing.assert_equal(step[3], expected_step[3])


def test_results_share_no_memory_with_env():
    actual, expected = (collect_steps(cls, ReusingEnv, 3) for cls in (SequentialVecEnv, DummyVecEnv))
    np.testing.assert_equal(actual, expected)
    assert [step[0]["position"][0, 0] for step in actual] == [1, 0, 1]
    assert [len(step[3][0]["actions"]) for step in actual] == [1, 2, 3]
