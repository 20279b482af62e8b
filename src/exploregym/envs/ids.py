"""Validation of env ids."""

import re

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from exploregym._utils.imports import import_object
from exploregym._utils.validation import make_name_error

# For each family of third-party ids: its distribution, and the module or the function that registers it.
_FAMILIES = {
    r"MinAtar/": ("MinAtar", "minatar.gym:register_envs"),
    r"ALE/|\w+NoFrameskip-": ("ale-py", "ale_py"),
    r"(Point|Ant)Maze_|Fetch[A-Z]|Hand(Reach|Manipulate)|AdroitHand|FrankaKitchen": (
        "gymnasium-robotics",
        "gymnasium_robotics",
    ),
}


def check_env_id(env_id: str | EnvSpec) -> EnvSpec:
    """Return the spec that `gym.make(env_id)` would use, without constructing the env.

    Args:
        env_id: a spec, or an id of the form `[module:][namespace/]name[-vN]`. The module is imported. For an id of
            MinAtar, ALE or Gymnasium-Robotics, that package's envs are registered, with or without a module.

    Raises:
        TypeError: if `env_id` is neither a string nor an `EnvSpec`.
        ValueError: if the module does not exist, or if the id is not registered. The message lists the nearest ids.
    """
    if isinstance(env_id, EnvSpec):
        return env_id
    if not isinstance(env_id, str):
        raise TypeError(f"env_id must be a string or an EnvSpec, not {type(env_id).__name__}")
    module_name, _, full_name = env_id.rpartition(":")
    if module_name:
        import_object(module_name)
    if full_name not in gym.registry:
        _register_family(full_name)
    try:
        namespace, name, version = parse_env_id(full_name)
        if version is None and (latest_version := find_highest_version(namespace, name)) is not None:
            full_name = f"{full_name}-v{latest_version}"
        return gym.spec(full_name)
    except gym.error.Error:
        raise make_name_error("env", full_name, gym.registry) from None


def _register_family(name: str) -> None:
    for pattern, (distribution, path) in _FAMILIES.items():
        if re.match(pattern, name):
            try:
                registrar = import_object(path)
            except ValueError as error:
                raise ValueError(f"{name} needs `pip install {distribution}`: {error}") from None
            if callable(registrar) and not any(re.match(pattern, known_name) for known_name in gym.registry):
                registrar()
