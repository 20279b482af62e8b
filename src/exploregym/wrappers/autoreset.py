"""Which observations begin an episode, under each of Gymnasium's ways to reset automatically."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from exploregym._utils.tensors import Array, to_numpy
from exploregym.data.resolution import find_autoreset_mode


def list_wrappers[W](env: gym.Env, wrapper_class: type[W]) -> list[W]:
    """Return the wrappers of `env` that are instances of `wrapper_class`, the outermost first."""
    wrappers: list[W] = []
    while isinstance(env, gym.Wrapper):
        wrappers += [env] if isinstance(env, wrapper_class) else []
        env = env.env
    return wrappers


def find_autoreset(env: gym.Env) -> gym.wrappers.Autoreset | None:
    """Return the `Autoreset` wrapper of `env`, if any. Its attribute `autoreset` says that the next step is a reset."""
    return next(iter(list_wrappers(env, gym.wrappers.Autoreset)), None)


def find_final_key(infos: Mapping[str, Any]) -> str | None:
    """Return the key of the observations that SAME_STEP replaced: Gymnasium's, ManiSkill's, or None."""
    return next((key for key in ("final_obs", "final_observation") if key in infos), None)


def is_unbatched(final_observations: object) -> bool:
    """Return whether `final_observations` has one object for each env, as in Gymnasium, and is not one batch."""
    return isinstance(final_observations, list) or getattr(final_observations, "dtype", None) is np.dtype(object)


class AutoresetTracker:
    """Follows the resets of a vector env.

    Attributes:
        mode: the env's autoreset mode.

    Raises:
        ValueError: if the env does not declare its mode.
    """

    def __init__(self, env: VectorEnv) -> None:
        if (mode := find_autoreset_mode(env)) is None:
            raise ValueError(f"{env} does not declare how it resets: set its metadata['autoreset_mode']")
        self.mode = mode
        self._pending_resets = np.zeros(env.num_envs, bool)

    def record_reset(self, options: dict[str, Any] | None) -> np.ndarray:
        """Return the mask of envs that `reset` will reset. Call it first, since `reset` may pop `reset_mask`."""
        reset_mask = to_numpy((options or {}).get("reset_mask", np.ones_like(self._pending_resets))).copy()
        self._pending_resets = self._pending_resets & ~reset_mask
        return reset_mask

    def record_step(self, dones: Array) -> np.ndarray:
        """Return the mask of envs that were reset in the step that returned `dones`."""
        dones = to_numpy(dones).astype(bool, copy=False)
        if self.mode is AutoresetMode.SAME_STEP:
            return dones
        reset_mask = self._pending_resets
        if self.mode is AutoresetMode.NEXT_STEP:
            self._pending_resets = dones
        return reset_mask
