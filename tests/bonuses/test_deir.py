"""DEIR's bonus, loss and negative samples, against brute force."""

import numpy as np
import pytest
import torch
from episode_helpers import CELL_COUNT, CELLS, build_for_chain, get_cells, list_episodes, make_random_walks
from torch import nn

from exploregym.bonuses import DEIR


def replay_episode(bonus, batch, rows):
    """Return e_0 to e_T, and h_(-1) to h_T."""
    observations = np.concatenate([batch.observations[rows[:1]], batch.next_observations[rows]])
    cell_embeddings = bonus.networks.embedding(torch.from_numpy(CELLS.pack(np.arange(CELL_COUNT), CELL_COUNT)))
    embeddings, hidden_states = cell_embeddings[get_cells(observations)], [torch.zeros(64)]
    for embedding in embeddings:
        hidden_states.append(bonus.networks.recurrent(embedding, hidden_states[-1]))
    return embeddings.detach(), torch.stack(hidden_states).detach()


@pytest.mark.parametrize("capacity", [1, 5, 1024])
def test_bonus_is_the_least_ratio_over_the_stored_steps(capacity):
    bonus, batch = build_for_chain(DEIR(capacity=capacity, normalize=False), frozen=True), make_random_walks(60, 3)
    expected = np.empty(batch.size)
    for rows in list_episodes(batch):
        embeddings, hidden_states = replay_episode(bonus, batch, rows)
        for step, row in enumerate(rows):
            numerators = (embeddings[: step + 1] - embeddings[step + 1]).square().sum(1)
            denominators = (hidden_states[: step + 1] - hidden_states[step + 1]).norm(dim=1) + 1e-6
            expected[row] = (numerators / denominators)[-capacity:].min()
    np.testing.assert_allclose(bonus(batch), expected, rtol=1e-4)


def test_loss_is_the_cross_entropy_of_real_and_fake_next_observations():
    bonus, batch = build_for_chain(DEIR(queue_size=2)), make_random_walks(20, 3)
    bonus(batch)
    inputs = [torch.from_numpy(column) for column in bonus._select_inputs(batch)]
    networks, fakes, expected = bonus.networks, inputs[2], torch.empty(batch.size)
    is_fake = torch.from_numpy(get_cells(fakes.numpy()) != get_cells(batch.next_observations))
    assert 0 < is_fake.sum() < batch.size
    for rows in list_episodes(batch):
        _, hidden_states = replay_episode(bonus, batch, rows)
        actions = nn.functional.one_hot(torch.from_numpy(get_cells(batch.actions[rows])), 2)
        fake_states = networks.recurrent(networks.embedding(fakes[rows]), hidden_states[1:-1])
        real, fake = (
            networks.discriminator(torch.cat([hidden_states[1:-1], next_states, actions], 1))[:, 0].sigmoid()
            for next_states in (hidden_states[2:], fake_states)
        )
        expected[rows] = -(real.log() + (1 - fake).log() * is_fake[rows]) / 2
    torch.testing.assert_close(bonus._compute_losses(*inputs)["loss"], expected)


def test_queue_keeps_the_latest_observations_with_a_bonus_above_the_mean():
    bonus, batch = build_for_chain(DEIR(queue_size=7, update_every=90, normalize=False)), make_random_walks(30, 3)
    scores = bonus(batch)
    expected = batch.next_observations[scores >= scores.mean()][-7:]
    assert sorted(get_cells(bonus.state()["queue.rows"])) == sorted(get_cells(expected))


def test_discriminator_learns_the_dynamics():
    bonus = build_for_chain(DEIR(update_every=512, batch_size=64, learning_rate=0.003))
    bonus(make_random_walks(500, 16))
    assert bonus.diagnostics["accuracy"] > 0.9  # a constant guess has 0.5
