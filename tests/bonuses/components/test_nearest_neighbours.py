"""The neighbour search against brute force."""

import numpy as np
import pytest

from exploregym.bonuses.components.nearest_neighbours import find_nearest, find_nearest_rows


@pytest.mark.parametrize(("count", "rank"), [(2, 64), (700, 64), (700, 2)])
def test_nearest_neighbours_equal_brute_force(count, rank):
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(820, rank)) @ rng.normal(size=(rank, 64))).astype(np.float32)
    squared_distances, indices = np.empty(5), np.empty(5, np.int64)
    for feature in points[800:]:
        find_nearest(np.ascontiguousarray(points[:800].T), count, feature, squared_distances, indices)
        squares = ((points[:count] - feature) ** 2).sum(1)
        assert indices[:count].tolist() == squares.argsort()[:5].tolist()
        np.testing.assert_allclose(squared_distances, [*np.sort(squares), *[np.inf] * 3][:5], rtol=1e-5)


@pytest.mark.parametrize(("stored_count", "query_count"), [(2, 5), (700, 520)])
def test_rows_match_brute_force_in_tight_clusters_far_apart(stored_count, query_count):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 100, (4, 16))
    stored, queries = (
        (centres[rng.integers(4, size=count)] + rng.normal(0, 1e-3, (count, 16))).astype(np.float32)
        for count in (stored_count, query_count)
    )
    queries[0] = stored[1]
    expected = ((queries[:, None].astype(float) - stored) ** 2).sum(2)
    squared_distances, indices = find_nearest_rows(stored, queries, 3)
    np.testing.assert_allclose(squared_distances[:, :stored_count], np.sort(expected)[:, :3], rtol=1e-5)
    selected = np.take_along_axis(expected, indices[:, :stored_count], 1)
    np.testing.assert_allclose(selected, squared_distances[:, :stored_count], rtol=1e-5)
    assert np.isinf(squared_distances[:, stored_count:]).all()
