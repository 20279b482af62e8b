"""Keeps the automatic weight current in a replay buffer."""

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from exploregym._utils.array_files import Arrays

_UPDATE_INTERVAL = 64  # vector steps; an update reads the whole buffer


class ReplayedBonuses:
    """Maintains `buffer.rewards = task rewards + weight * scores` while the weight changes.

    Otherwise an off-policy agent would replay its early bonuses at their full weight long after it learned the task.
    """

    def __init__(self) -> None:
        self._scores, self._weight, self._position = np.zeros((0, 0), np.float32), 0.0, -1

    def add_step(self, buffer: ReplayBuffer, scores: np.ndarray, weight: float) -> np.ndarray:
        """Return the intrinsic rewards [env] for the step that `buffer` stores next."""
        is_continued = (self._scores.shape, self._position) == (buffer.rewards.shape, buffer.pos)
        if not is_continued:  # another buffer, or one that was filled without this callback
            self._scores = np.zeros(buffer.rewards.shape, np.float32)
        if weight != self._weight and (not is_continued or buffer.pos % _UPDATE_INTERVAL == 0):
            filled = slice(buffer.size())
            buffer.rewards[filled] += (weight - self._weight) * self._scores[filled]
            self._weight = weight
        self._scores[buffer.pos], self._position = scores, (buffer.pos + 1) % buffer.buffer_size
        return self._weight * scores

    def state(self) -> Arrays:
        """Return the scores, their weight and the buffer's position."""
        return {"scores": self._scores, "weight": np.array(self._weight), "position": np.array(self._position)}

    def set_state(self, state: Arrays) -> None:
        """Load arrays that `state` returned."""
        self._scores, self._weight, self._position = state["scores"], float(state["weight"]), int(state["position"])
