"""A corridor with a noisy TV (Schmidhuber, 1991; Burda et al., 2019)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from exploregym._utils.validation import check_boolean, check_integer
from exploregym.envs.diagnostic.base import DiagnosticEnv

LEFT, RIGHT, WATCH = range(3)
MAX_ENTRIES = 10_000


class NoisyTVEnv(DiagnosticEnv):
    """Walk to the end of a corridor. One action shows random numbers, which no model can predict, and does not move.

    ## Action space
    `Discrete(3)`: move left, move right, or watch the TV.

    ## Observation space
    `Box(0, 1, (length + screen_size,), float32)`: the agent's cell, one-hot, and then the screen. After the action
    that watches, each entry of the screen is drawn uniformly. Otherwise the screen is all zeros.

    ## Rewards
    1 on reaching the last cell, starting from the first. Otherwise 0.

    ## Episode end
    Terminated in the last cell, or truncated after `horizon` steps. The last info has `is_success`, and
    `tv_fraction`, the fraction of the episode's actions that watched.

    Args:
        length: the number of cells, from 2 to 10,000.
        screen_size: the number of entries of the screen, at most 10,000.
        horizon: the most steps in an episode.
        noisy: if false, the screen always shows the same numbers. This is the control for measuring attraction.
        render_mode: None or "rgb_array".

    Raises:
        ValueError: if an argument is invalid.
    """

    def __init__(
        self,
        length: int = 30,
        *,
        screen_size: int = 16,
        horizon: int = 100,
        noisy: bool = True,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(3, render_mode)
        self.length = check_integer("length", length, 2, MAX_ENTRIES)
        self.screen_size = check_integer("screen_size", screen_size, 1, MAX_ENTRIES)
        self.horizon = check_integer("horizon", horizon)
        self.noisy = check_boolean("noisy", noisy)
        self.observation_space = spaces.Box(0, 1, (self.length + self.screen_size,), np.float32)
        self._screen = np.random.default_rng(0).random(self.screen_size, np.float32)
        self._position, self._step_count, self._watch_count, self._is_watching = 0, 0, 0, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode in the first cell. `seed` affects only the screen."""
        super().reset(seed=seed)
        self._position, self._step_count, self._watch_count, self._is_watching = 0, 0, 0, False
        self._is_running = True
        return self._make_observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Move or watch. An invalid `action` raises `ValueError`, and a step outside an episode `ResetNeeded`."""
        action = self._check_step(action)
        self._position = max(self._position + (action == RIGHT) - (action == LEFT), 0)
        self._is_watching = action == WATCH
        if self._is_watching and self.noisy:
            self._screen = self.np_random.random(self.screen_size, np.float32)
        self._step_count += 1
        self._watch_count += self._is_watching
        terminated = self._position == self.length - 1
        truncated = not terminated and self._step_count == self.horizon
        info: dict[str, Any] = {}
        if terminated or truncated:
            self._is_running = False
            info = {"is_success": terminated, "tv_fraction": self._watch_count / self._step_count}
        return self._make_observation(), float(terminated), terminated, truncated, info

    def _make_observation(self) -> np.ndarray:
        observation = np.zeros(self.length + self.screen_size, np.float32)
        observation[self._position] = 1
        if self._is_watching:
            observation[self.length :] = self._screen
        return observation

    def _draw_cells(self) -> np.ndarray:
        corridor, screen = np.split(self._make_observation(), [self.length])
        cells = np.zeros((2, max(self.length, self.screen_size)))
        cells[0, : self.screen_size], cells[1, : self.length] = screen, np.maximum(corridor, 0.2)
        return cells
