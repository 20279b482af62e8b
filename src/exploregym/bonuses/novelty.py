"""The default bonus outside MiniGrid: visit counts over tile codes."""

import numpy as np

from exploregym._utils.array_files import Arrays
from exploregym._utils.hashing import mix64
from exploregym._utils.jit import jit
from exploregym._utils.validation import check_integer, check_number
from exploregym.bonuses.base import Bonus
from exploregym.bonuses.components.actor_arrays import ActorArrays
from exploregym.bonuses.components.normalizers import Normalization
from exploregym.bonuses.components.tile_coding import TileCoder
from exploregym.data.transitions import Transitions

_BUCKET_COUNT, _BUCKET_SIZE = 2**18, 8
_FINITE_COST_BOOST, _CONTINUOUS_COST_BOOST = 60.0, 6.0
_MAX_COUNT = np.iinfo(np.uint32).max


class Novelty(Bonus):
    """n(s') + optimism (n(s') - n(s)), where n is the mean of 1 / N over the cells of several tilings.

    It takes any observation space, trains no network, and keeps its counts in 16 MB. The second term, with n = 0 for an
    episode's first state, is a difference of potentials (Ng et al., 1999). It acts as an optimistic value for new
    states, so that a policy does not settle on the first action that it tries there.

    Args:
        tilings: the number of partitions, each of a random subset of the observation's entries.
        resolution: the largest number of cells along a continuous entry.
        optimism: the weight of the change in novelty.
        seed: of the tilings.
        normalize: as for `Bonus`.

    Raises:
        ValueError: if an argument is out of range.
    """

    name = "novelty"
    replay_cost_boost = 20.0

    def __init__(
        self,
        tilings: int = 16,
        resolution: int = 24,
        optimism: float = 5.0,
        seed: int = 0,
        normalize: Normalization = False,
    ) -> None:
        super().__init__(normalize)
        self.tilings, self.resolution = check_integer("tilings", tilings), check_integer("resolution", resolution)
        self.optimism, self.seed = check_number("optimism", optimism, 0), seed
        self._slots = np.zeros((_BUCKET_COUNT * _BUCKET_SIZE, 2), np.uint32)  # a key's tag and its count
        self._episodes = self.memories["episodes"] = ActorArrays(previous_novelties=np.zeros(0))

    def _build(self) -> None:
        self._coder = self.memories["tilings"] = TileCoder(self.observations, self.tilings, self.resolution, self.seed)
        # Among finitely many states novelty runs out, and the boost with it. Otherwise it could outweigh the task.
        is_finite = not self.observations.float_indices and not any(part.is_pixels for part in self.observations.parts)
        self.cost_boost = _FINITE_COST_BOOST if is_finite else _CONTINUOUS_COST_BOOST

    def _reward(self, batch: Transitions) -> np.ndarray:
        keys = self._coder.compute_keys(batch.next_observations, not self.frozen)
        (previous_novelties,) = self._episodes.get_arrays(batch.actors)
        return _score_keys(
            self._slots, keys, batch.actors, batch.first, previous_novelties, float(self.optimism), not self.frozen
        )

    def state(self) -> Arrays:
        (indices,) = self._slots[:, 1].nonzero()
        return super().state() | {"indices": indices.astype(np.uint32), "slots": self._slots[indices]}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self._slots = np.zeros(self._slots.shape, np.uint32)
        self._slots[state["indices"]] = state["slots"]


@jit
def _score_keys(
    slots: np.ndarray,
    keys: np.ndarray,
    actors: np.ndarray,
    first: np.ndarray,
    previous_novelties: np.ndarray,
    optimism: float,
    learn: bool,
) -> np.ndarray:
    """In a full bucket a new key wears down the smallest count, so frequent keys stay (Misra and Gries, 1982)."""
    bonuses = np.empty(len(keys))
    for row, actor in enumerate(actors):
        total, key_count = 0.0, 0
        for key in keys[row]:
            if not key:
                continue
            digest = mix64(key)
            start, tag = (
                int(np.int64(digest % np.uint64(_BUCKET_COUNT))) * _BUCKET_SIZE,
                np.uint32(digest >> np.uint64(32)),
            )
            index = start
            for candidate in range(start, start + _BUCKET_SIZE):
                if slots[index, 0] != tag and (slots[candidate, 0] == tag or slots[candidate, 1] < slots[index, 1]):
                    index = candidate
            count = slots[index, 1] if slots[index, 0] == tag else 0
            total, key_count = total + 1 / (count + 1.0), key_count + 1
            if learn and not count and slots[index, 1] > 1:
                slots[index, 1] -= 1
            elif learn:
                slots[index, 0], slots[index, 1] = tag, min(count + 1, _MAX_COUNT)
        novelty = total / max(key_count, 1)
        bonuses[row] = novelty + optimism * (novelty - (0.0 if first[row] else previous_novelties[actor]))
        previous_novelties[actor] = novelty
    return bonuses
