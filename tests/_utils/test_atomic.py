import errno
import os
from pathlib import Path

import pytest

from exploregym._utils.atomic import write_atomically


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def write_text(path, text, **kwargs):
    with write_atomically(path, **kwargs) as temporary_path:
        temporary_path.write_text(text)


def test_target_appears_only_after_block_exits(tmp_path):
    path = tmp_path / "new" / "nested" / "result.csv"
    with write_atomically(str(path)) as temporary_path:
        temporary_path.write_text("content")
        assert (temporary_path.suffix, temporary_path.parent, path.exists()) == (".csv", path.parent, False)
    assert read_directory(path.parent) == {"result.csv": "content"}


def test_existing_file_requires_overwrite(tmp_path):
    write_text(tmp_path / "result", "old")
    with pytest.raises(FileExistsError, match="overwrite"):
        write_text(tmp_path / "result", "new")
    assert read_directory(tmp_path) == {"result": "old"}
    write_text(tmp_path / "result", "new", overwrite=True)
    assert read_directory(tmp_path) == {"result": "new"}


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_exception_in_block_preserves_old_file(tmp_path, error_type):
    def write_partially():
        with write_atomically(tmp_path / "result", overwrite=True) as temporary_path:
            temporary_path.write_text("partial")
            raise error_type

    write_text(tmp_path / "result", "old")
    with pytest.raises(error_type):
        write_partially()
    assert read_directory(tmp_path) == {"result": "old"}


@pytest.mark.parametrize(("owner", "function_name"), [(os, "fsync"), (Path, "replace")])
def test_failed_system_call_preserves_old_file(tmp_path, monkeypatch, owner, function_name):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text(tmp_path / "result", "old")
    monkeypatch.setattr(owner, function_name, raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        write_text(tmp_path / "result", "new", overwrite=True)
    assert read_directory(tmp_path) == {"result": "old"}
