"""Batches of random episodes, for the tests of the bonuses that learn from trajectories."""

import numpy as np
from gymnasium import spaces

from exploregym.data import Transitions, resolve_space_spec

CELL_COUNT = 12
CELLS, MOVES = resolve_space_spec(spaces.Discrete(CELL_COUNT)), resolve_space_spec(spaces.Discrete(2))


def make_random_walks(step_count, actor_count, reset_probability=0.1, seed=0):
    """Return transitions on a chain of cells. Action 1 moves right and 0 left, and an episode starts at any cell."""
    rng, shape = np.random.default_rng(seed), (step_count, actor_count)
    first, actions = rng.random(shape) < reset_probability, rng.integers(2, size=shape)
    first[0] = True
    cells, next_cells = rng.integers(CELL_COUNT, size=(2, *shape))
    for step in range(step_count):
        cells[step] = np.where(first[step], cells[step], next_cells[step - 1])
        next_cells[step] = np.clip(cells[step] + 2 * actions[step] - 1, 0, CELL_COUNT - 1)
    actors = np.tile(np.arange(actor_count), step_count)
    return Transitions(
        observations=CELLS.pack(cells.ravel(), cells.size),
        actions=MOVES.pack(actions.ravel(), cells.size),
        next_observations=CELLS.pack(next_cells.ravel(), cells.size),
        actors=actors,
        first=first.ravel(),
        closes_step=actors == actor_count - 1,
        skills=np.zeros(cells.size, np.int64),
        entropies=np.zeros(cells.size),
    )


def build_for_chain(bonus, frozen=False):
    bonus.set_spaces(CELLS, MOVES)
    bonus.frozen = frozen
    return bonus


def get_cells(rows):
    return CELLS.values(rows, 0).ravel()


def list_episodes(batch):
    """Return the row indices of each episode."""
    rows = batch.actors.argsort(stable=True)
    return np.split(rows, batch.first[rows].nonzero()[0][1:])
