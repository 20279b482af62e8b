"""`Novelty` against counts by brute force, and the properties of its tile codes."""

from collections import Counter

import numpy as np
import pytest
from bonus_helpers import TransitionFeeder
from gymnasium import spaces

from exploregym.baselines.ppo import configure
from exploregym.bonuses import Novelty
from exploregym.bonuses.components.tile_coding import TileCoder
from exploregym.data import resolve_space_spec


@pytest.mark.parametrize("space", [spaces.Discrete(500), spaces.Box(0, 1, (500,), np.float32)])
def test_discrete_and_one_hot_observations_are_counted_exactly(space):
    states, observations = (
        [0, *np.random.default_rng(0).integers(1, 500, size=2000)],
        np.eye(500) if space.shape else range(500),
    )
    feeder, visits, previous = TransitionFeeder(Novelty(optimism=3), space, [observations[0]]), Counter(), 0
    for step, state in enumerate(states):
        visits[state] += 1
        novelty, is_last = 1 / visits[state], step % 7 == 6
        actual = feeder.step([observations[state]], resets={0: observations[0]} if is_last else None)
        assert actual == pytest.approx(novelty + 3 * (novelty - previous))
        previous = 0 if is_last else novelty


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-4, 0), (1e4, 0), (1, 1e3)])
def test_rare_regions_score_higher_in_any_units(scale, shift):
    rng, space = np.random.default_rng(0), spaces.Box(-np.inf, np.inf, (3,), np.float64)
    feeder = TransitionFeeder(Novelty(optimism=0), space, np.zeros((100, 3)))
    for _ in range(50):
        feeder.step(shift + scale * rng.normal(size=(100, 3)))
    feeder.bonus.frozen = True
    central, outer = (feeder.step(shift + scale * (mean + 0.1 * rng.normal(size=(100, 3)))).mean() for mean in (0, 3))
    assert outer > 10 * central


def test_nearby_points_share_most_keys_and_distant_ones_none():
    codec = resolve_space_spec(spaces.Box(0, 1, (4,), np.float64))
    points = np.array([0, 1, 0.5, 0.502, 0.8])[:, None].repeat(4, 1)
    _, _, keys, nearby_keys, distant_keys = TileCoder(codec, 16, 24, 0).compute_keys(codec.pack(points, 5), True)
    assert (keys == nearby_keys).mean() > 0.7
    assert not (keys == distant_keys).any()


def test_familiar_image_stays_familiar_among_more_keys_than_slots():
    rng, space = np.random.default_rng(0), spaces.Box(0, 255, (8, 8, 1), np.uint8)
    feeder = TransitionFeeder(Novelty(optimism=0), space, np.zeros((2000, 8, 8, 1)))
    for _ in range(200):  # over 4 million distinct keys
        images = rng.integers(256, size=(2000, 8, 8, 1), dtype=np.uint8)
        images[:10] = rng.integers(32, size=(10, 8, 8, 1))  # one image, up to noise below a level of intensity
        bonuses = feeder.step(images)
    assert bonuses[:10].max() < 1e-3
    assert bonuses[10:].min() > 0.2


def test_train_selects_it_with_the_automatic_weight_and_keeps_the_units_of_an_explicit_beta():
    config = configure("CartPole-v1")
    assert (config.bonus, config.reward.beta, config.normalize) == ("novelty", None, {"norm_obs": False})
    assert not configure("CartPole-v1", settings={"beta": 0.1}).normalize
