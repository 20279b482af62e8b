"""Each mode of `normalize` against a direct computation over the whole stream."""

import numpy as np
import pytest
from scipy.signal import lfilter

from exploregym.bonuses.components.normalizers import check_normalization, make_normalizer
from exploregym.data.transitions import Transitions

MODES = True, "returns", "minmax", "standardize"
BONUSES = np.random.default_rng(0).exponential(size=(30, 256)) * np.geomspace(100, 1, 30)[:, None]  # [step, env]


def normalize_steps(normalizer, bonuses, learn=True):
    actors = np.tile(np.arange(bonuses.shape[1]), len(bonuses))
    batch = Transitions(*[actors] * 8)._replace(first=actors >= 0, closes_step=actors == actors.max())
    return normalizer.normalize_bonuses(bonuses.ravel(), batch, learn).reshape(bonuses.shape)


def compute_expected(mode, step):
    history, bonuses = BONUSES[: step + 1], BONUSES[step]
    if mode == "returns":
        return bonuses / np.vstack([0 * bonuses, lfilter([1], [1, -0.99], history, axis=0)]).std()
    if mode == "minmax":  # a window is 8 steps
        recent = history[max(step // 8 - 1, 0) * 8 :]
        return (bonuses - recent.min()) / np.ptp(recent)
    if mode == "standardize":
        weights = np.broadcast_to(0.9 ** (np.arange(step, -1, -1) / 8)[:, None], history.shape)
        mean = np.average(history, weights=weights)
        return (bonuses - mean) / np.average((history - mean) ** 2, weights=weights) ** 0.5
    return bonuses / np.mean(history**2) ** 0.5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("boundaries", [[], [1, 8, 19], range(1, 30)])
def test_result_matches_formula_for_any_split_and_after_loading(mode, boundaries):
    normalizer, results = make_normalizer(mode), []
    for bonuses in np.split(BONUSES, boundaries):
        results.append(normalize_steps(normalizer, bonuses))
        state, normalizer = normalizer.state(), make_normalizer(mode)
        normalizer.set_state(state)
    np.testing.assert_allclose(np.vstack(results), [compute_expected(mode, step) for step in range(30)], atol=1e-9)


@pytest.mark.parametrize("mode", MODES)
def test_frozen_normalizer_keeps_its_statistics(mode):
    normalizer = make_normalizer(mode)
    expected = normalize_steps(normalizer, BONUSES)[-1:]
    normalize_steps(normalizer, 1000 * BONUSES, learn=False)
    np.testing.assert_allclose(normalize_steps(normalizer, BONUSES[-1:], learn=False), expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_rounding_noise_is_not_amplified(mode, value):
    results = normalize_steps(make_normalizer(mode), value * (1 + 1e-9 * BONUSES))
    assert np.abs(results).max() < 2.01
    assert np.ptp(results, axis=1).max() < 0.02


@pytest.mark.parametrize(("mode", "message"), [("min-max", "nearest: minmax"), (0.5, "true or false")])
def test_invalid_mode_raises(mode, message):
    with pytest.raises(ValueError, match=message):
        check_normalization(mode)
