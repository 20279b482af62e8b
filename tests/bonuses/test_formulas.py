"""Each bonus against its formula, with worked values or brute force."""

import numpy as np
import pytest
import torch
from bonus_helpers import TransitionFeeder
from gymnasium import spaces
from torch import nn

from exploregym import bonuses

CELLS, PLANE = spaces.Discrete(50), spaces.Box(-np.inf, np.inf, (2,), np.float32)
ORIGIN = np.zeros((1, 2), np.float32)


def make_plane_feeder(bonus):
    """Return a feeder whose bonus has the point itself as features, padded with zeros."""
    bonus.normalize = False
    feeder = TransitionFeeder(bonus, PLANE, ORIGIN)
    for layer in bonus.networks.features.head if "features" in bonus.networks else []:
        set_linear(layer, torch.eye(*layer.weight.shape))
    return feeder


def set_linear(layer, weight=0.0, bias=0.0):
    with torch.no_grad():
        layer.weight[:], layer.bias[:] = weight, torch.as_tensor(bias)


def set_error_to_first_coordinate_squared(distillation):
    set_linear(distillation.predictor.head[-1])
    set_linear(distillation.target.head[0])
    distillation.target.head[0].weight[0, 0] = 1


def visit_points(feeder, *points):
    return [feeder.step(np.array([point], np.float32))[0] for point in points]


def test_count_includes_all_visits_of_the_vector_step():
    feeder = TransitionFeeder(bonuses.StateCount(), CELLS, [0, 0, 0])
    assert feeder.step([1, 1, 2]) == pytest.approx([2**-0.5, 2**-0.5, 1])
    assert feeder.step([1, 2, 0]) == pytest.approx([3**-0.5, 2**-0.5, 1])


def test_episodic_count_is_cleared_per_actor():
    feeder = TransitionFeeder(bonuses.StateCount(episodic=True), CELLS, [0, 0])
    assert feeder.step([1, 0]) == pytest.approx([1, 2**-0.5])
    assert feeder.step([1, 1], resets={0: 7}) == pytest.approx([2**-0.5, 1])
    assert feeder.step([1, 1]) == pytest.approx([1, 2**-0.5])
    assert feeder.step([7, 7]) == pytest.approx([2**-0.5, 1])


def test_frozen_count_adds_one_visit_without_storing_it():
    feeder = TransitionFeeder(bonuses.StateCount(), CELLS, [0])
    feeder.step([1])
    feeder.bonus.frozen = True
    assert [feeder.step([cell])[0] for cell in (1, 1, 2, 2)] == pytest.approx([2**-0.5, 2**-0.5, 1, 1])


def test_count_key_treats_negative_zero_as_zero():
    feeder = TransitionFeeder(bonuses.StateCount(key=np.round), PLANE, ORIGIN)
    assert visit_points(feeder, (0.2, 0), (-0.2, 0), (0.9, 0)) == pytest.approx([1, 2**-0.5, 1])


def test_simhash_counts_the_signs_of_centred_projections():
    points = np.random.default_rng(0).normal(5, 1, (2100, 1, 2)).astype(np.float32)
    feeder = TransitionFeeder(bonuses.SimHash(bits=6, encoder=nn.Identity()), PLANE, ORIGIN)
    actual = [feeder.step(point)[0] for point in points]
    projection = feeder.bonus.networks.hashing.head[0].weight.detach().numpy()
    codes = [tuple(code) for code in (points[:, 0] - points[:2048, 0].mean(0)) @ projection.T > 0]
    assert actual[2048:] == pytest.approx([codes[: t + 1].count(codes[t]) ** -0.5 for t in range(2048, 2100)])


@pytest.mark.parametrize(("squared", "expected"), [(True, 25), (False, 5)])
def test_icm(squared, expected):
    feeder = make_plane_feeder(bonuses.ICM(squared, encoder=nn.Identity()))
    set_linear(feeder.bonus.networks.forward_model.layers[-1], bias=[1.0, 1.0])
    assert visit_points(feeder, (4, 5)) == pytest.approx([expected])


def test_diayn_scores_the_acting_skill():
    space = spaces.Dict(observation=PLANE, skill=spaces.Discrete(2))
    start = {"observation": np.zeros((2, 2)), "skill": np.array([0, 1])}
    feeder = TransitionFeeder(bonuses.DIAYN(2), space, start)
    set_linear(feeder.bonus.networks.discriminator.head[-1], bias=np.log([0.75, 0.25]))
    assert feeder.step(start | {"skill": np.array([1, 0])}) == pytest.approx(np.log([1.5, 0.5]))


def test_rnd():
    feeder = make_plane_feeder(bonuses.RND(encoder=nn.Identity()))
    set_error_to_first_coordinate_squared(feeder.bonus.networks.error)
    assert visit_points(feeder, (3, 9), (-2, 0)) == pytest.approx([9, 4])


def test_noveld():
    feeder = make_plane_feeder(bonuses.NovelD(encoder=nn.Identity()))
    set_error_to_first_coordinate_squared(feeder.bonus.networks.error)
    assert visit_points(feeder, (4, 0), (6, 0), (1, 0), (6, 0)) == pytest.approx([4, 6 - 2, 0, 0])


def test_ride():
    feeder = make_plane_feeder(bonuses.RIDE(encoder=nn.Identity()))
    assert visit_points(feeder, (3, 4), (0, 0), (0, 0)) == pytest.approx([5, 5 / 2**0.5, 0])


def test_ride_with_first_visit():
    feeder = make_plane_feeder(bonuses.RIDE(encoder=nn.Identity(), first_visit=True))
    assert visit_points(feeder, (3, 4), (0, 0), (0, 7)) == pytest.approx([5, 0, 7])


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("name", ["noveld", "ride"])
def test_episodic_count_merges_nearby_floats_and_keeps_other_leaves_exact(name, scale):
    def make_observation(point, cell=0):
        return {"point": scale * np.array([point], np.float32), "cell": np.array([cell])}

    options = {"alpha": 1e-6} if name == "noveld" else {"first_visit": True}
    bonus = bonuses.make_bonus({"name": name, "update_every": 20} | options)
    feeder = TransitionFeeder(bonus, spaces.Dict(point=PLANE, cell=CELLS), make_observation((0, 0)))
    for point in np.random.default_rng(0).normal(size=(20, 2)):
        feeder.step(make_observation(point))
    visits = [((1, 1), 1), ((-1, 1), 1), ((1.001, 1), 1), ((1.001, 1), 2), ((1, 0), 1)]
    assert [feeder.step(make_observation(*visit))[0] > 0 for visit in visits] == [True, True, False, True, True]


def test_e3b_without_square():
    feeder = make_plane_feeder(bonuses.E3B(ridge=0.25, squared=False, encoder=nn.Identity()))
    assert visit_points(feeder, (3, 0)) == pytest.approx([6])


def test_e3b():
    feeder = make_plane_feeder(bonuses.E3B(ridge=0.5, encoder=nn.Identity()))
    assert visit_points(feeder, (1, 0), (1, 0), (0, 2)) == pytest.approx([1 / 0.5, 1 / 1.5, 4 / 0.5])
    points = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32)
    earlier = np.vstack([[(1, 0), (1, 0), (0, 2)], points[:-1]])
    expected = points[-1] @ np.linalg.solve(0.5 * np.eye(2) + earlier.T @ earlier, points[-1])
    assert visit_points(feeder, *points)[-1] == pytest.approx(expected)


def test_re3():
    feeder = make_plane_feeder(bonuses.RE3(neighbours=2, capacity=3, update_every=1, encoder=nn.Identity()))
    actual = visit_points(feeder, (0, 0), (0, 0), (3, 4), (3, 4), (0, 0), (0, 0))
    assert actual == pytest.approx(np.log1p([0, 0, 5, 2.5, 2.5, 2.5]), abs=1e-6)


def test_disagreement():
    feeder = make_plane_feeder(bonuses.Disagreement(members=2, encoder=nn.Identity()))
    for member, prediction in zip(feeder.bonus.networks.ensemble, (1.0, 5.0), strict=True):
        set_linear(member.layers[-1], bias=prediction)
    assert visit_points(feeder, (7, 7)) == pytest.approx([4])


def compute_pseudo_count_bonus(*relative_distances):
    return 1 / (sum(1e-4 / (max(d - 0.008, 0) + 1e-4) for d in relative_distances) ** 0.5 + 0.001)


def test_pseudo_counts():
    feeder = make_plane_feeder(bonuses.PseudoCounts(neighbours=2, capacity=3, encoder=nn.Identity()))
    # The squared distances to the neighbours are (4), (0, 4), (1, 1), and, with the origin evicted, (1, 4).
    expected = [
        compute_pseudo_count_bonus(4 / 4),
        compute_pseudo_count_bonus(0, 4 / 3),
        compute_pseudo_count_bonus(3 / 7, 3 / 7),
        compute_pseudo_count_bonus(8 / 19, 32 / 19),
    ]
    assert visit_points(feeder, (2, 0), (2, 0), (1, 0), (0, 0)) == pytest.approx(expected)


def test_ngu():
    points = (1, 0), (3, 0), (0, 1)
    episodic = visit_points(make_plane_feeder(bonuses.PseudoCounts(encoder=nn.Identity())), *points)
    feeder = make_plane_feeder(bonuses.NGU(encoder=nn.Identity()))
    set_error_to_first_coordinate_squared(feeder.bonus.networks.error)
    # The errors are 1, 9 and 0: the second is one standard deviation above the mean, and the third below it.
    assert visit_points(feeder, *points) == pytest.approx(np.multiply(episodic, [1, 2, 1]))


def test_sums_products_and_normalisation():
    gate = {"name": "count", "episodic": True, "first_visit": True}
    cases = [
        (bonuses.WeightedSum(["count", gate], [2, 3]), [5, 2 * 2**-0.5, 2]),
        (bonuses.Product(["count", gate]), [1, 0, 0]),
        (bonuses.StateCount(normalize=True), [1, (0.5 / 0.75) ** 0.5, (3 / 2.5) ** 0.5]),
        (bonuses.NoBonus(normalize=True), [0, 0, 0]),
    ]
    for bonus, expected in cases:
        feeder = TransitionFeeder(bonus, CELLS, [0])
        assert [feeder.step([cell])[0] for cell in (1, 1, 0)] == pytest.approx(expected)


def test_subclass_may_have_unresolved_annotations():
    class CustomCount(bonuses.StateCount):
        def __init__(self, size: OnlyForTypeCheckers = 3, **options):  # noqa: F821
            super().__init__(**options)
            self.size = size

    assert CustomCount(size=5).get_options()["size"] == 5
