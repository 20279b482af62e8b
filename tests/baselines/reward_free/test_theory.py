import gymnasium as gym
import numpy as np
import pytest

from exploregym.baselines.reward_free import (
    confidence_width,
    explore,
    information_gain,
    posterior,
)
from exploregym.kernels.grid import make_unit_grid

SMALL = {"n_states": 9, "n_actions": 7, "horizon": 4, "length_scale": 0.25}


def test_information_gain_matches_log_determinant():
    env = gym.make("KernelMDP-v0", **SMALL)
    data, mdp = explore(env, "random", 20, 0), env.unwrapped.mdp
    grams = [mdp.kernel(mdp.features[data.states[:, h], data.actions[:, h]]) for h in range(4)]
    expected = [np.linalg.slogdet(np.eye(20) + gram / 0.01)[1] / 2 for gram in grams]
    np.testing.assert_allclose(information_gain(data), expected)
    assert information_gain(explore(env, "generative", 20, 0)).min() > max(expected)


def test_confidence_width_matches_worked_values():
    # The eigenvalues are 0.75 and 0.25, and the eigenfunctions are +-1. Few samples favour M = 1, and many M = 2.
    options = {"ridge": 4.0, "f_norm": 1.0, "value_norm": 6.0, "state_gram": [[1, 0.5], [0.5, 1]]}
    assert confidence_width(np.exp(-8), 1, **options) == pytest.approx(1 + 3 * (0.75 * 4 + 2 * 0.5))
    assert confidence_width(2 * np.exp(-8), 100, **options) == pytest.approx(1 + 3 * 4)
    with pytest.raises(ValueError, match="delta"):
        confidence_width(1, 1, **options)


@pytest.mark.parametrize("delta", [0.05, 0.5])
def test_confidence_width_has_nominal_coverage(delta):
    env = gym.make("KernelMDP-Matern15-v0", horizon=1, n_states=5, n_actions=4, length_scale=0.3, ridge=0.01)
    mdp, n = env.unwrapped.mdp, 60
    data = explore(env, "generative", n, 0)
    step_posterior, state_gram = posterior(data, 0), mdp.kernel(make_unit_grid([5]))
    values = mdp.rewards.max(axis=1) - mdp.rewards.max(axis=1).mean()
    expected_values = (mdp.transitions @ values).ravel()
    f_norm = np.sqrt(expected_values @ np.linalg.solve(mdp.kernel(make_unit_grid([5, 4])), expected_values))
    value_norm = np.sqrt(values @ np.linalg.solve(state_gram, values))
    beta = confidence_width(delta, n, ridge=0.01, f_norm=f_norm, value_norm=value_norm, state_gram=state_gram)

    next_states = mdp.generative_model(1).sample(np.tile(data.states, 2000), data.actions)
    errors = np.abs(step_posterior.mean(values[next_states]) - expected_values[:, None]) / step_posterior.std[:, None]
    assert (errors > beta).mean(axis=1).max() <= delta
    assert (errors > beta / 20).mean(axis=1).max() > delta  # a width 20 times smaller does not cover
