"""Versioned, checksummed files of named arrays, which hold no code: safetensors with a JSON header, and `.npz`."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from exploregym._utils.atomic import PathLike, write_atomically

type Arrays = dict[str, np.ndarray]


def save_arrays(
    path: PathLike, format_name: str, version: int, header: object, arrays: Arrays, overwrite: bool = False
) -> None:
    """Write `arrays` and the JSON-serialisable `header` atomically as a safetensors file.

    Raises:
        FileExistsError: if `path` exists and `overwrite` is false.
    """
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header)
    checksum = _compute_checksum(text, arrays)
    metadata = {"format": format_name, "version": str(version), "header": text, "checksum": checksum}
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(save(arrays, metadata))  # `save_file` would not raise OSError on a full disk


def load_arrays(path: PathLike, format_name: str, version: int) -> tuple[Any, Arrays]:
    """Return the header and the arrays that `save_arrays` wrote, in any format version up to `version`.

    Raises:
        ValueError: if the file is corrupt, has another format, or has a later version.
    """
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a directory: name the {format_name} file itself")
    try:
        with safe_open(path, "numpy") as file:
            metadata, arrays = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is corrupt or is not an {format_name} file ({error})") from None
    if metadata.get("format") != format_name:
        raise ValueError(f"{path} is not an {format_name} file")
    check_version(path, metadata.get("version"), version)
    if metadata.get("checksum") != _compute_checksum(metadata.get("header", ""), arrays):
        raise ValueError(f"{path} is corrupt: its checksum does not match")
    return json.loads(metadata["header"]), arrays


def save_npz(path: PathLike, arrays: Mapping[str, ArrayLike], overwrite: bool = False) -> None:
    """Write `arrays` atomically as a compressed NumPy archive. Unlike safetensors, it can hold strings.

    Raises:
        FileExistsError: if `path` exists and `overwrite` is false.
    """
    with write_atomically(path, overwrite=overwrite) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


@contextmanager
def open_npz(path: PathLike, description: str) -> Iterator[Mapping[str, np.ndarray]]:
    """Yield the arrays of a NumPy archive by name. `description` is the expected content, such as "saved ratings".

    Raises:
        ValueError: if the archive is corrupt, or if the block finds an entry missing or invalid.
    """
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                # NumPy stops at the size in an array's header, which may be before zipfile verifies the checksum.
                if corrupt_name := archive.zip.testzip():  # type: ignore[union-attr]
                    raise ValueError(f"the checksum of {corrupt_name} does not match")
                yield archive
        except (
            ValueError,
            KeyError,
            TypeError,
            EOFError,
            OSError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ValueError(f"cannot read {path} as {description}: {error}") from error


def check_version(path: PathLike, stored_version: object, latest_version: int) -> None:
    """Raise `ValueError` unless the format version stored in `path` is from 1 to `latest_version`."""
    if str(stored_version) not in map(str, range(1, latest_version + 1)):
        raise ValueError(
            f"{path} has format version {stored_version}, and this exploregym reads up to version {latest_version}: "
            "upgrade exploregym"
        )


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return `arrays` with each name changed to `prefix.name`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def strip_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the entries of `arrays` that `add_prefix` named with `prefix`, under their original names."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def _compute_checksum(text: str, arrays: Arrays) -> str:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.ravel().data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum))
    return str(checksum)
