"""The thesis's methods for rl_zoo3, which imports a config by module name.

Importing this module registers a submodule `METHOD_VIEW` for each method and view, such as `thesis.icm_grid`.
"""

import sys
from itertools import product
from types import ModuleType

from exploregym.zoo_configs.export import make_zoo_config
from exploregym.zoo_configs.recipes import VIEWS

METHODS = ("none", "count", "simhash", "entropy", "icm", "diayn", "diayn_mixed")


def _register_module(method: str, view: str) -> None:
    reward_options = {"pretrain": 0} if method == "diayn_mixed" else {}  # appendix A.5
    module = ModuleType(f"{__name__}.{method}_{view}")
    vars(module)["hyperparams"] = make_zoo_config("thesis", method.removesuffix("_mixed"), view, **reward_options)
    sys.modules[module.__name__] = globals()[f"{method}_{view}"] = module


for _method, _view in product(METHODS, VIEWS):
    _register_module(_method, _view)
