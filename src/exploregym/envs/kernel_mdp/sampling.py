"""Sampling of next states."""

import numpy as np
from numpy.typing import ArrayLike

from exploregym.envs.kernel_mdp.validation import check_indices

_GENERATIVE_STREAM = 4  # makes these samples independent of an env that is reset with the same seed


class RowSampler:
    """Samples any rows of a table of categorical distributions with a single binary search.

    The cumulative sums of row i are stored as integers from i * scale to (i + 1) * scale. Floating-point rounding could
    select an outcome of the next row, or one of probability zero.

    Args:
        probabilities: shape [..., outcome]. Rows are numbered in C order.
    """

    def __init__(self, probabilities: np.ndarray) -> None:
        self._outcome_count = probabilities.shape[-1]
        cumulative = probabilities.reshape(-1, self._outcome_count).cumsum(axis=1)
        self._scale = 2 ** min(52, 62 - len(cumulative).bit_length())
        cumulative /= cumulative[:, -1:].copy()
        cumulative *= self._scale
        bin_edges = cumulative.astype(np.int64)
        bin_edges += np.arange(len(bin_edges))[:, None] * self._scale
        self._bin_edges = bin_edges.ravel()

    def sample(self, rows: np.ndarray | int, uniforms: np.ndarray | float) -> np.ndarray:
        """Return the outcomes of `rows` for `uniforms`, which are variates on [0, 1). The arguments broadcast."""
        offsets = uniforms * self._scale
        keys = rows * self._scale + (int(offsets) if isinstance(offsets, float) else offsets.astype(np.int64))
        return self._bin_edges.searchsorted(keys, "right") - rows * self._outcome_count


class GenerativeModel:
    """Samples s' ~ P_h(. | s, a) at any states and actions. `KernelMDP.generative_model` creates it.

    Args:
        sampler: samples the rows of P.
        shape: the shape of P, [S, A, S] or [H, S, A, S].
        horizon: H.
        seed: the seed of the model's random stream.
    """

    def __init__(self, sampler: RowSampler, shape: tuple[int, ...], horizon: int, seed: int | None) -> None:
        self._sampler = sampler
        self._n_states, self._n_actions = shape[-3:-1]
        self._step_stride = self._n_states * self._n_actions if len(shape) == 4 else 0
        self._horizon = horizon
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_GENERATIVE_STREAM]))

    def sample(self, states: ArrayLike, actions: ArrayLike, steps: ArrayLike | None = None) -> np.ndarray:
        """Return a next state for each entry of the broadcast arguments. `steps` count from 0.

        Raises:
            ValueError: if an index is out of range, or if `steps` is omitted and the MDP is not stationary.
        """
        if steps is None and self._step_stride:
            raise ValueError("steps is required, because the transitions are not stationary")
        rows = (
            check_indices("step", 0 if steps is None else steps, self._horizon) * self._step_stride
            + check_indices("state", states, self._n_states) * self._n_actions
            + check_indices("action", actions, self._n_actions)
        )
        return self._sampler.sample(rows, self._rng.random(rows.shape))
