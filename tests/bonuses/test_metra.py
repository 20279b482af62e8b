"""METRA's reward and its constrained objective, against worked values and autograd."""

import numpy as np
import pytest
import torch
from bonus_helpers import RandomEnv, TransitionFeeder
from gymnasium import spaces

from exploregym.baselines.ppo import configure, evaluate, train
from exploregym.bonuses import METRA
from exploregym.wrappers import Skills

CELL_COUNT = 10


def make_feeder(bonus, cells, skills):
    env = Skills(RandomEnv(spaces.Discrete(CELL_COUNT), spaces.Discrete(2)), bonus.skills)
    return TransitionFeeder(bonus, env, {"observation": np.array(cells), "skill": np.array(skills)})


def pack_cells(bonus, cells):
    return torch.from_numpy(bonus.observations.pack({"observation": np.array(cells)}, len(cells)))


def test_reward_is_the_step_along_the_zero_centred_skill():
    bonus = METRA(3, normalize=False)
    feeder = make_feeder(bonus, [0, 0, 0], [0, 1, 2])
    start, end = bonus.networks.embedding(pack_cells(bonus, [0, 4])).detach().numpy()
    skill_vectors = np.array([[1, -0.5, -0.5], [-0.5, 1, -0.5], [-0.5, -0.5, 1]])
    actual = feeder.step({"observation": np.full(3, 4), "skill": np.arange(3)})
    np.testing.assert_allclose(actual, skill_vectors @ (end - start), atol=1e-6)


def test_gradients_are_those_of_the_primal_and_dual_objectives():
    bonus, skills = METRA(3, initial_multiplier=30), torch.tensor([0, 1, 2, 1, 0, 2])
    make_feeder(bonus, [0], [0])
    embedding, log_multiplier = bonus.networks.embedding, bonus.networks.constraint["log_multiplier"]
    rows, next_rows = pack_cells(bonus, range(6)), pack_cells(bonus, range(1, 7))
    with torch.no_grad():  # half of the steps then violate the constraint
        embedding.head[-1].weight /= (embedding(next_rows) - embedding(rows)).square().mean(1).quantile(0.5).sqrt()
    steps = embedding(next_rows) - embedding(rows)
    slack = torch.minimum(torch.tensor(1e-3), 1 - steps.square().mean(1))
    assert (slack < 0).sum() == 3
    objective = ((steps * (1.5 * torch.eye(3)[skills] - 0.5)).sum(1) + 30 * slack).mean()
    loss = bonus._compute_losses(rows, next_rows, skills)["loss"].mean()
    torch.testing.assert_close(loss, -objective, atol=1e-4, rtol=1e-4)
    *actual, multiplier_gradient = torch.autograd.grad(loss, [*embedding.parameters(), log_multiplier])
    expected = torch.autograd.grad(-objective, list(embedding.parameters()))
    torch.testing.assert_close(actual, list(expected), atol=1e-3, rtol=1e-3)
    assert multiplier_gradient.item() == pytest.approx(slack.mean().item(), abs=1e-5)


def test_each_step_of_two_opposite_skills_reaches_the_constrained_optimum():
    bonus, skills = METRA(2, update_every=64, epochs=1, learning_rate=2e-3, normalize=False), np.arange(16) % 2
    for _ in range(150):
        feeder = make_feeder(bonus, [4] * 16, skills)
        rewards = [feeder.step({"observation": 4 + step * (2 * skills - 1), "skill": skills}) for step in range(1, 5)]
    assert np.mean(rewards) == pytest.approx(2, abs=0.3)  # phi moves by (1, -1), which is also z


def test_samples_are_whole_transitions_of_the_latest_updates():
    bonus = METRA(3, replay_size=6, update_every=3)
    feeder, samples = make_feeder(bonus, [0, 1, 2], [0, 1, 2]), []
    bonus._learn = lambda batch: samples.append(bonus._select_inputs(batch))
    for step in range(1, 8):
        feeder.step({"observation": np.arange(3) + step, "skill": np.arange(3)})
    ages = set()
    for step, (rows, next_rows, skills) in enumerate(samples):
        cells, next_cells = (bonus.observations.values(column, 0).ravel() for column in (rows, next_rows))
        np.testing.assert_array_equal(next_cells, cells + 1)
        ages.update(step - (cells - skills))
    assert ages == {0, 1}


def test_one_skill_raises():
    with pytest.raises(ValueError, match="skills must be an integer of at least 2"):
        METRA(1)


def test_run_trains_and_evaluates_one_skill(tmp_path):
    settings = {"n_envs": 2, "n_steps": 16, "batch_size": 16, "bonus.skills": 3, "bonus.update_every": 32}
    config = configure("CartPole-v1", "metra", frames=128, settings=settings)
    assert config.reward.pretrain > 0
    assert train(config, tmp_path).observation_space["skill"].n == 3
    assert len(evaluate(tmp_path, 2, skill=2).returns) == 2
