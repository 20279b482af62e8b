import numpy as np
import pytest
from numba import TypingError

from exploregym.kernels.grid_sums import TABLE_PADDING, sum_windows


def make_arguments(row_count, out_row_count, segment_length):
    rng = np.random.default_rng(0)
    return {
        "table": np.pad(rng.normal(size=60 + segment_length), (0, TABLE_PADDING)),
        "starts": rng.integers(30, size=9),
        "segment_offsets": np.array([0, 30]),
        "weights": rng.normal(size=(row_count, 9)),
        "out": np.empty((out_row_count, 2 * segment_length)),
        "variance": np.full(2 * segment_length, 20.0),
    }


@pytest.mark.parametrize(("row_count", "out_row_count"), [(1, 1), (2, 0), (3, 3), (7, 4)])
@pytest.mark.parametrize("segment_length", [1, 12, 57])
def test_sum_windows_matches_matrix_product(row_count, out_row_count, segment_length):
    table, starts, segment_offsets, weights, out, variance = make_arguments(
        row_count, out_row_count, segment_length
    ).values()
    expected = weights @ table[starts[:, None] + np.add.outer(segment_offsets, np.arange(segment_length)).ravel()]
    sum_windows(table, starts, segment_offsets, weights, out, variance)
    np.testing.assert_allclose(out, expected[:out_row_count], atol=1e-12)
    np.testing.assert_allclose(variance, np.maximum(20 - (expected[out_row_count:] ** 2).sum(axis=0), 0), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("table", lambda array: array.astype(np.float32)),
        ("table", lambda array: np.repeat(array, 2)[::2]),
        ("starts", lambda array: array.astype(np.int32)),
        ("weights", np.asfortranarray),
    ],
)
def test_sum_windows_rejects_other_dtypes_and_strides(name, convert):
    arguments = make_arguments(3, 3, 12)
    with pytest.raises(TypingError):
        sum_windows(**arguments | {name: convert(arguments[name])})
