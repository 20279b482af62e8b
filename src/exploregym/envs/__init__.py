"""Environments. Each class is imported on first use, so that registering the ids stays cheap."""

lazy from exploregym.envs.minigrid.vector_env import MiniGridVectorEnv

__all__ = ["MiniGridVectorEnv"]
