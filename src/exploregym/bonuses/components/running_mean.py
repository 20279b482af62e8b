"""A running mean that advances once for each vector step, however the steps are batched."""

import numpy as np

from exploregym._utils.array_files import Arrays


class RunningMean:
    """The mean of all values so far, or 0 before the first."""

    def __init__(self) -> None:
        self._count = self._total = 0.0

    def update(self, values: np.ndarray, closes_step: np.ndarray, learn: bool) -> np.ndarray:
        """Return for each row the mean of all values up to the end of its step.

        Args:
            values: one for each row.
            closes_step: as in `Transitions`.
            learn: if false, add nothing, and return the mean of the earlier values.
        """
        if learn:
            (step_ends,) = closes_step.nonzero()
            totals = self._total + values.cumsum(dtype=float)
            previous_count, self._count, self._total = self._count, self._count + len(values), float(totals[-1])
            if len(step_ends) > 1:
                last_rows = np.repeat(step_ends, np.diff(step_ends, prepend=-1))
                return totals[last_rows] / (previous_count + last_rows + 1)
        return np.full(len(values), self._total / max(self._count, 1))

    def state(self) -> Arrays:
        """Return the number of values and their sum."""
        return {"totals": np.array([self._count, self._total])}

    def set_state(self, state: Arrays) -> None:
        """Load arrays that `state` returned."""
        self._count, self._total = state["totals"].tolist()
