"""Action masks for MaskablePPO."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

MASK_KEY = "action_mask"


class InfoActionMasks(gym.Wrapper):
    """Exposes `info["action_mask"]`, which Gymnasium's Taxi reports, as the method that MaskablePPO calls."""

    def action_masks(self) -> np.ndarray:
        """Return whether each action is valid in the current state."""
        return self._mask.astype(bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._mask = np.asarray(info[MASK_KEY])
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._mask = np.asarray(info[MASK_KEY])
        return observation, reward, terminated, truncated, info
