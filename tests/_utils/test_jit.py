import errno
import runpy
import sys
import tempfile
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from exploregym._utils.jit import _hash_with_imports, jit_fast_math, jit_subroutine

SOURCE = """
from exploregym._utils.jit import jit

@jit
def add_offset(value):
    return value + {offset}
"""


def raise_disk_full(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def load_function(tmp_path, monkeypatch):
    """Return a function that decorates `add_offset` again, as a new process would, with its cache in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setitem(sys.modules, "example", ModuleType("example"))
    path = tmp_path / "example.py"

    def load(offset=None):
        if offset is not None:
            path.write_text(SOURCE.format(offset=offset))
        return runpy.run_path(str(path), run_name="example")["add_offset"]

    return load


def test_second_load_reads_disk_cache(load_function):
    assert load_function(offset=1)(2) == 3
    function = load_function()
    assert function(2) == 3
    assert function.stats.cache_hits.total() == 1


def test_function_compiles_without_writable_cache_directory(load_function, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)  # numba's check of each candidate directory
    function = load_function(offset=1)
    assert function(2) == 3
    assert function.stats.cache_path is None


@pytest.mark.parametrize("method_name", ["_save_index", "_save_data"])
def test_function_compiles_when_cache_write_fails(load_function, monkeypatch, method_name):
    monkeypatch.setattr(IndexDataCacheFile, method_name, raise_disk_full)
    assert load_function(offset=1)(2) == 3
    function = load_function()
    assert function(2) == 3
    assert not function.stats.cache_hits


def test_failed_cache_write_does_not_expose_code_of_previous_source(load_function, monkeypatch):
    assert load_function(offset=1)(2) == 3
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
    assert load_function(offset=100)(2) == 102
    assert load_function()(2) == 102


def test_edit_to_imported_module_invalidates_cache(load_function, monkeypatch, tmp_path):
    monkeypatch.setattr("exploregym._utils.jit._SOURCE_ROOT", tmp_path)
    imported_path = tmp_path / "exploregym" / "_utils" / "jit.py"  # the one module that SOURCE imports
    imported_path.parent.mkdir(parents=True)
    assert load_function(offset=1)(2) == 3
    imported_path.write_text("# edited")
    _hash_with_imports.cache_clear()
    function = load_function()
    assert function(2) == 3
    assert not function.stats.cache_hits


@jit_subroutine
def divide(numerator, denominator):
    return numerator / denominator


@jit_fast_math
def sum_reciprocals(values):
    total = 0.0
    for value in values:
        total += divide(1.0, value)
    return total


def test_fast_math_preserves_nan_and_infinity():
    np.testing.assert_equal(
        [sum_reciprocals(np.array([2, last])) for last in (4.0, 0.0, np.nan)], [0.75, np.inf, np.nan]
    )
