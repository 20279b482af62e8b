import pickle

import gymnasium as gym
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern, WhiteKernel

from exploregym.envs.kernel_mdp import draw_mdp
from exploregym.kernels.grid import make_unit_grid

SMALL = {"n_states": 7, "n_actions": 5, "horizon": 3}


@pytest.mark.parametrize(("name", "kernel"), [("se", RBF(0.1)), ("matern15", Matern(0.1, nu=1.5))])
def test_draw_matches_appendix_b41(name, kernel):
    def draw_reference(dimensions, stream):
        knots = make_unit_grid([10] * dimensions)
        lower = np.linalg.cholesky(kernel(knots) + 1e-8 * np.eye(len(knots)))
        values = lower @ np.random.default_rng([5, stream]).standard_normal(len(knots))
        regressor = GaussianProcessRegressor(kernel, alpha=0.5, optimizer=None).fit(knots, values)
        return regressor.predict(make_unit_grid([19] * dimensions)).reshape([19] * dimensions)

    mdp = draw_mdp(5, kernel=name, ridge=0.5, n_states=19, n_actions=19)
    r, p = draw_reference(2, stream=1), draw_reference(3, stream=2)
    p -= p.min(axis=2, keepdims=True)
    np.testing.assert_allclose(mdp.rewards, (r - r.min()) / np.ptp(r), atol=1e-8)
    np.testing.assert_allclose(mdp.transitions, p / p.sum(axis=2, keepdims=True), atol=1e-8)


@pytest.mark.parametrize(
    ("kwargs", "shape"),
    [
        ({"kernel": RBF([0.3, 0.1])}, (7, 5, 7)),
        ({"kernel": 2 * Matern([0.3, 0.2, 0.1]) + WhiteKernel(0.1), "n_states": (2, 3)}, (6, 5, 6)),
        ({"kernel": DotProduct() ** 2, "n_actions": [2, 2]}, (7, 4, 7)),
        ({"kernel": ConstantKernel()}, (7, 5, 7)),
        ({"kernel": "Matern25", "stationary": False}, (3, 7, 5, 7)),
        ({"steering": 8, "stationary": False, "n_states": (3, 2)}, (3, 6, 5, 6)),
        ({"n_states": 1, "n_actions": 1, "horizon": 1}, (1, 1, 1)),
    ],
    ids=str,
)
def test_any_kernel_and_grid_give_valid_mdp(kwargs, shape):
    mdp = draw_mdp(**SMALL | kwargs)
    assert (mdp.transitions.shape, mdp.rewards.shape) == (shape, shape[:-1])
    assert 0 <= mdp.rewards.min() <= mdp.rewards.max() <= 1
    np.testing.assert_allclose(mdp.transitions.sum(axis=-1), 1)
    if len(shape) == 4:
        assert not np.allclose(mdp.transitions[0], mdp.transitions[1])
        assert not np.allclose(mdp.rewards[0], mdp.rewards[1])


def test_equal_arguments_share_immutable_instance():
    mdp = draw_mdp(1, kernel=RBF(0.2), **SMALL)
    assert draw_mdp(1, kernel=RBF(0.2), **SMALL) is mdp
    assert draw_mdp(1, kernel=RBF(0.2001), **SMALL) is not mdp  # the two kernels have the same repr
    assert not np.allclose(draw_mdp(2, kernel=RBF(0.2), **SMALL).transitions, mdp.transitions)
    with pytest.raises(ValueError, match="read-only"):
        mdp.rewards[0, 0] = 1
    with pytest.raises(AttributeError, match="with_rewards"):
        mdp.rewards = np.zeros((7, 5))


def test_new_rewards_share_transitions():
    mdp = draw_mdp(0, **SMALL)
    other = pickle.loads(pickle.dumps(mdp)).draw_rewards(0)
    assert not np.allclose(other, mdp.rewards)
    assert not np.allclose(other, mdp.draw_rewards(1))
    redrawn = gym.make("KernelMDP-v0", reward_seed=0, **SMALL).unwrapped.mdp
    assert redrawn.transitions is mdp.transitions
    np.testing.assert_array_equal(redrawn.rewards, other)


def test_myopic_policy_has_large_gap_on_steered_instances():
    mdps = (gym.make("KernelMDP-Steered-v0", instance_seed=seed).unwrapped.mdp for seed in range(500, 508))
    assert np.mean([mdp.gap(mdp.myopic_actions()) for mdp in mdps]) > 1


def test_numeric_strings_from_yaml_are_parsed():
    mdp = draw_mdp(length_scale="2e-1", ridge="1e-3", steering="2e0", **SMALL)
    expected = draw_mdp(length_scale=0.2, ridge=0.001, steering=2, **SMALL)
    np.testing.assert_array_equal(mdp.transitions, expected.transitions)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_states", ()),
        ("n_states", (3, 0)),
        ("n_states", (3, True)),
        ("n_actions", 2.5),
        ("instance_seed", -1),
        ("stationary", "false"),
        ("steering", -1),
        ("ridge", "small"),
        ("length_scale", np.inf),
        ("n_knots", 0),
    ],
)
def test_invalid_argument_is_named_in_error(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        draw_mdp(**SMALL | {name: value})
