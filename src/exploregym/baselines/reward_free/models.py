"""Kernel ridge models of the transitions, updated incrementally during exploration."""

from collections import Counter

import numpy as np
from scipy.sparse import csr_array

from exploregym.envs.kernel_mdp.prior import Prior
from exploregym.kernels.grid import GridColumns
from exploregym.kernels.ridge import RidgePosterior
lazy from exploregym.kernels.grid_ridge import GridPosterior


class KernelModel:
    """Predicts [P V](z) = k_n(z)' (K_n + ridge I)^-1 V(s') for any V, with V = 0 after termination.

    With E the one-hot next states, V(s') = E V, so storing L^-1 E avoids a triangular solve for each V.

    Args:
        prior: the kernel and the ridge.
        capacity: the largest total number of samples.
        pairs, outcomes: the initial samples, as returned by `Dataset.get_samples`.
    """

    def __init__(self, prior: Prior, capacity: int, pairs: np.ndarray, outcomes: np.ndarray) -> None:
        self._posterior: RidgePosterior
        if (columns := _get_grid_columns(prior, capacity)) is None:
            self._posterior = prior.make_posterior(capacity)
        else:
            self._posterior = GridPosterior(columns, prior.variance, prior.ridge, capacity=capacity)
        self._posterior.add_each(pairs)
        one_hot_states = 1.0 * (outcomes[:, None] == np.arange(prior.n_states))
        self._whitened_states = np.zeros((capacity, prior.n_states))
        self._whitened_states[: len(pairs)] = self._posterior.whiten_values(one_hot_states)

    @staticmethod
    def count_floats(prior: Prior, capacity: int) -> int:
        """Return an upper bound on the number of floats that one model stores."""
        row_length = prior.n_pairs if _get_grid_columns(prior, capacity) is None else capacity
        return capacity * (row_length + prior.n_states) + 8 * prior.n_pairs

    @property
    def std(self) -> np.ndarray:
        """The posterior standard deviation, of shape [S * A]."""
        return self._posterior.std

    def add_sample(self, pair: int, outcome: int) -> None:
        """Condition on one transition."""
        n = len(self._posterior)
        self._posterior.add_point(pair)
        residual = -(self._posterior.last_cholesky_row @ self._whitened_states[:n])
        if outcome < len(residual):
            residual[outcome] += 1
        self._whitened_states[n] = residual / self._posterior.pivots[-1]

    def predict(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the prediction at every pair, for each row of `values` [k, S], to `out` [k, S * A]."""
        self._posterior.multiply_factor(values @ self._whitened_states[: len(self._posterior)].T, out)


class CountModel:
    """`KernelModel` for a tabular prior, with the same arguments.

    A pair with c samples has variance ridge / (c + ridge). The cost does not grow with the number of samples.
    """

    def __init__(self, prior: Prior, capacity: int, pairs: np.ndarray, outcomes: np.ndarray) -> None:
        self._ridge, self._n_states = prior.ridge, prior.n_states
        self._visit_counts = np.zeros(prior.n_pairs)
        self._transition_counts: Counter[tuple[int, int]] = Counter()
        self._transition_matrix: csr_array | None = None
        for pair, outcome in zip(pairs.tolist(), outcomes.tolist(), strict=True):
            self.add_sample(pair, outcome)

    @staticmethod
    def count_floats(prior: Prior, capacity: int) -> int:
        """Return an upper bound on the memory of one model, in units of one float."""
        return 2 * prior.n_pairs + 24 * min(capacity, prior.n_pairs * prior.n_states)

    @property
    def std(self) -> np.ndarray:
        """The posterior standard deviation, of shape [S * A]."""
        return np.sqrt(self._ridge / (self._visit_counts + self._ridge))

    def add_sample(self, pair: int, outcome: int) -> None:
        """Count one transition."""
        self._visit_counts[pair] += 1
        if outcome < self._n_states:
            self._transition_counts[pair, outcome] += 1
        self._transition_matrix = None

    def predict(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the prediction at every pair, for each row of `values` [k, S], to `out` [k, S * A]."""
        if self._transition_matrix is None:
            pairs, next_states = np.array(list(self._transition_counts), dtype=np.int64).reshape(-1, 2).T
            counts = np.fromiter(self._transition_counts.values(), float)
            probabilities = counts / (self._visit_counts[pairs] + self._ridge)
            shape = (len(self._visit_counts), self._n_states)
            self._transition_matrix = csr_array((probabilities, (pairs, next_states)), shape=shape)
        out[:] = (self._transition_matrix @ values.T).T


def _get_grid_columns(prior: Prior, capacity: int) -> GridColumns | None:
    """Return the prior's columns if the grid and the ridge are large enough for a fast, accurate `GridPosterior`."""
    columns = prior.column_function
    if not isinstance(columns, GridColumns) or columns.shape[-1] < 20 or prior.n_pairs < max(2000, 2 * capacity):
        return None
    return columns if prior.ridge >= 1e-4 * prior.variance.max() else None
