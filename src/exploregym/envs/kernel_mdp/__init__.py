"""Episodic MDPs drawn from a reproducing kernel Hilbert space. Importing this package registers their env ids."""

import gymnasium as gym

from exploregym.envs.kernel_mdp.draw import draw_mdp
from exploregym.envs.kernel_mdp.mdp import KernelMDP

__all__ = ["KernelMDP", "draw_mdp"]

_KWARGS_BY_ID: dict[str, dict[str, object]] = {
    "KernelMDP-v0": {},
    "KernelMDP-SE-v0": {"kernel": "se", "ridge": 0.01},
    "KernelMDP-Matern25-v0": {"kernel": "matern25", "ridge": 0.5},
    "KernelMDP-Matern15-v0": {"kernel": "matern15", "ridge": 0.5},
    "KernelMDP-Steered-v0": {"kernel": "se", "ridge": 0.01, "length_scale": 0.05, "steering": 8.0},
}

for _id, _kwargs in _KWARGS_BY_ID.items():
    gym.register(
        _id,
        entry_point=f"{__name__}.env:KernelMDPEnv",
        vector_entry_point=f"{__name__}.env:KernelMDPVectorEnv",
        kwargs=_kwargs,
    )
