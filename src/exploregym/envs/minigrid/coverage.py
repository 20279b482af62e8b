"""Visit counts and reachability of the cells of a grid."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from minigrid.core.grid import Grid

from exploregym._utils.jit import jit


class CoverageMap(NamedTuple):
    """Two arrays of shape [height, width].

    Attributes:
        visits: the number of steps that ended in each cell.
        reachable: whether a path without walls led from the agent to the cell, in any layout so far.
    """

    visits: np.ndarray
    reachable: np.ndarray

    @classmethod
    def make_empty(cls, width: int, height: int) -> Self:
        """Return a map with no visit and no reachable cell."""
        return cls(np.zeros((height, width), np.int64), np.zeros((height, width), bool))

    def add_layout(self, grid: Grid, agent_position: Sequence[int] | np.ndarray) -> None:
        """Mark the cells of `grid` that are reachable from `agent_position`, which is (x, y)."""
        walls = np.reshape([cell is not None and cell.type == "wall" for cell in grid.grid], self.reachable.shape)
        mark_reachable(walls, int(agent_position[0]), int(agent_position[1]), self.reachable)


@jit
def mark_reachable(walls: np.ndarray, x: int, y: int, reachable: np.ndarray) -> None:
    """Flood-fill `reachable` from (x, y), bounded by `walls`. Both are boolean arrays of shape [height, width]."""
    height, width = walls.shape
    excluded = walls.copy()
    excluded[y, x] = True
    frontier = [(x, y)]
    while frontier:
        x, y = frontier.pop()
        reachable[y, x] = True
        for next_x, next_y in ((x + 1, y), (x, y + 1), (x - 1, y), (x, y - 1)):
            if 0 <= next_x < width and 0 <= next_y < height and not excluded[next_y, next_x]:
                excluded[next_y, next_x] = True
                frontier.append((next_x, next_y))
