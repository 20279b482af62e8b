"""Kernels on evenly spaced grids, where a stationary kernel is a lookup in a table indexed by offset."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from exploregym.kernels.covariance import Covariance
from exploregym.kernels.rkhs import evaluate_expansion, make_cartesian_product

# Maps the index of one of m points to its covariance with every point, of shape [m].
type ColumnFunction = Callable[[int], np.ndarray]

_MAX_BLOCK_SIZE = 2**17  # table entries gathered at once, which fit in the CPU cache
_MAX_GRID_AXES = 4  # the table of signed offsets doubles in size with each axis


def make_unit_grid(shape: Sequence[int]) -> np.ndarray:
    """Return the points of an evenly spaced grid on the unit cube, of shape [prod(shape), len(shape)].

    >>> make_unit_grid([3]).tolist()
    [[0.0], [0.5], [1.0]]
    """
    return make_cartesian_product(*(np.linspace(0, 1, size) for size in shape))


class GridColumns:
    """A `ColumnFunction` on a grid. Each column is a window on `signed_table`, the covariance at each signed offset.

    Args:
        table: the covariance at each absolute offset. It has the grid's shape.
    """

    def __init__(self, table: np.ndarray) -> None:
        self.shape = table.shape
        self.signed_table = np.pad(table, [(size - 1, 0) for size in table.shape], mode="reflect")
        self._windows = np.flip(sliding_window_view(self.signed_table, table.shape), tuple(range(table.ndim)))

    def __call__(self, index: int) -> np.ndarray:
        return self._windows[np.unravel_index(index, self.shape)].flatten()


def make_column_function(kernel: Covariance, points: np.ndarray) -> ColumnFunction:
    """Return the `ColumnFunction` of `kernel` on `points` [m, d]: a `GridColumns` if a table lookup is exact."""
    shape = [len(np.unique(coordinates)) for coordinates in points.T]
    is_small_grid = len(shape) <= _MAX_GRID_AXES and math.prod(shape) == len(points)
    is_unit_grid = is_small_grid and np.array_equal(points, make_unit_grid(shape))
    table = _compute_offset_table(kernel, points, shape) if is_unit_grid else None
    return (lambda index: kernel(points[index : index + 1], points)[0]) if table is None else GridColumns(table)


def evaluate_expansion_on_grid(
    kernel: Covariance, shape: Sequence[int], knots: Sequence[np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """Evaluate the functions sum_i weights[f, i] k(., knot_i) at every point of a unit grid.

    Args:
        kernel: the covariance function k.
        shape: the grid's shape, with at least two axes.
        knots: grid indices along each axis. The knots are their Cartesian product.
        weights: shape [function, knot].

    Returns:
        Values of shape [function, point].
    """
    points = make_unit_grid(shape)
    table = _compute_offset_table(kernel, points, shape)
    if table is None:
        knot_points = points[np.ravel_multi_index(np.ix_(*knots), shape).ravel()]
        return evaluate_expansion(kernel, knot_points, weights.T, points).T

    # One matrix product sums over the knots of the leading axes, for every offset along the last axis. Each knot of
    # the last axis then contributes those sums, indexed by the offset from that knot.
    *leading_shape, row_length = shape
    table_rows = table.reshape(-1, row_length)
    leading_knots = make_cartesian_product(*knots[:-1])
    weights_by_axis = weights.reshape(len(weights), len(leading_knots), -1)
    weights_by_last_knot = weights_by_axis.transpose(2, 0, 1).reshape(-1, len(leading_knots))
    values = np.zeros((len(weights), len(table_rows), row_length))
    row_count = max(1, _MAX_BLOCK_SIZE // (len(leading_knots) * row_length))
    for start in range(0, len(table_rows), row_count):
        rows = np.unravel_index(np.arange(start, min(start + row_count, len(table_rows))), leading_shape)
        offsets = tuple(np.abs(np.subtract.outer(*pair)) for pair in zip(leading_knots.T, rows, strict=True))
        covariances = table_rows[np.ravel_multi_index(offsets, leading_shape)].reshape(len(leading_knots), -1)
        block = values[:, start : start + row_count]
        for knot, sums in zip(knots[-1], (weights_by_last_knot @ covariances).reshape(-1, *block.shape), strict=True):
            block += sums.take(np.abs(np.arange(row_length) - knot), axis=-1)
    return values.reshape(len(weights), -1)


def _compute_offset_table(kernel: Covariance, points: np.ndarray, shape: Sequence[int]) -> np.ndarray | None:
    """Return the table T with k(i, j) = T[|i - j|] for all grid indices i and j, or None if there is none."""
    if hasattr(kernel, "is_stationary") and not kernel.is_stationary():
        return None
    table = evaluate_expansion(kernel, points[:1], np.ones(1), points).reshape(shape)
    # A stationary kernel, such as a rotated one, may still depend on the signs of the offsets.
    indices = np.random.default_rng(0).integers(len(points), size=128)
    offsets = tuple(np.abs(np.subtract.outer(index, index)) for index in np.unravel_index(indices, shape))
    expected = kernel(points[indices], points[indices])
    return table if np.allclose(table[offsets], expected, rtol=1e-9, atol=1e-12) else None
