"""What the diagnostic envs share: action validation and rendering."""

from abc import ABC, abstractmethod

import gymnasium as gym
import numpy as np

from exploregym._utils.validation import make_name_error

_MIN_IMAGE_WIDTH = 320


class DiagnosticEnv(gym.Env, ABC):
    """An env with `action_count` discrete actions, whose state is rendered as a table of grey cells.

    A subclass sets `_is_running` in `reset`, and clears it at the end of an episode.

    Raises:
        ValueError: if `render_mode` is neither None nor "rgb_array".
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, action_count: int, render_mode: str | None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise make_name_error("render mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(action_count)
        self._actions = range(action_count)
        self._is_running = False

    def render(self) -> np.ndarray | None:
        """Return an RGB image at least 320 pixels wide if `render_mode` is set."""
        if not self.render_mode:
            return None
        cells = (255 * self._draw_cells()).astype(np.uint8)
        scale = -(-_MIN_IMAGE_WIDTH // cells.shape[1])
        return np.kron(cells[..., None], np.ones((scale, scale, 3), np.uint8))

    @abstractmethod
    def _draw_cells(self) -> np.ndarray:
        """Return intensities from 0 to 1, of shape [rows, columns]."""

    def _check_step(self, action: int) -> int:
        """Return `action` as an int. Raises `ResetNeeded` outside an episode and `ValueError` for an invalid action."""
        if not self._is_running:
            raise gym.error.ResetNeeded("call reset() before step(), and again after each episode")
        if isinstance(action, np.generic | np.ndarray) and not action.ndim:
            action = action.item()  # `range` searches linearly for NumPy scalars, and `Discrete.contains` is slower
        if not isinstance(action, int) or action not in self._actions:
            raise ValueError(f"action must be an integer from 0 to {self._actions[-1]}, not {action!r}")
        return action
