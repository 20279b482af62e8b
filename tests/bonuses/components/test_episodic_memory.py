"""What ETD and DEIR share: bounded memory, and an update schedule that holds for any number of envs."""

import numpy as np
import pytest
from episode_helpers import build_for_chain, get_cells, list_episodes, make_random_walks

from exploregym.bonuses import DEIR, ETD, load_bonus

pytestmark = pytest.mark.parametrize("bonus_class", [ETD, DEIR])


def count_state_bytes(bonus):
    return sum(array.nbytes for array in bonus.state().values())


def record_updates(bonus):
    batches = []
    bonus._learn = batches.append
    return batches


@pytest.mark.parametrize("actor_count", [3, 40])
def test_result_is_independent_of_batching_and_of_saving(bonus_class, actor_count, tmp_path):
    batch = make_random_walks(30, actor_count)
    whole, split = (build_for_chain(bonus_class(update_every=40, capacity=6)) for _ in range(2))
    results = []
    for start, stop in [(0, 1), (1, 2), (2, 13), (13, 17), (17, 30)]:
        results.append(split(batch.select_rows(slice(start * actor_count, stop * actor_count))))
        split.save(tmp_path / "bonus", overwrite=True)
        split = load_bonus(tmp_path / "bonus")
    np.testing.assert_allclose(np.concatenate(results), whole(batch), atol=1e-3)


def test_revisit_scores_zero_across_updates(bonus_class):
    batch = make_random_walks(60, 2, 0.03)
    scores = build_for_chain(bonus_class(update_every=8, normalize=False))(batch)
    for rows in list_episodes(batch):
        cells = [get_cells(batch.observations)[rows[0]], *get_cells(batch.next_observations)[rows]]
        assert [cell in cells[: step + 1] for step, cell in enumerate(cells[1:])] == list(scores[rows] == 0)


def test_endless_episode_takes_constant_memory(bonus_class):
    bonus, batch = build_for_chain(bonus_class(capacity=8), frozen=True), make_random_walks(400, 2, 0)
    bonus(batch.select_rows(slice(40)))
    expected = count_state_bytes(bonus)
    bonus(batch.select_rows(slice(40, None)))
    assert count_state_bytes(bonus) == expected


def test_many_envs_train_in_rotation_on_whole_windows(bonus_class):
    bonus = build_for_chain(bonus_class(update_every=64))
    updates = record_updates(bonus)
    bonus(make_random_walks(14, 4096))
    assert [update.actors.tolist() for update in updates] == [[*range(start, start + 16)] * 4 for start in (0, 16, 32)]


def test_fewer_envs_after_many_keep_the_update_interval(bonus_class):
    bonus = build_for_chain(bonus_class(update_every=64))
    updates = record_updates(bonus)
    bonus(make_random_walks(4, 256))
    build_for_chain(bonus)(make_random_walks(130, 1))
    assert [update.size for update in updates] == [64, 64, 64]
