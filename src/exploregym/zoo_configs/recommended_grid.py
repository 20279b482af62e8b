"""The recommended recipe for rl_zoo3, on MiniGrid's grid view."""

from exploregym.zoo_configs.export import make_zoo_config

hyperparams = make_zoo_config("recommended", None, "grid")
