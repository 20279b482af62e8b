"""Exploration for reinforcement learning. Importing the package registers its env ids with Gymnasium."""

from importlib.metadata import version

import minigrid  # noqa: F401  (registers the MiniGrid ids)

from exploregym.envs import diagnostic, dueling, kernel_mdp  # noqa: F401  (each registers its ids)

__version__ = version("exploregym")
