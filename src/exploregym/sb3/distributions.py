"""Checks that an SB3 action distribution is unmodified, so that a faster implementation may replace it."""

import inspect
from operator import attrgetter

from stable_baselines3.common.distributions import (
    CategoricalDistribution,
    DiagGaussianDistribution,
    Distribution,
    StateDependentNoiseDistribution,
)

_COMMON_NAMES = "proba_distribution", "log_prob", "entropy", "sample", "mode", "get_actions"
_METHOD_NAMES: dict[type, tuple[str, ...]] = {
    CategoricalDistribution: _COMMON_NAMES,
    DiagGaussianDistribution: _COMMON_NAMES,
    StateDependentNoiseDistribution: (*_COMMON_NAMES, "get_std", "get_noise"),
}
_METHOD_GETTERS = {cls: attrgetter(*names) for cls, names in _METHOD_NAMES.items()}
_ORIGINAL_METHODS = {  # without any that was patched before this import
    cls: tuple(
        method
        for method in get_methods(cls)
        if inspect.isfunction(method) and inspect.getfile(method) == inspect.getfile(Distribution)
    )
    for cls, get_methods in _METHOD_GETTERS.items()
}


def is_unmodified(distribution: Distribution, expected_class: type) -> bool:
    """Return whether `distribution` has exactly `expected_class`, with no method patched on it or on the class."""
    return (
        type(distribution) is expected_class
        and _METHOD_GETTERS[expected_class](expected_class) == _ORIGINAL_METHODS[expected_class]
        and vars(distribution).keys().isdisjoint(_METHOD_NAMES[expected_class])
    )
