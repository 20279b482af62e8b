"""The recipes as they were in format version 1, by which stored sweeps of that version name their runs."""

from gymnasium import Space, spaces
lazy from stable_baselines3.common.preprocessing import is_image_space

from exploregym.zoo_configs.recipes import MINIGRID_POLICY, THESIS_PPO, build_recipe, select_counting_bonus
from exploregym.zoo_configs.schema import Options, Recipe

_GENERAL_PPO: Options = {
    "n_envs": 16,
    "n_steps": 128,
    "n_epochs": 4,
    "batch_size": 256,
    "frames": 200_000,
    "learning_rate": 1e-3,
}
_MINIGRID_PPO = THESIS_PPO | {
    "frames": 1_000_000,
    "learning_rate": 1e-3,
    "ent_coef": 0.015,
    "normalize_advantage": True,
    "policy_kwargs": {"embed_cells": True, "thesis_init": True},
}
_GENERAL_REWARDS: dict[str, Options] = {
    "none": {"beta": 0.0, "bonus": {}},
    "count": {"beta": "lin_0.1", "bonus": {}},
    "simhash": {"beta": "lin_1.0", "bonus": {"episodic": True}},
    "entropy": {"beta": 0.01, "bonus": {}},
    "diayn": {"beta": 0.1, "pretrain": 0.625, "bonus": {"skills": 10}},
}
_MINIGRID_REWARDS: dict[str, Options] = {
    "encounters": {"beta": 0.02, "bonus": {}},
    "none": {"beta": 0.0, "bonus": {}},
    "count": {"beta": 0.002, "bonus": {"episodic": True, "first_visit": True}},
    "simhash": {"beta": 0.005, "bonus": {"episodic": True, "first_visit": True}},
    "entropy": {"beta": 0.0005, "bonus": {}},
    "diayn": {"beta": 0.01, "pretrain": 0.625, "bonus": {"skills": 10}},
}


def make_v1_minigrid_recipe(name: str, bonus: str | None, view: str) -> Recipe:
    """Return version 1 of `make_minigrid_recipe`'s result."""
    bonus = bonus or ("encounters" if name != "thesis" else "simhash" if view == "rgb" else "count")
    options = (THESIS_PPO if name == "thesis" else _MINIGRID_PPO) | {"policy": MINIGRID_POLICY, "minigrid_view": view}
    reward = _MINIGRID_REWARDS.get(bonus, {"beta": 0.002, "bonus": {"normalize": True}})
    return build_recipe(name, options, bonus, reward)


def make_v1_general_recipe(name: str, bonus: str | None, space: Space, env_entry: Options | None) -> Recipe:
    """Return version 1 of `make_general_recipe`'s result, with the policy for the observation `space`."""
    bonus = bonus or ("none" if env_entry else select_counting_bonus(space))
    if isinstance(space, spaces.Dict):
        policy = "MultiInputPolicy"
    elif is_image_space(space):
        policy = "CnnPolicy"
    elif name != "thesis" and not env_entry and isinstance(space, spaces.Box) and len(space.shape) == 1:
        policy = "exploregym.sb3.RescaledMlpPolicy"
    else:
        policy = "MlpPolicy"
    options = THESIS_PPO | {"policy_kwargs": {}} if name == "thesis" else env_entry or _GENERAL_PPO
    reward = _GENERAL_REWARDS.get(bonus, {"beta": "lin_0.1", "bonus": {"normalize": True}})
    return build_recipe(name, options | {"policy": policy}, bonus, reward)
