"""Advantages against the definition in Schulman et al. (2016)."""

import numpy as np

from exploregym.training.gae import compute_advantages


def test_each_stream_matches_explicit_sum():
    rng, gammas, gae_lambda = np.random.default_rng(0), np.array([0.9, 0.99]), 0.8
    rewards, values = rng.normal(size=(12, 3, 2)), rng.normal(size=(13, 3, 2))
    episode_ends = (rng.random((12, 3, 1)) < 0.3) & [True, False]  # the second stream is non-episodic
    expected = np.zeros_like(rewards)
    for start, env, stream in np.ndindex(expected.shape):
        for step in range(start, 12):
            next_value = 0 if episode_ends[step, env, stream] else values[step + 1, env, stream]
            td_error = rewards[step, env, stream] + gammas[stream] * next_value - values[step, env, stream]
            expected[start, env, stream] += (gammas[stream] * gae_lambda) ** (step - start) * td_error
            if episode_ends[step, env, stream]:
                break
    actual = compute_advantages(rewards, values[:-1], values[-1], episode_ends, gammas, gae_lambda)
    np.testing.assert_allclose(actual, expected)
