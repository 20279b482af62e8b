"""The ridge posterior of a stationary kernel on a grid, which does not store the [n, m] factor."""

import math
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from exploregym.kernels.grid import GridColumns
from exploregym.kernels.grid_sums import TABLE_PADDING, sum_windows
from exploregym.kernels.memory import check_memory
from exploregym.kernels.ridge import RidgePosterior

_BLOCK_ROWS = 160


class GridPosterior(RidgePosterior):
    """A `RidgePosterior` that stores L^-1 instead of the factor L^-1 k_n(.). It observes single points only.

    Reading the factor from memory dominates the cost of an update or a prediction. Here k_n(.) is read from the table
    of offsets, which stays in the CPU cache. The variance is updated lazily: when it is read, or in the same pass over
    the table as the next prediction.

    It takes the arguments of `RidgePosterior`, with a `GridColumns` as the column function.
    """

    def __init__(self, columns: GridColumns, prior_variance: ArrayLike, ridge: float, *, capacity: int = 16) -> None:
        # k(i, j) = table[offsets[-1] - offsets[i] + offsets[j]]
        self._table = np.pad(columns.signed_table.astype(np.float64).ravel(), (0, TABLE_PADDING))
        self._offsets = np.ravel_multi_index(tuple(np.indices(columns.shape)), columns.signed_table.shape).ravel()
        if np.shape(prior_variance) != self._offsets.shape:
            raise ValueError(f"prior_variance must have shape {self._offsets.shape}, not {np.shape(prior_variance)}")
        self._segment_offsets = self._offsets[:: columns.shape[-1]].copy()
        self._inverse = np.empty((0, 0))
        self._starts = np.empty(0, dtype=np.int64)
        self._applied_count = 0  # observations included in the stored variance
        super().__init__(columns, prior_variance, ridge, capacity=capacity)

    @property
    @override
    def factor(self) -> np.ndarray:
        return self.multiply_factor(np.eye(len(self)))

    @property
    @override
    def variance(self) -> np.ndarray:
        if self._applied_count < len(self):
            self.multiply_factor(np.empty((0, len(self))))
        return self._variance

    @override
    def add(self, index: ArrayLike, weights: ArrayLike = 1.0) -> np.ndarray:
        if np.ndim(index) or weights != 1:
            raise ValueError("a GridPosterior observes single points; use a RidgePosterior for weighted sums")
        self.add_each(index)
        return self.multiply_factor(np.eye(1, len(self), len(self) - 1))[0]

    @override
    def add_point(self, index: int) -> None:
        if not 0 <= index < len(self._offsets):
            self._check_indices(index)
        n = len(self)
        if n == self._capacity:
            self._reserve_capacity(n + n // 2 + 1)
        cholesky_row = self.whiten_values(self._table[self._starts[:n] + self._offsets[index]])
        pivot = math.sqrt(max(self._prior_variance[index] - cholesky_row @ cholesky_row, 0.0) + self.ridge)
        self._inverse[n, :n] = self._multiply_inverse(cholesky_row[None] / -pivot)
        self._inverse[n, n] = 1 / pivot
        self._starts[n] = self._offsets[-1] - self._offsets[index]
        self.last_cholesky_row = cholesky_row
        self.pivots.append(pivot)

    @override
    def add_each(self, indices: ArrayLike) -> None:
        for index in self._check_indices(indices).tolist() if np.size(indices) else []:
            self.add_point(index)

    @override
    def whiten_values(self, values: np.ndarray) -> np.ndarray:
        whitened = np.empty(values.shape)
        for start, stop in self._get_row_blocks():
            whitened[start:stop] = self._inverse[start:stop, :stop] @ values[:stop]
        return whitened

    @override
    def multiply_factor(self, weights: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        n, shape = len(self), (len(weights), len(self._offsets))
        if out is None:
            out = np.empty(shape)
        elif out.shape != shape or out.dtype != np.float64:
            raise ValueError(f"out must be float64 of shape {shape}, not {out.dtype} of shape {out.shape}")
        # Row i of L^-1 gives row i of the factor, whose square is subtracted from the variance.
        all_weights = np.concatenate([self._multiply_inverse(weights), self._inverse[self._applied_count : n, :n]])
        if self._applied_count < n:
            self._variance = self._variance.copy()  # a caller may hold a reference to the previous array
        sum_windows(self._table, self._starts[:n], self._segment_offsets, all_weights, out, self._variance)
        self._applied_count = n
        return out

    def _get_row_blocks(self) -> list[tuple[int, int]]:
        """Return row ranges of L^-1. Blockwise products skip most of the zeros above its diagonal."""
        return [(start, min(start + _BLOCK_ROWS, len(self))) for start in range(0, len(self), _BLOCK_ROWS)]

    def _multiply_inverse(self, weights: np.ndarray) -> np.ndarray:
        product = np.zeros((len(weights), len(self)))
        for start, stop in self._get_row_blocks():
            product[:, :stop] += weights[:, start:stop] @ self._inverse[start:stop, :stop]
        return product

    @override
    def _reserve_capacity(self, capacity: int) -> None:
        check_memory(capacity**2, f"a posterior with capacity for {capacity:,} observations")
        self._inverse = np.pad(self._inverse, (0, capacity - self._capacity))
        self._starts = np.pad(self._starts, (0, capacity - self._capacity))
        self._capacity = capacity
