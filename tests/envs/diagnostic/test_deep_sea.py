import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

import exploregym  # noqa: F401


def run_episode(env, actions):
    observations, rewards = [env.reset()[0]], []
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        assert (terminated, truncated) == (len(rewards) == env.unwrapped.size, False)
    return np.array(observations), np.array(rewards), info


@pytest.mark.parametrize("stochastic", [False, True])
def test_passes_check_env(stochastic):
    check_env(gym.make("DeepSea-v0", stochastic=stochastic).unwrapped)


@pytest.mark.parametrize(("size", "mapping_seed"), [(1, 0), (2, 1), (5, 42), (8, 7)])
def test_one_of_all_action_sequences_succeeds(size, mapping_seed):
    env = gym.make("DeepSea-v0", size=size, mapping_seed=mapping_seed)
    returns, successes = [], []
    for actions in itertools.product((0, 1), repeat=size):
        observations, rewards, info = run_episode(env, actions)
        steps, rows, columns = observations.nonzero()
        assert steps.tolist() == rows.tolist() == list(range(size))  # one-hot, and all zeros at the end
        moves_right = env.unwrapped.right_actions[rows, columns] == actions
        assert columns[1:].tolist() == np.maximum(columns + 2 * moves_right - 1, 0)[:-1].tolist()
        assert rewards.sum() == pytest.approx(info["is_success"] - moves_right.sum() * 0.01 / size)
        assert info["is_bad_episode"] is not info["is_success"]
        returns.append(rewards.sum())
        successes.append(info["is_success"])
    assert np.mean(successes) == 2.0**-size
    assert sorted(returns)[-2:] == pytest.approx([0, 0.99])


def test_mapping_depends_only_on_mapping_seed():
    first, second, other = (gym.make("DeepSea-v0", size=50, mapping_seed=seed).unwrapped for seed in (3, 3, 4))
    first.reset(seed=0)
    second.reset(seed=1)
    assert np.array_equal(first.right_actions, second.right_actions)
    assert np.mean(first.right_actions == other.right_actions) == pytest.approx(0.5, abs=0.04)
    assert first.right_actions.mean() == pytest.approx(0.5, abs=0.04)


def test_stochastic_variant_has_the_stated_success_rate_and_reward_noise():
    size, episode_count = 4, 2000
    env = gym.make("DeepSea-v0", size=size, stochastic=True).unwrapped
    env.reset(seed=0)
    successes, corner_noise = [], []
    for _ in range(episode_count):
        observation = env.reset()[0]
        for _ in range(size):
            row, column = np.argwhere(observation)[0]
            observation, reward, _, _, info = env.step(env.right_actions[row, column])
            noise = reward + 0.01 / size - info.get("is_success", 0)
            if row == size - 1 and column in (0, size - 1):
                corner_noise.append(noise)
            else:
                assert noise == pytest.approx(0)
        assert not info["is_bad_episode"]
        successes.append(info["is_success"])
    assert stats.binomtest(sum(successes), episode_count, (1 - 1 / size) ** (size - 1)).pvalue > 0.01
    assert stats.kstest(corner_noise, "norm").pvalue > 0.01


@pytest.mark.parametrize(
    "options",
    [{"size": 0}, {"size": 10**6}, {"mapping_seed": None}, {"move_cost": -1}, {"stochastic": "no"}],
)
def test_invalid_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gym.make("DeepSea-v0", **options)


def test_invalid_steps_raise():
    env = gym.make("DeepSea-v0", size=1).unwrapped
    env.reset()
    for action in 2, -1, 0.5, np.array([0, 1]):
        with pytest.raises(ValueError, match="from 0 to 1"):
            env.step(action)
    env.step(np.array(1))
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
