"""Generalised advantage estimation (Schulman et al., 2016) for each reward stream."""

import numpy as np
from numpy.typing import ArrayLike

from exploregym._utils.jit import jit


def compute_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    last_values: np.ndarray,
    episode_ends: np.ndarray,
    gamma: float | np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """Return the advantages, of shape [step, env, stream].

    Args:
        rewards: [step, env, stream]. At a truncation they include the discounted value of the final observation.
        values: [step, env, stream].
        last_values: of the observations after the last step, [env, stream].
        episode_ends: booleans that broadcast to [step, env, stream]. A non-episodic stream has none set.
        gamma: the discount, or one for each stream.
        gae_lambda: the decay of the eligibility trace.
    """
    next_values = np.concatenate([values[1:], last_values[None]])
    td_errors = rewards + gamma * next_values * ~episode_ends - values
    return compute_discounted_sums(td_errors, episode_ends, gamma * gae_lambda)


def compute_discounted_sums(terms: np.ndarray, episode_ends: np.ndarray, decay: ArrayLike) -> np.ndarray:
    """Return g, where g[t] = terms[t] + decay * (1 - episode_ends[t]) * g[t + 1]. The arguments broadcast to `terms`.

    >>> compute_discounted_sums(np.ones(4), np.array([False, True, False, False]), 0.5)
    array([1.5, 1. , 1.5, 1. ])
    """
    sums = np.array(terms, np.float64, order="C")
    decays = np.array(np.broadcast_to(np.where(episode_ends, 0.0, decay), sums.shape), np.float64, order="C")
    _accumulate_backward(sums.reshape(len(sums), -1), decays.reshape(len(sums), -1))
    return sums


@jit
def _accumulate_backward(sums: np.ndarray, decays: np.ndarray) -> None:
    for step in range(len(sums) - 2, -1, -1):
        for column in range(sums.shape[1]):
            sums[step, column] += decays[step, column] * sums[step + 1, column]
