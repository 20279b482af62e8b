"""The count tables against a Counter."""

from collections import Counter

import numpy as np
import pytest
from bonus_helpers import TransitionFeeder
from gymnasium import spaces

from exploregym import bonuses
from exploregym.bonuses.components import count_table


@pytest.mark.parametrize("episodic", [False, True])
def test_counts_match_counter_as_table_grows(episodic):
    rng = np.random.default_rng(0)
    feeder = TransitionFeeder(bonuses.StateCount(episodic), spaces.Discrete(2000), [0] * 5)
    tables = [Counter({0: 1}) for _ in range(5)] if episodic else [Counter()] * 5
    for cells in rng.integers(2000, size=(1500, 5)):
        resets = dict.fromkeys(np.flatnonzero(rng.random(5) < 0.003).tolist(), 0)
        for table, cell in zip(tables, cells, strict=True):
            table[cell] += 1
        expected = [table[cell] ** -0.5 for table, cell in zip(tables, cells, strict=True)]
        np.testing.assert_allclose(feeder.step(cells, resets=resets), expected)
        for actor in resets if episodic else []:
            tables[actor] = Counter({0: 1})


def test_endless_episode_has_bounded_memory():
    table, steps = count_table.CountTable(), 200_000
    keys = np.random.default_rng(0).integers(1, 2**63, steps).astype(np.uint64)
    table.count_episodic(keys, np.zeros(steps, int), np.arange(steps) == 0, keys[:1])
    assert len(table) <= 2**16
