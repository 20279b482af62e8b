"""The memory limit of one kernel problem."""

import os

DEFAULT_LIMIT_GB = 4.0
LIMIT_VARIABLE = "EXPLOREGYM_MEMORY_GB"


def check_memory(float_count: float, description: str) -> None:
    """Check an allocation of `float_count` float64 values before it is made. `description` names it in the error.

    Raises:
        ValueError: if it exceeds the limit, or if the environment variable that sets the limit is not a number.
    """
    setting = os.environ.get(LIMIT_VARIABLE, DEFAULT_LIMIT_GB)
    try:
        limit_gb = float(setting)
    except ValueError:
        raise ValueError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not {setting!r}") from None
    required_gb = 8 * float_count / 1e9
    if not required_gb <= limit_gb:
        raise ValueError(
            f"{description} would take {required_gb:,.1f} GB, which exceeds the memory limit of {limit_gb:g} GB; "
            f"use a smaller size, or raise the limit by setting {LIMIT_VARIABLE}"
        )
