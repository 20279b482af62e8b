"""Episodic memory of a fixed size for each actor, so that an endless episode takes no more than a long one."""

import numpy as np

from exploregym._utils.array_files import Arrays


class ActorArrays:
    """Named arrays with one row for each actor id.

    Args:
        **arrays: with no rows. Each gives the shape and the dtype of one actor's row.
    """

    def __init__(self, **arrays: np.ndarray) -> None:
        self._arrays = arrays

    def get_arrays(self, actors: np.ndarray) -> list[np.ndarray]:
        """Return the whole arrays, after appending rows of zeros until every id in `actors` has one."""
        row_count = int(actors.max()) + 1
        for name, array in self._arrays.items():
            if row_count > len(array):
                padding = np.zeros((row_count - len(array), *array.shape[1:]), array.dtype)
                self._arrays[name] = np.concatenate([array, padding])
        return list(self._arrays.values())

    def state(self) -> Arrays:
        """Return the arrays by name."""
        return self._arrays

    def set_state(self, state: Arrays) -> None:
        """Load copies of the arrays that `state` returned."""
        self._arrays = {name: state[name].copy() for name in self._arrays}
