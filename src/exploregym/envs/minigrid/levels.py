"""Fixed sets of layouts. A level is a seed: its layout is the one that minigrid's `reset(seed=level)` generates."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.utils.seeding import np_random

from exploregym._utils.validation import check_integer

type Levels = int | Iterable[int]


def parse_levels(levels: Levels | None) -> Sequence[int] | None:
    """Return the seeds for `levels`, which is a level count or an iterable of seeds. None is returned unchanged.

    Raises:
        ValueError: if the count is not a positive integer, there is no seed, or a seed is not an integer of at least 0.

    >>> parse_levels(3), parse_levels([7])
    (range(0, 3), [7])
    """
    if levels is None:
        return None
    if not isinstance(levels, Iterable) or isinstance(levels, str):
        return range(check_integer("levels", levels))
    if seeds := [check_integer("each seed in levels", seed, minimum=0) for seed in levels]:
        return seeds
    raise ValueError(f"levels must contain at least one seed, not {levels!r}")


class FixedLevels(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Resets `env` to a uniformly sampled level. `reset(seed=)` seeds only the choice of level.

    Args:
        env: an env whose layout is determined by the seed of `reset`.
        levels: the number of levels, or their seeds.

    Raises:
        ValueError: if `levels` is invalid.
    """

    def __init__(self, env: gym.Env, levels: Levels) -> None:
        if (seeds := parse_levels(levels)) is None:
            raise ValueError("levels must be a level count or a list of seeds, not None")
        self._levels = seeds
        gym.utils.RecordConstructorArgs.__init__(self, levels=self._levels)
        gym.Wrapper.__init__(self, env)
        self._level_rng = np_random()[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Sample a level, and return the observation and the info of its first state."""
        if seed is not None:
            self._level_rng = np_random(seed)[0]
        return self.env.reset(seed=self._levels[int(self._level_rng.integers(len(self._levels)))], options=options)
