"""The versioned file that describes the directory of a run or a sweep, and the lock on that directory."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock, Timeout

from exploregym._utils.array_files import check_version
from exploregym._utils.atomic import write_atomically

LOCK_FILE = ".lock"
_PACKAGES = ("exploregym", "gymnasium", "minigrid", "numba", "numpy", "scikit-learn", "stable-baselines3", "torch")


@dataclass(frozen=True)
class Manifest:
    """A JSON or YAML file at `path`, whose keys `format` and `version` identify its content."""

    path: Path
    format_name: str
    version: int
    required_keys: tuple[str, ...]

    def read(self) -> dict[str, Any]:
        """Return the content.

        Raises:
            ValueError: if the file is corrupt, has another format, or has a later version.
        """
        try:
            content = (json.loads if self.path.suffix == ".json" else yaml.safe_load)(self.path.read_bytes())
        except ValueError, yaml.YAMLError:
            content = None
        if isinstance(content, dict) and content.get("format") == self.format_name:
            check_version(self.path, content.get("version"), self.version)
            if all(key in content for key in self.required_keys):
                return content
        raise ValueError(f"{self.path} is corrupt or does not describe an {self.format_name}")

    def write(self, content: Mapping[str, Any]) -> None:
        """Replace the file atomically."""
        content = {"format": self.format_name, "version": self.version, **content}
        is_json = self.path.suffix == ".json"
        with write_atomically(self.path, overwrite=True) as temporary_path:
            temporary_path.write_text(
                json.dumps(content, indent=1) if is_json else yaml.safe_dump(content, sort_keys=False)
            )


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold its lock. Raises `ValueError` if another process holds it."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise ValueError(f"another process is writing to {directory}") from None
    with lock:
        yield


@cache
def get_package_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages on which a result depends."""
    return {"python": platform.python_version()} | {package: version(package) for package in _PACKAGES}


class Difference(NamedTuple):
    """The keys that lead to a value, and that value in two configs."""

    keys: tuple[str, ...]
    stored: object
    requested: object


def find_difference(stored: object, requested: object, keys: tuple[str, ...] = ()) -> Difference | None:
    """Return the first difference between two nested configs, or None. A tuple equals a list of the same items.

    >>> find_difference({"a": 1, "b": [{"c": 2}]}, {"a": 1, "b": [{"c": 3}]})
    Difference(keys=('b', 'c'), stored=2, requested=3)
    """
    if isinstance(stored, dict) and isinstance(requested, dict) and stored.keys() == requested.keys():
        return next(filter(None, (find_difference(stored[k], requested[k], (*keys, k)) for k in stored)), None)
    if isinstance(stored, dict) and isinstance(requested, dict):
        key = next(key for key in stored | requested if key not in stored or key not in requested)
        return Difference((*keys, key), stored.get(key), requested.get(key))
    if isinstance(stored, list | tuple) and isinstance(requested, list | tuple) and len(stored) == len(requested):
        return next(filter(None, (find_difference(*pair, keys) for pair in zip(stored, requested, strict=True))), None)
    return None if stored == requested else Difference(keys, stored, requested)
