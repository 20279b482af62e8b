"""Exact nearest neighbours among stored features."""

import numpy as np

from exploregym._utils.jit import jit_fast_math, jit_subroutine

_BLOCK_SIZE = 256  # columns
_PRUNING_INTERVAL = 8  # axes
_MAX_QUERIES = 512  # in one matrix product, whose result should stay in the cache
_ROUNDING_MARGIN = 1e-4  # times the squared norms: above the float32 error of a distance expanded over 256 axes


@jit_fast_math
def find_nearest(
    stored: np.ndarray, count: int, query: np.ndarray, squared_distances: np.ndarray, indices: np.ndarray
) -> None:
    """Find the k columns of `stored[:, :count]` that are nearest to `query`.

    A block of columns is skipped once its partial sums over the first axes all exceed the k-th distance.

    Args:
        stored: float32, [axis, column].
        count: the number of columns in use.
        query: [axis].
        squared_distances: the output, [k], in ascending order. It is infinite beyond `count` entries.
        indices: the output for the column of each distance, [k].
    """
    squared_distances[:], indices[:] = np.inf, 0
    sums, last = np.empty(_BLOCK_SIZE, np.float32), len(squared_distances) - 1
    for start in range(0, count, _BLOCK_SIZE):
        size, threshold, candidate_count = min(_BLOCK_SIZE, count - start), np.float32(squared_distances[last]), 1
        sums[:] = 0
        for axis in range(len(query)):
            value, block = query[axis], stored[axis, start : start + size]
            for i in range(size):
                sums[i] += (block[i] - value) * (block[i] - value)
            if (axis + 1) % _PRUNING_INTERVAL == 0:
                candidate_count = 0
                for i in range(size):
                    candidate_count += sums[i] < threshold
                if not candidate_count:
                    break
        for i in range(size if candidate_count else 0):
            if sums[i] < squared_distances[last]:
                _insert_neighbour(squared_distances, indices, sums[i], start + i)


def find_nearest_rows(stored: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return what `find_nearest` does, each in shape [query, k], for float32 rows of `stored` and of `queries`.

    A matrix product gives a lower bound on each distance, and only rows that the bound admits are measured exactly.
    """
    centre = queries.mean(0)
    centred_stored, centred_queries = stored - centre, queries - centre
    stored_norms, query_norms = (np.vecdot(x, x) * (1 - _ROUNDING_MARGIN) for x in (centred_stored, centred_queries))
    squared_distances, indices = np.full((len(queries), k), np.inf), np.zeros((len(queries), k), np.int64)
    centred_queries *= -2
    for first_query in range(0, len(queries), _MAX_QUERIES):
        rows = slice(first_query, first_query + _MAX_QUERIES)
        products = np.empty((len(queries[rows]), _BLOCK_SIZE), np.float32)
        for start in reversed(range(0, len(stored), _BLOCK_SIZE)):  # the latest rows tend to be near, and prune most
            block = slice(start, start + _BLOCK_SIZE)
            np.matmul(centred_queries[rows], centred_stored[block].T, out=products[:, : len(stored[block])])
            bounds = products, stored_norms[block], query_norms[rows]
            _measure_candidates(stored, start, queries[rows], *bounds, squared_distances[rows], indices[rows])
    return squared_distances, indices


@jit_fast_math
def _measure_candidates(
    stored: np.ndarray,
    start: int,
    queries: np.ndarray,
    products: np.ndarray,
    stored_norms: np.ndarray,
    query_norms: np.ndarray,
    squared_distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Update the last two arguments from the block of `stored` that begins at `start`."""
    for row in range(len(queries)):
        threshold, has_candidate = np.float32(squared_distances[row, -1] - query_norms[row]), False
        for i in range(len(stored_norms)):
            has_candidate |= products[row, i] + stored_norms[i] < threshold
        for i in range(len(stored_norms) if has_candidate else 0):
            if products[row, i] + stored_norms[i] < threshold:
                total = np.float32(0)
                for axis in range(stored.shape[1]):
                    difference = stored[start + i, axis] - queries[row, axis]
                    total += difference * difference
                _insert_neighbour(squared_distances[row], indices[row], total, start + i)
                threshold = np.float32(squared_distances[row, -1] - query_norms[row])


@jit_subroutine
def _insert_neighbour(
    squared_distances: np.ndarray, indices: np.ndarray, squared_distance: np.float32, index: int
) -> None:
    rank = len(squared_distances) - 1
    if squared_distance < squared_distances[rank]:
        while rank > 0 and squared_distance < squared_distances[rank - 1]:
            squared_distances[rank], indices[rank] = squared_distances[rank - 1], indices[rank - 1]
            rank -= 1
        squared_distances[rank], indices[rank] = squared_distance, index
