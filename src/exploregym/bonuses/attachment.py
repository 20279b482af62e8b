"""The connection between a bonus and one env or vector of envs, of which a bonus may have many."""

from itertools import count, filterfalse, islice

import numpy as np

from exploregym.bonuses.layouts import select_layout
from exploregym.data.codec import SpaceCodec
from exploregym.data.transitions import Transitions


class Attachment:
    """Holds actor ids, which index episodic memory, until it is garbage collected. `Bonus.attach` creates it.

    Args:
        observations, actions: the codecs that pack the env's values.
        env_count: the number of actors.
        is_transposed: whether the env has SB3's VecTransposeImage.
        actors_in_use: the ids that the bonus's attachments hold. This one adds the lowest free ids to it.
        starts_episodes: treat each actor's first transition as the start of an episode, since its id may be recycled.

    Attributes:
        actors: the id of each env.
        bonus_codec: the bonus's observation codec when the layout was last selected.
    """

    bonus_codec: SpaceCodec | None = None
    _byte_order: np.ndarray | None = None

    def __init__(
        self,
        observations: SpaceCodec,
        actions: SpaceCodec,
        env_count: int,
        is_transposed: bool,
        actors_in_use: set[int],
        starts_episodes: bool,
    ) -> None:
        self._actors_in_use, self._starts_episodes = actors_in_use, starts_episodes
        self.observations, self.actions, self._is_transposed = observations, actions, is_transposed
        self._actor_ids = list(islice(filterfalse(actors_in_use.__contains__, count()), env_count))
        self.actors = np.array(self._actor_ids)
        actors_in_use.update(self._actor_ids)

    def __del__(self) -> None:
        """Release the actor ids, so that a later attachment reuses their memory."""
        self._actors_in_use.difference_update(self._actor_ids)

    def select_layout(self, is_v1: bool) -> SpaceCodec:
        """Return the observation codec for the bonus, to whose layout `convert_batch` converts from now on."""
        codec, self._byte_order = select_layout(self.observations, self._is_transposed, is_v1)
        return codec

    def convert_batch(self, batch: Transitions) -> Transitions:
        """Return the env's transitions as the bonus reads them."""
        if self._starts_episodes:
            self._starts_episodes = False
            batch = batch._replace(first=batch.first | (np.arange(batch.size) <= batch.closes_step.argmax()))
        if (order := self._byte_order) is None:
            return batch
        observations, next_observations = batch.observations.take(order, 1), batch.next_observations.take(order, 1)
        return batch._replace(observations=observations, next_observations=next_observations)
