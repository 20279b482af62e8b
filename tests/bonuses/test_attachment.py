"""Episodic memory follows the envs that use it, and a key sees the same observations in every integration."""

import gc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from bonus_helpers import RandomEnv, collect_bonuses, make_corridor, make_fast_bonus
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from exploregym.bonuses import StateCount
from exploregym.sb3 import IntrinsicRewardCallback, VecIntrinsicReward
from exploregym.wrappers import IntrinsicReward, VectorIntrinsicReward


def count_actor_rows(bonus):
    return len(bonus.state()["episodes.inverses"])


def make_model(env_count):
    return PPO("MlpPolicy", make_vec_env(make_corridor, env_count), n_steps=8, batch_size=8, n_epochs=1, seed=0)


def test_new_callbacks_continue_the_episodes_of_the_same_env():
    def train(reuse_callback):
        model, bonus = make_model(2), make_fast_bonus("e3b")
        callback = IntrinsicRewardCallback(bonus, 1)
        for _ in range(4):
            model.learn(
                16, callback if reuse_callback else IntrinsicRewardCallback(bonus, 1), reset_num_timesteps=False
            )
        assert count_actor_rows(bonus) == 2
        return model.rollout_buffer.rewards

    np.testing.assert_array_equal(train(False), train(True))


def test_discarded_wrappers_release_their_memory():
    bonus = make_fast_bonus("e3b")
    for _ in range(5):
        collect_bonuses(IntrinsicReward(make_corridor(), bonus), 3)
    assert count_actor_rows(bonus) == 1


def test_callback_follows_other_envs_and_models():
    callback = IntrinsicRewardCallback(StateCount(episodic=True), 1)
    for env_count in 3, 1, 4:
        model, expected = make_model(env_count), make_model(env_count)
        for each, each_callback in (model, callback), (expected, IntrinsicRewardCallback(StateCount(episodic=True), 1)):
            each.set_random_seed(0)
            each.learn(1, each_callback).set_env(make_vec_env(make_corridor, env_count, seed=1))
            each.learn(1, each_callback)
        np.testing.assert_array_equal(model.rollout_buffer.rewards, expected.rollout_buffer.rewards)
    gc.collect()
    assert len(callback.bonus._actors_in_use) == 4


def test_live_wrappers_have_separate_episodic_memory():
    bonus = StateCount(episodic=True)
    envs = [IntrinsicReward(make_corridor(), bonus, 1) for _ in range(2)]
    for env in envs:
        env.reset(seed=0)
    assert [env.step(0)[1] for env in envs] == [1, 1]


class RecordObservations(gym.ObservationWrapper):
    def __init__(self, env, observations):
        super().__init__(env)
        self.observations = observations

    def observation(self, observation):
        self.observations.append(observation)
        return observation


def make_image_env(shape):
    return RandomEnv(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))


def make_view(view_size):
    return ImgObsWrapper(gym.make("MiniGrid-DoorKey-8x8-v0", agent_view_size=view_size))


KEY_ENVS = {
    "shifted": lambda: RandomEnv(spaces.Discrete(9, start=-3), spaces.Discrete(2)),
    "channels last": partial(make_image_env, (8, 10, 3)),
    "channels first": partial(make_image_env, (3, 8, 10)),
    "small image": partial(make_image_env, (4, 5, 3)),
    "view 5": partial(make_view, 5),
    "view 7": partial(make_view, 7),
    "frame stack": lambda: FrameStackObservation(make_view(7), 2),
}


@pytest.mark.parametrize("name", KEY_ENVS)
@pytest.mark.parametrize("integration", ["wrapper", "vector", "vec_env", "callback", "normalized callback"])
def test_key_gets_the_observations_of_the_env(name, integration):
    expected, actual = [], []

    def record_key(batch):
        actual.extend(batch)
        return batch

    def make_env():
        return RecordObservations(KEY_ENVS[name](), expected)

    bonus = StateCount(key=record_key)
    if integration == "wrapper":
        collect_bonuses(IntrinsicReward(make_env(), bonus), 8)
    elif "callback" in integration:
        env = make_vec_env(make_env)
        if name == "shifted":  # SB3's policies need a Discrete that starts at 0
            model = DQN("MlpPolicy", env, buffer_size=100, learning_starts=100)
        else:
            env = env if integration == "callback" else VecNormalize(env, norm_obs=False)
            model = PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1)
        model.learn(8, IntrinsicRewardCallback(bonus))
    else:
        is_gymnasium = integration == "vector"
        env = gym.vector.SyncVectorEnv([make_env]) if is_gymnasium else DummyVecEnv([make_env])
        env = (VectorIntrinsicReward if is_gymnasium else VecIntrinsicReward)(env, bonus)
        env.reset()
        for _ in range(8):
            env.step(np.zeros(1, int))
    assert actual
    assert all(any(np.array_equal(observation, other) for other in expected) for observation in actual)
