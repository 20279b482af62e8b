"""The registry of built-in bonuses."""

import subprocess
import sys

from exploregym import bonuses
from exploregym.bonuses import NAMES


def test_each_name_is_that_of_its_class():
    assert [getattr(bonuses, class_name).name for class_name in NAMES.values()] == list(NAMES)


def test_listing_the_names_imports_no_method():
    code = "import sys; from exploregym.bonuses import NAMES; sys.exit(bool({'torch', 'numba'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
