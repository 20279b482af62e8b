"""Atomic, durable file writes."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "darwin":
    import fcntl

type PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    Missing parent directories are created. The file and its directory entry are on disk when the block exits.

    Raises:
        FileExistsError: if `path` exists and `overwrite` is false.
    """
    target = Path(path)
    check_overwrite(target, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(4)}-{target.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            _sync_descriptor(file.fileno())
        if not overwrite:
            with suppress(OSError):  # unlike a rename, a link fails if another process has just created the target
                target.hardlink_to(temporary_path)
                temporary_path.unlink()
        if temporary_path.exists():
            check_overwrite(target, overwrite)
            temporary_path.replace(target)
        sync_directory(target.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_overwrite(path: Path, overwrite: bool) -> None:
    """Raise `FileExistsError` if `path` exists and `overwrite` is false."""
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass --overwrite (overwrite=True)")


def sync_directory(directory: PathLike) -> None:
    """Flush the entries of `directory` to disk, so that a rename in it survives a power failure."""
    if sys.platform != "win32":  # Windows cannot open a directory
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def _sync_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)
