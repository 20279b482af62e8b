import numpy as np
import pytest

from exploregym._utils.hashing import find_unique_keys, find_unique_rows, hash_rows, mix64, view_as_bytes


def assert_matches_numpy_unique(result, rows):
    unique_indices, inverse_indices = result
    _, first_indices, sorted_inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(unique_indices, np.sort(first_indices))
    np.testing.assert_array_equal(unique_indices[inverse_indices], first_indices[sorted_inverse.ravel()])


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (b"", 1),
        (b"\0", 0x71CAC37448049CE4),
        (b"a", 0x788FDD762D725ED4),
        (b"exploreg", 0x71CE1E7E97514E52),
        (b"exploregym", 0xF6BC5ABEA3AE2B03),
        (bytes(range(147)), 0x101FBDDA8295E946),
    ],
    ids=range(6),
)
def test_hashes_match_saved_count_tables(row, expected):
    """The expected values were computed by commit 30bba5a."""
    assert hash_rows(np.array([list(row)] * 2, dtype=np.uint8)).tolist() == [expected] * 2


def test_mix64_matches_first_output_of_splitmix64():
    assert mix64(np.uint64(0x9E3779B97F4A7C15)) == 0xE220A8397B1DCDAF


def test_rows_that_differ_in_one_byte_or_in_order_have_different_hashes():
    rows = np.concatenate([value * np.eye(147, dtype=np.uint8) for value in range(1, 256)])
    assert len(set(hash_rows(rows).tolist())) == len(rows)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (300,), (300, 9), (300, 2, 3)])
def test_find_unique_rows_matches_numpy(dtype, shape):
    rows = np.asfortranarray(np.random.default_rng(0).integers(2, size=shape), dtype=dtype)
    assert_matches_numpy_unique(find_unique_rows(rows), rows)


def test_find_unique_rows_compares_all_batches():
    first, second = np.random.default_rng(0).integers(3, size=(2, 200, 2))
    assert_matches_numpy_unique(find_unique_rows(first, second), np.hstack([first, second]))


def test_find_unique_keys_resolves_slot_collisions():
    keys = np.random.default_rng(0).integers(50, size=200).astype(np.uint64) << 32 | 0xFFFFFFFF  # all in the last slot
    assert_matches_numpy_unique(find_unique_keys(keys), keys)


def test_view_as_bytes_does_not_copy_contiguous_batch():
    batch = np.arange(12, dtype=np.int16).reshape(2, 3, 2)
    rows = view_as_bytes(batch)
    assert np.shares_memory(rows, batch)
    assert [row.tobytes() for row in rows] == [item.tobytes() for item in batch]
