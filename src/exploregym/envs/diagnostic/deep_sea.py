"""Deep Sea (Osband et al., 2019), as defined in bsuite (Osband et al., 2020)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from exploregym._utils.validation import check_boolean, check_integer, check_number
from exploregym.envs.diagnostic.base import DiagnosticEnv

MAX_SIZE = 1000


class DeepSeaEnv(DiagnosticEnv):
    """Descend a square grid from its top left cell. One of the 2^`size` action sequences finds the treasure.

    ## Action space
    `Discrete(2)`. Each step descends one row, and moves one column to the left or right within the grid. The action
    that moves right is drawn once for each cell, and is in `right_actions` [row, column].

    ## Observation space
    `Box(0, 1, (size, size), uint8)`: the agent's cell, one-hot. The final observation is all zeros.

    ## Rewards
    Each move to the right costs `move_cost / size`. Moving right from the bottom right cell adds 1.

    ## Episode end
    Terminated after `size` steps. The last info has `is_success`, whether the treasure was found, and
    `is_bad_episode`, whether the agent chose to move left while on the diagonal, which bsuite's score counts.

    Args:
        size: the number of rows, of columns and of steps, at most 1,000.
        stochastic: make a move to the right keep its column with probability 1 / `size`, and add standard normal
            noise to the reward of a step from either bottom corner.
        mapping_seed: the seed of `right_actions`. bsuite draws the same mapping from it; its deterministic tasks use
            42. The seed of `reset` does not change the mapping, so all envs of a run share one task.
        move_cost: the cost of `size` moves to the right.
        render_mode: None or "rgb_array".

    Raises:
        ValueError: if an argument is invalid.

    >>> env = DeepSeaEnv(size=2)
    >>> _ = env.reset(seed=0)
    >>> [env.step(action)[1] for action in env.right_actions.diagonal()]
    [-0.005, 0.995]
    """

    def __init__(
        self,
        size: int = 10,
        *,
        stochastic: bool = False,
        mapping_seed: int = 42,
        move_cost: float = 0.01,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(2, render_mode)
        self.size = check_integer("size", size, 1, MAX_SIZE)
        self.stochastic = check_boolean("stochastic", stochastic)
        self.move_cost = check_number("move_cost", move_cost, 0)
        mapping_rng = np.random.RandomState(check_integer("mapping_seed", mapping_seed, 0, 2**32 - 1))
        self.right_actions = mapping_rng.binomial(1, 0.5, (self.size, self.size))
        self.observation_space = spaces.Box(0, 1, (self.size, self.size), np.uint8)
        self._row, self._column, self._is_bad_episode = 0, 0, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode in the top left cell. `seed` affects only the stochastic variant."""
        super().reset(seed=seed)
        self._row, self._column, self._is_bad_episode, self._is_running = 0, 0, False, True
        return self._draw_cells(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Descend one row. An invalid `action` raises `ValueError`, and a step outside an episode `ResetNeeded`."""
        row, column, last_index = self._row, self._column, self.size - 1
        moves_right = self._check_step(action) == self.right_actions.item(row, column)
        is_success = moves_right and column == last_index
        reward = is_success - moves_right * self.move_cost / self.size
        if not moves_right:
            self._column = max(column - 1, 0)
            self._is_bad_episode |= row == column
        elif not self.stochastic or self.np_random.random() >= 1 / self.size:
            self._column = min(column + 1, last_index)
        self._row += 1
        if row < last_index:
            return self._draw_cells(), reward, False, False, {}
        if self.stochastic and column in (0, last_index):
            reward += self.np_random.standard_normal()
        self._is_running = False
        info = {"is_success": is_success, "is_bad_episode": self._is_bad_episode}
        return self._draw_cells(), reward, True, False, info

    def _draw_cells(self) -> np.ndarray:
        cells = np.zeros((self.size, self.size), np.uint8)
        if self._row < self.size:
            cells[self._row, self._column] = 1
        return cells
