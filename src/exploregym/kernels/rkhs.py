"""Test functions from a reproducing kernel Hilbert space (RKHS): kernel ridge fits to values at a few knots."""

import numpy as np
from numpy.typing import ArrayLike

from exploregym.kernels.covariance import Covariance

_MAX_BLOCK_SIZE = 2**20  # kernel values in memory at once


def make_cartesian_product(*axes: ArrayLike) -> np.ndarray:
    """Return each combination of one value per axis as a row, with the last axis varying fastest.

    >>> make_cartesian_product([0, 1], [5, 6]).tolist()
    [[0, 5], [0, 6], [1, 5], [1, 6]]
    """
    return np.stack(np.meshgrid(*map(np.asarray, axes), indexing="ij"), axis=-1).reshape(-1, len(axes))


def solve_ridge(gram: np.ndarray, values: ArrayLike, ridge: float) -> np.ndarray:
    """Return w = (gram + ridge I)^-1 values, the weights of the fit f = sum_i w_i k(., knot_i)."""
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), np.asarray(values, dtype=float))


def draw_gaussian(gram: np.ndarray, rng: np.random.Generator, sample_count: int | None = None) -> np.ndarray:
    """Sample N(0, gram), for `gram` of shape [m, m]. The result has shape [m], or [sample_count, m].

    Raises:
        ValueError: if `gram` is not positive semi-definite.
    """
    # The Cholesky factor is unique, unlike eigenvectors, so a seed gives the same sample on every platform.
    jitter = 1e-8 * np.trace(gram) / len(gram)
    try:
        lower = np.linalg.cholesky(gram + jitter * np.eye(len(gram)))
    except np.linalg.LinAlgError:
        raise ValueError("the kernel's Gram matrix is not positive semi-definite") from None
    return rng.standard_normal(len(gram) if sample_count is None else (sample_count, len(gram))) @ lower.T


def evaluate_expansion(kernel: Covariance, knots: np.ndarray, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return `kernel(points, knots) @ weights`, computed in blocks of bounded size."""
    row_count = max(1, _MAX_BLOCK_SIZE // len(knots))
    block_starts = range(0, len(points), row_count)
    return np.concatenate([kernel(points[start : start + row_count], knots) @ weights for start in block_starts])


def interpolate_knots(
    kernel: Covariance, knots: np.ndarray, values: ArrayLike, points: np.ndarray, *, ridge: float
) -> np.ndarray:
    """Fit kernel ridge regression to `values` [m] at `knots` [m, d], and return its predictions at `points` [n, d].

    >>> from exploregym.kernels.covariance import make_kernel
    >>> knots = np.zeros((1, 1))
    >>> interpolate_knots(make_kernel("se"), knots, [3.0], knots, ridge=0.5)
    array([2.])
    """
    return evaluate_expansion(kernel, knots, solve_ridge(kernel(knots, knots), values, ridge), points)


def draw_function(
    kernel: Covariance, knots: np.ndarray, points: np.ndarray, *, ridge: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a random RKHS function at `points`: `interpolate_knots` of a Gaussian process sample at `knots`."""
    return interpolate_knots(kernel, knots, draw_gaussian(kernel(knots, knots), rng), points, ridge=ridge)
