"""Incremental kernel ridge regression on a finite set of points."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import dtrsm
lazy from sklearn.gaussian_process.kernels import Kernel

from exploregym._utils.validation import check_positive
from exploregym.kernels.grid import ColumnFunction, make_column_function
from exploregym.kernels.memory import check_memory


class RidgePosterior:
    """The prediction and uncertainty of kernel ridge regression at each of m points, after n observations.

    They equal the posterior of a zero-mean Gaussian process whose noise has variance `ridge` (tau^2 in Kayal, 2025).
    With L L' = K_n + ridge I, the class stores `factor` = L^-1 k_n(.), of shape [n, m]. An observation appends a row in
    O(nm) time, and no [m, m] matrix is built. The uncertainty does not depend on the observed values, so only `mean`
    takes them, and one posterior serves any number of regression targets.

    Args:
        column_function: maps a point's index to its prior covariance with every point, of shape [m].
        prior_variance: k(z, z) at every point, of shape [m]. Its excess over `column_function(z)[z]` is independent
            noise of each observation, as with scikit-learn's `WhiteKernel`.
        ridge: added to the diagonal of the Gram matrix.
        capacity: the number of observations to preallocate. It grows as required.

    Attributes:
        pivots: the diagonal of L.
        last_cholesky_row: after `add` or `add_point`, the last row of L without its diagonal entry.

    Raises:
        ValueError: if `ridge` is not positive, `prior_variance` is not finite, or `capacity` exceeds the memory limit.

    >>> posterior = RidgePosterior(lambda index: np.eye(2)[index], np.ones(2), ridge=1.0)
    >>> posterior.add_point(0)
    >>> posterior.variance, posterior.mean([4.0])
    (array([0.5, 1. ]), array([2., 0.]))
    """

    def __init__(
        self, column_function: ColumnFunction, prior_variance: ArrayLike, ridge: float, *, capacity: int = 16
    ) -> None:
        self.ridge = check_positive("ridge", ridge)
        self._variance = np.array(prior_variance, dtype=float)
        if self._variance.ndim != 1 or not np.isfinite(self._variance).all():
            raise ValueError("prior_variance must have one finite number for each point")
        self.pivots: list[float] = []
        self.last_cholesky_row = np.empty(0)
        self._column_function = column_function
        self._prior_variance = self._variance.copy()
        self._observations: list[tuple[np.ndarray, np.ndarray]] = []  # point indices and their weights
        self._factor_buffer = np.empty((0, len(self._variance)))
        self._capacity = 0
        self._reserve_capacity(max(capacity, 1))

    @classmethod
    def from_kernel(cls, kernel: Kernel, points: ArrayLike, ridge: float, *, capacity: int = 16) -> Self:
        """Return the posterior with no observations at `points` [m, d], under a scikit-learn `kernel`."""
        x = np.asarray(points, dtype=float)
        if x.ndim != 2 or not np.isfinite(x).all():
            raise ValueError("points must be a finite array of shape (points, features)")
        return cls(make_column_function(kernel, x), kernel.diag(x), ridge, capacity=capacity)

    def __len__(self) -> int:
        return len(self.pivots)

    @property
    def factor(self) -> np.ndarray:
        """L^-1 k_n(.), of shape [n, m]. The posterior covariance is the prior covariance minus `factor.T @ factor`."""
        return self._factor_buffer[: len(self)]

    @property
    def variance(self) -> np.ndarray:
        """The posterior variance sigma_n^2, of shape [m]."""
        return self._variance

    @property
    def std(self) -> np.ndarray:
        """The posterior standard deviation sigma_n, of shape [m]."""
        return np.sqrt(self.variance)

    @property
    def information_gain(self) -> float:
        """log det(I + K_n / ridge) / 2."""
        return float(np.log(np.array(self.pivots) / np.sqrt(self.ridge)).sum())

    def add(self, index: ArrayLike, weights: ArrayLike = 1.0) -> np.ndarray:
        """Condition on one noisy observation of f[index], and return the new row of `factor`.

        Several indices denote one weighted sum: `add([i, j], [1, -1])` observes f[i] - f[j].

        Raises:
            IndexError: if an index is not an integer from 0 to m - 1.
            ValueError: if the kernel is not finite there.
        """
        indices = self._check_indices(index)
        coefficients = np.full(indices.shape, weights, dtype=float)
        n = len(self)
        if n == self._capacity:
            self._reserve_capacity(n + n // 2 + 1)

        cholesky_row = self.factor[:, indices] @ coefficients
        row = np.matmul(-cholesky_row, self.factor, out=self._factor_buffer[n])
        noise_variance = self.ridge
        for point, coefficient in zip(indices.tolist(), coefficients.tolist(), strict=True):
            column = self._column_function(point)
            row += column if coefficient == 1 else coefficient * column
            noise_variance += coefficient**2 * max(self._prior_variance[point] - column[point], 0.0)
        # `row` is now the posterior covariance of each point with the observation.
        if not np.isfinite(row).all():
            raise ValueError(f"the kernel is not finite at point {index!s}")
        pivot = float(np.sqrt(max(row[indices] @ coefficients, 0.0) + noise_variance))
        row *= 1 / pivot

        self.last_cholesky_row = cholesky_row
        self._variance = np.maximum(self._variance - row * row, 0.0)
        self.pivots.append(pivot)
        self._observations.append((indices, coefficients))
        return row

    def add_point(self, index: int) -> None:
        """Like `add` for one point, but without the return value, which a subclass may not have stored."""
        self.add(index)

    def add_each(self, indices: ArrayLike) -> None:
        """Like one `add` for each of `indices`, but computed as a block, which is much faster."""
        if not np.size(indices):
            return
        points = self._check_indices(indices)
        n, new_count = len(self), len(points)
        check_memory(3 * new_count**2, f"the Gram matrix of {new_count:,} observations")
        if n + new_count > self._capacity:
            self._reserve_capacity(n + new_count)

        rows = self._factor_buffer[n : n + new_count]
        for row, point in zip(rows, points.tolist(), strict=True):
            row[:] = self._column_function(point)
        if not np.isfinite(rows).all():
            raise ValueError("the kernel is not finite at the observed points")
        noise_variance = self.ridge + np.maximum(self._prior_variance[points] - rows[np.arange(new_count), points], 0.0)
        if n:
            rows -= self.factor[:, points].T @ self.factor
        lower = cholesky(rows[:, points] + np.diag(noise_variance), lower=True)
        # rows <- lower^-1 rows, solved on the transpose, which BLAS can overwrite without a copy.
        rows[:] = dtrsm(1.0, lower, rows.T, side=1, lower=1, trans_a=1, overwrite_b=1).T

        self._variance = np.maximum(self._variance - np.einsum("ij,ij->j", rows, rows), 0.0)
        self.pivots.extend(lower.diagonal().tolist())
        self._observations.extend((point, np.ones(1)) for point in points[:, None])

    def mean(self, values: ArrayLike) -> np.ndarray:
        """Return the prediction k_n(.)' (K_n + ridge I)^-1 values: shape [m] for `values` [n], or [m, k] for [n, k].

        Raises:
            ValueError: if `values` is not finite, or does not have length n.
        """
        y = np.asarray(values, dtype=float)
        if y.shape[:1] != (len(self),):
            raise ValueError(f"expected values for each of the {len(self)} observations, got shape {y.shape}")
        if not np.isfinite(y).all():
            raise ValueError("values must be finite")
        return self.multiply_factor(np.atleast_2d(self.whiten_values(y).T)).T.reshape(-1, *y.shape[1:])

    def whiten_values(self, values: np.ndarray) -> np.ndarray:
        """Return L^-1 values, for `values` of shape [n] or [n, k]."""
        # Below its diagonal, row i of L is the factor at observation i, so L need not be stored.
        lower = np.empty((len(self), len(self)))
        for row, (indices, coefficients) in enumerate(self._observations):
            lower[row] = self.factor[:, indices] @ coefficients
        np.fill_diagonal(lower, self.pivots)
        return solve_triangular(lower, values, lower=True)

    def multiply_factor(self, weights: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return `weights @ factor`, of shape [k, m], in `out` if provided. Whitened values give their predictions."""
        return np.matmul(weights, self.factor, out=out)

    def _check_indices(self, index: ArrayLike) -> np.ndarray:
        indices = np.array(index, ndmin=1)
        if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= len(self._variance):
            raise IndexError(f"point index {index!s} is not an integer from 0 to {len(self._variance) - 1}")
        return indices

    def _reserve_capacity(self, capacity: int) -> None:
        m = len(self._variance)
        check_memory(capacity * m, f"a posterior with capacity for {capacity:,} observations of {m:,} points")
        buffer = np.empty((capacity, m))
        buffer[: len(self)] = self.factor
        self._factor_buffer, self._capacity = buffer, capacity
