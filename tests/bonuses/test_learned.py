"""What `LearnedBonus` gives a user's loss and a user's encoder, and its whitening."""

import numpy as np
import pytest
import torch
from bonus_helpers import TransitionFeeder
from gymnasium import spaces
from sklearn.preprocessing import StandardScaler
from torch import nn

from exploregym.bonuses import ICM, RND, LearnedBonus, SimHash

PLANE = spaces.Box(-np.inf, np.inf, (2,), np.float32)
POINTS = np.array([[0, 1]] * 7 + [[5, 3]], np.float32)  # one for each actor


def run_steps(bonus, step_count=2):
    feeder = TransitionFeeder(bonus, PLANE, POINTS)
    return np.array([feeder.step(POINTS) for _ in range(step_count)])


class MeanDistance(LearnedBonus):
    def _make_networks(self):
        self.row_counts = []
        return {"features": self._make_encoder(3)}

    def _compute_scores(self, batch):
        return np.square(self._evaluate_network(self.networks["features"], batch.next_observations)).sum(1)

    def _select_inputs(self, batch):
        return (batch.next_observations,)

    def _compute_losses(self, rows):
        self.row_counts.append(len(rows))
        return {"loss": self.reduce(self.networks["features"](rows).square().sum(1))}

    def reduce(self, losses):
        return losses


class ScalarLoss(MeanDistance):
    def reduce(self, losses):
        return losses.mean()


class Deduplicated(MeanDistance, rowwise_losses=True):
    pass


class SubclassOfDeduplicated(Deduplicated):
    pass


@pytest.mark.parametrize(
    ("bonus_class", "row_count"), [(ScalarLoss, 8), (Deduplicated, 2), (SubclassOfDeduplicated, 8)]
)
def test_loss_gets_whole_minibatch_unless_it_opts_in(bonus_class, row_count):
    bonus, reference = bonus_class(update_every=8), MeanDistance(update_every=8)
    np.testing.assert_allclose(run_steps(bonus), run_steps(reference), rtol=1e-4)
    assert (bonus.row_counts, reference.row_counts) == ([row_count] * 2, [8, 8])
    assert bonus.diagnostics == pytest.approx(reference.diagnostics, rel=1e-4)


@pytest.mark.parametrize(("proportion", "row_counts"), [(0.25, [2, 2] * 3), (0.01, [1] * 3)])
def test_update_proportion_shrinks_minibatches(proportion, row_counts):
    run_steps(bonus := MeanDistance(update_every=16, batch_size=8, epochs=3, update_proportion=proportion))
    assert bonus.row_counts == row_counts


@pytest.mark.parametrize("proportion", [0, 1.5])
def test_invalid_update_proportion_raises(proportion):
    with pytest.raises(ValueError, match="update_proportion"):
        RND(update_proportion=proportion)


def test_batch_norm_sees_repeated_rows():
    run_steps(bonus := RND(encoder=nn.BatchNorm1d(2, momentum=1), update_every=8, update_proportion=1))
    np.testing.assert_allclose(bonus.networks.error.predictor.bodies[0].running_mean, POINTS.mean(0))


class AdditiveNoise(nn.Module):
    def forward(self, values):
        return values + torch.randn_like(values)


@pytest.mark.parametrize("layer", [nn.Dropout(), AdditiveNoise()])
def test_random_encoder_is_reproducible_and_keeps_global_state(layer):
    encoder, results = nn.Sequential(nn.Linear(2, 8), layer), []
    for seed in range(2):
        before = torch.manual_seed(seed).get_state()
        results.append(run_steps(ICM(encoder=encoder, update_every=8), 4))
        assert torch.equal(torch.get_rng_state(), before)
    np.testing.assert_array_equal(*results)


def test_rnd_target_redraws_every_weight_of_a_user_encoder():
    encoder = nn.Sequential(nn.Linear(2, 8))
    encoder.gains = nn.Parameter(torch.arange(20.0))
    TransitionFeeder(bonus := RND(encoder=encoder), PLANE, POINTS)
    target, predictor = (network.bodies[0] for network in (bonus.networks.error.target, bonus.networks.error.predictor))
    for name, weights in encoder.named_parameters():
        assert torch.equal(predictor.get_parameter(name), weights)
        assert not torch.equal(target.get_parameter(name), weights)


def test_simhash_sends_no_float64_to_the_device():
    class CheckedSimHash(SimHash):
        def _to_tensor(self, array):
            dtypes.add(array.dtype.name)
            return super()._to_tensor(array)

    dtypes = set()
    run_steps(CheckedSimHash())
    assert dtypes == {"uint8", "float32"}


def test_whitening_matches_scikit_learn():
    points = np.random.default_rng(0).normal((1000, 0, 0.1), (0.5, 0.001, 0), (12, 8, 3)).astype(np.float32)
    bonus = MeanDistance(encoder=nn.Identity(), whiten=True, update_every=16)
    feeder = TransitionFeeder(bonus, spaces.Box(-np.inf, np.inf, (3,)), points[0])
    for step in points:
        feeder.step(step)
    queries = np.vstack([points[0], [[0, 1, 0.2]]]).astype(np.float32)
    expected = StandardScaler().fit(points.reshape(-1, 3).astype(float)).transform(queries[:-1].astype(float))
    (actual,) = bonus.networks.whitening(torch.from_numpy(bonus.observations.pack(queries, len(queries))))
    np.testing.assert_allclose(actual, [*expected, [-5, 5, 5]], atol=1e-3)


@pytest.mark.parametrize(("encoder", "expected"), [("auto", True), ("thesis", False), (nn.Identity(), False)])
def test_default_whitens_only_for_the_automatic_encoder(encoder, expected):
    TransitionFeeder(bonus := RND(encoder=encoder), PLANE, POINTS)
    assert ("whitening" in bonus.networks) == expected
