"""The option values with which a bonus behaves as it did in format version 1.

A class whose constructor has gained an option or changed a default since then lists the old behaviour's value in its
own `v1_defaults`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from exploregym._utils.imports import get_parameters


class ChangedDefault(NamedTuple):
    """An option's default today, and the value that reproduces the default of version 1."""

    current: object
    v1: object


def get_changed_defaults(bonus_class: type) -> dict[str, ChangedDefault]:
    """Return the changed defaults by option name. The first constructor in the MRO that declares an option decides."""
    changed, declared = {}, set[str]()
    for base in (base for base in bonus_class.__mro__[:-1] if "__init__" in vars(base)):
        parameters = get_parameters(vars(base)["__init__"])
        for name, v1_default in vars(base).get("v1_defaults", {}).items():
            if name not in declared:
                changed[name] = ChangedDefault(parameters[name].default, v1_default)
        declared.update(parameters)
    return changed


def find_v1_options(value: Any, stored: Any) -> Iterator[tuple[Any, str, object]]:
    """Yield the (bonus, option, value) assignments that make a bonus, built as for version 1, match its saved spec.

    Only options that are at a changed default are assigned. Options that the spec lacks are added to it in place.

    Args:
        value: a bonus, or one of its arguments, which may hold further bonuses.
        stored: the corresponding part of the saved spec.
    """
    if isinstance(value, list | tuple) and isinstance(stored, list):
        for item, stored_item in zip(value, stored, strict=False):
            yield from find_v1_options(item, stored_item)
    elif isinstance(stored, dict):
        is_bonus = hasattr(value, "get_options")
        options = value.get_options() if is_bonus else value if isinstance(value, dict) else {}
        for name, default in get_changed_defaults(type(value)).items() if is_bonus else ():
            saved_value = stored.setdefault(name, default.v1) if name in options else default.v1
            if getattr(value, name) == default.current != saved_value:
                yield value, name, saved_value
        for name, option in options.items():
            yield from find_v1_options(option, stored.get(name))
