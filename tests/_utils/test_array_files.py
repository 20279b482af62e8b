import numpy as np
import pytest
from safetensors.numpy import load_file

from exploregym._utils.array_files import (
    add_prefix,
    check_version,
    load_arrays,
    open_npz,
    save_arrays,
    save_npz,
    strip_prefix,
)

HEADER = {"name": "é", "sizes": [1, 2], "seed": None}
ARRAYS = {
    "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "strided": np.arange(8, dtype=np.uint64)[::2],
    "scalar": np.array(np.nan),
    "empty": np.empty((0, 3), dtype=np.int8),
    "mask": np.array([True, False]),
}


def assert_arrays_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def read_npz(path, names=ARRAYS):
    with open_npz(path, "test data") as archive:
        return {name: archive[name] for name in names}


def assert_detects_corruption(path, load, expected, bits):
    """Truncate the file or flip one bit at each offset. `load` must raise `ValueError`, or return `expected`."""
    content, error_messages = path.read_bytes(), []
    for offset, byte in enumerate(content):
        for suffix in [b"", *(bytes([byte ^ 1 << bit]) + content[offset + 1 :] for bit in bits)]:
            path.write_bytes(content[:offset] + suffix)
            try:
                assert_arrays_equal(load(), expected)  # the bit is unused, as in a timestamp
            except ValueError as error:
                error_messages.append(str(error))
    assert len(error_messages) > len(content)
    assert all(str(path) in message for message in error_messages)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def test_safetensors_round_trip(path):
    save_arrays(path, "example", 1, HEADER, ARRAYS)
    header, arrays = load_arrays(path, "example", 2)
    assert header == HEADER
    assert_arrays_equal(arrays, ARRAYS)
    assert_arrays_equal(load_file(path), ARRAYS)


def test_npz_round_trip(path):
    save_npz(path, ARRAYS | {"text": "é"})
    assert_arrays_equal(read_npz(path), ARRAYS)
    with np.load(path) as archive:
        assert archive["text"].item() == "é"


@pytest.mark.parametrize("save", [save_npz, lambda path, *args: save_arrays(path, "example", 1, HEADER, *args)])
def test_existing_file_requires_overwrite(path, save):
    path.write_bytes(b"old")
    with pytest.raises(FileExistsError):
        save(path, ARRAYS)
    assert path.read_bytes() == b"old"
    save(path, ARRAYS, True)
    assert path.read_bytes() != b"old"


def test_load_arrays_rejects_other_format_newer_version_and_directory(path):
    save_arrays(path, "example", 2, HEADER, ARRAYS)
    with pytest.raises(ValueError, match="is not an other file"):
        load_arrays(path, "other", 2)
    with pytest.raises(ValueError, match=r"version 2.*up to version 1.*upgrade"):
        load_arrays(path, "example", 1)
    with pytest.raises(IsADirectoryError):
        load_arrays(path.parent, "example", 2)


@pytest.mark.parametrize("version", [0, 3, None, "x", 1.5])
def test_check_version_rejects_unsupported_version(version):
    with pytest.raises(ValueError, match=f"data.npz has format version {version}"):
        check_version("data.npz", version, 2)


def test_load_arrays_detects_corruption(path):
    save_arrays(path, "example", 1, HEADER, ARRAYS)
    assert_detects_corruption(path, lambda: load_arrays(path, "example", 1)[1], ARRAYS, bits=[0, 7])


def test_open_npz_detects_corruption(path):
    arrays = {"values": np.arange(3000) % 7}  # larger than zipfile's read buffer
    save_npz(path, arrays)
    assert_detects_corruption(path, lambda: read_npz(path, arrays), arrays, bits=range(8))


def test_npz_functions_reject_pickled_objects(path):
    arrays = ARRAYS | {"mask": np.array([{}])}
    with pytest.raises(ValueError, match="allow_pickle"):
        save_npz(path, arrays)
    assert not any(path.parent.iterdir())
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=r"cannot read .* as test data.*allow_pickle"):
        read_npz(path.with_suffix(".npz"))


def test_open_npz_distinguishes_missing_file_from_missing_entry(path):
    with pytest.raises(FileNotFoundError):
        read_npz(path)
    save_npz(path, {})
    with pytest.raises(ValueError, match=r"cannot read .* as test data.*transposed"):
        read_npz(path)


def test_strip_prefix_selects_only_whole_prefix():
    arrays = add_prefix("model", ARRAYS) | add_prefix("model2", {"other": np.zeros(1)})
    assert_arrays_equal(strip_prefix("model", arrays), ARRAYS)
