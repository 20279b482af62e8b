"""Exact visit counts (Strehl and Littman, 2008)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from exploregym.bonuses.components.counting import CountingBonus
from exploregym.bonuses.components.normalizers import Normalization
from exploregym.data.transitions import Transitions


class StateCount(CountingBonus):
    """1 / sqrt(N(s')), where N counts the visits of all actors to the next observation, this one included.

    Args:
        episodic: count within each actor's current episode, whose first observation is its first visit.
        first_visit: return 1 where N is 1, and 0 otherwise.
        key: maps a batch of observations to the batch of arrays to count instead. It gets them as the env returns
            them, before any VecTransposeImage, but without the skill and with each text as a digest of 32 bytes.
        normalize: as for `Bonus`.

    Raises:
        ValueError: when attached, if the observations have floats and there is no `key`.
    """

    name = "count"

    def __init__(
        self,
        episodic: bool = False,
        first_visit: bool = False,
        key: Callable[[Any], np.ndarray] | None = None,
        normalize: Normalization = False,
    ) -> None:
        super().__init__(normalize)
        self.episodic, self.first_visit, self.key = episodic, first_visit, key
        self._reset_table()

    def _build(self) -> None:
        if self.key is None and self.observations.float_indices:
            raise ValueError(
                f"exact counts cannot work on continuous observations ({self.observations}), which never repeat: "
                "use SimHash (simhash), or select what to count with StateCount(key=...)"
            )

    def _compute_keys(self, rows: np.ndarray) -> np.ndarray:
        if self.key is None:
            return rows
        keys = np.asarray(self.key(self.observations.unpack(rows)))
        if keys.shape[:1] != (len(rows),) or keys.dtype.kind not in "biuf":
            raise ValueError(f"key must return numbers with a row for each of {len(rows)} observations, not {keys!r}")
        return keys + 0  # -0.0, which rounding produces, becomes 0.0

    def _reward(self, batch: Transitions) -> np.ndarray:
        return self._count_visits(batch)
