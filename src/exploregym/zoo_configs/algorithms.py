"""The algorithms of Stable-Baselines3 and sb3-contrib that `train` runs, and what each accepts."""

import re
from dataclasses import dataclass
from typing import Literal

from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space
lazy from stable_baselines3.common.base_class import BaseAlgorithm

from exploregym._utils.imports import import_object
from exploregym._utils.validation import make_name_error

_DISCRETE_SPACES = Discrete, MultiDiscrete, MultiBinary
_ALL_SPACES = Box, *_DISCRETE_SPACES


@dataclass(frozen=True)
class Algorithm:
    """One algorithm.

    Attributes:
        title: the name of its class in SB3 or sb3-contrib.
        class_path: the dotted path of the class that trains it.
        family: whether it learns from a rollout buffer, from a replay buffer, or from episode returns.
        action_spaces: the types of action space that it supports.
        supports_dict: whether it supports `Dict` observations.
    """

    title: str
    class_path: str
    family: Literal["on-policy", "off-policy", "search"]
    action_spaces: tuple[type[Space], ...]
    supports_dict: bool = True

    def import_class(self) -> type[BaseAlgorithm]:
        """Return the class at `class_path`."""
        return import_object(self.class_path)


ALGORITHMS = {
    algorithm.title.lower(): algorithm
    for algorithm in (
        Algorithm("PPO", "exploregym.sb3.FastPPO", "on-policy", _ALL_SPACES),
        Algorithm("A2C", "stable_baselines3.A2C", "on-policy", _ALL_SPACES),
        Algorithm("TRPO", "sb3_contrib.TRPO", "on-policy", _ALL_SPACES),
        Algorithm("RecurrentPPO", "sb3_contrib.RecurrentPPO", "on-policy", _ALL_SPACES),
        Algorithm("MaskablePPO", "sb3_contrib.MaskablePPO", "on-policy", _DISCRETE_SPACES),
        Algorithm("DQN", "stable_baselines3.DQN", "off-policy", (Discrete,)),
        Algorithm("QRDQN", "sb3_contrib.QRDQN", "off-policy", (Discrete,)),
        Algorithm("SAC", "stable_baselines3.SAC", "off-policy", (Box,)),
        Algorithm("TQC", "sb3_contrib.TQC", "off-policy", (Box,)),
        Algorithm("TD3", "stable_baselines3.TD3", "off-policy", (Box,)),
        Algorithm("DDPG", "stable_baselines3.DDPG", "off-policy", (Box,)),
        Algorithm("CrossQ", "sb3_contrib.CrossQ", "off-policy", (Box,), supports_dict=False),
        Algorithm("ARS", "exploregym.sb3.ars.ResumableARS", "search", (Box, Discrete), supports_dict=False),
    )
}


def normalize_algo_name(name: object) -> str:
    """Return the key in `ALGORITHMS` for a class name, or for rl_zoo3's name. Raises `ValueError` if it is unknown.

    >>> [normalize_algo_name(name) for name in ("SAC", "QR-DQN", "ppo_lstm")]
    ['sac', 'qrdqn', 'recurrentppo']
    """
    key = re.sub(r"[-_]", "", str(name).lower()).replace("ppolstm", "recurrentppo")
    if key not in ALGORITHMS:
        raise make_name_error("algo", name, ALGORITHMS)
    return key
