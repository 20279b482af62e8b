import numpy as np
import pytest
from scipy import stats

from exploregym.experiments.reports import (
    aggregates,
    compute_improvement_probability,
    compute_iqm,
    compute_performance_profile,
    normalize_scores,
)

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan


def draw_scores(seed, shape):
    return np.random.default_rng(seed).integers(6, size=shape).astype(float)  # with many ties


def compute_u_fraction(scores, other_scores, axis=-1):
    statistic = stats.mannwhitneyu(scores, other_scores, axis=axis, method="asymptotic").statistic
    return statistic / (scores.shape[axis] * other_scores.shape[axis])


@pytest.mark.parametrize("shape", [(1,), (3,), (7,), (1, 5), (5, 2), (4, 4), (9, 3)])
def test_estimates_match_scipy(shape):
    scores, other_scores = draw_scores(0, shape), draw_scores(1, (6, *shape[1:]))
    assert compute_iqm(scores).value == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
    thresholds = np.arange(-1, 6, 0.5)
    expected_profile = stats.ecdf(scores.ravel()).sf.evaluate(thresholds)
    assert compute_performance_profile(scores, thresholds).value == pytest.approx(expected_profile)
    probability = compute_improvement_probability(scores, other_scores).value
    assert probability == pytest.approx(compute_u_fraction(scores, other_scores, axis=0).mean())
    assert compute_improvement_probability(other_scores, scores).value == pytest.approx(1 - probability)


def test_intervals_match_scipys_bootstrap_of_each_task():
    rng = np.random.default_rng(0)
    scores, other_scores = rng.normal(size=(2, 12, 3)) + np.array([0, 1, 5])

    def compute_expected(statistic, *matrices):
        tasks = [task for matrix in matrices for task in matrix.T]
        options = {"confidence_level": 0.8, "n_resamples": 4000, "method": "percentile", "rng": 1}
        result = stats.bootstrap(tasks, lambda *samples, axis: statistic(samples), **options)
        return pytest.approx(tuple(result.confidence_interval), abs=0.025)

    options = {"confidence_level": 0.8, "resample_count": 4000}
    expected = compute_expected(lambda tasks: stats.trim_mean(np.concatenate(tasks, -1), 0.25, -1), scores)
    assert compute_iqm(scores, **options)[1:] == expected
    expected = compute_expected(lambda tasks: (np.concatenate(tasks, -1) > 0.5).mean(-1), scores)
    assert compute_performance_profile(scores, 0.5, **options)[1:] == expected
    expected = compute_expected(
        lambda tasks: compute_u_fraction(np.array(tasks[:3]), np.array(tasks[3:])).mean(0), scores, other_scores
    )
    assert compute_improvement_probability(scores, other_scores, **options)[1:] == expected


def test_resampling_never_mixes_tasks():
    assert compute_iqm([[0, 10]] * 4) == pytest.approx((5, 5, 5))


def test_each_task_has_the_same_weight_whatever_its_run_count():
    scores = np.array([[0, 4], [2, 5], [NAN, 6], [NAN, 7], [NAN, 8], [NAN, 30]])
    repeated = np.array([[0, 4], [2, 5], [0, 6], [2, 7], [0, 8], [2, 30]])
    assert compute_iqm(scores).value == pytest.approx(stats.trim_mean(repeated, 0.25, axis=None))
    assert compute_performance_profile(scores, [1, 3, 7]).value == pytest.approx([3 / 4, 1 / 2, 1 / 6])
    assert compute_improvement_probability(scores, [[1, 0], [NAN, 0]]).value == 0.75


def test_identical_scores_tie_exactly():
    assert compute_improvement_probability(np.ones((7, 3)), np.ones((3, 3))) == (0.5, 0.5, 0.5)


def test_one_run_on_any_task_gives_no_interval():
    scores = [[1, 2], [3, NAN]]
    assert np.isnan(compute_iqm(scores)[1:]).all()
    assert np.isnan(compute_improvement_probability([[1, 2], [3, 4]], scores)[1:]).all()
    profile = compute_performance_profile(scores, [0, 2])
    np.testing.assert_array_equal(profile, [[1, 0.25], [NAN, NAN], [NAN, NAN]])


def test_batch_size_does_not_change_the_result(monkeypatch):
    scores = np.random.default_rng(0).normal(size=20)
    expected = compute_iqm(scores)
    monkeypatch.setattr(aggregates, "_MAX_BATCH_ENTRIES", 20 * 300)
    assert compute_iqm(scores) == pytest.approx(expected)
    assert compute_iqm(scores, seed=1).low != pytest.approx(expected.low)


def test_normalization_worked_values():
    scores = [[[-200, 3], [NAN, 3]], [[-100, NAN], [-125, 3]]]  # two methods
    np.testing.assert_array_equal(normalize_scores(scores), [[[0, 0.5], [NAN, 0.5]], [[1, NAN], [0.75, 0.5]]])
    assert normalize_scores([[5, 30]], worst=[10, 20], best=0).tolist() == [[0.5, -0.5]]
    assert normalize_scores([2, 4, 3]).tolist() == [0, 1, 0.5]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (compute_iqm, ([],), "at least one run"),
        (compute_iqm, ([[1, 2], [3]],), "rectangular"),
        (compute_iqm, ([1, np.inf],), "must be finite"),
        (compute_iqm, ([[1, NAN], [2, NAN]],), r"no run for the tasks \(columns\) \[1\]"),
        (compute_iqm, (np.ones((2, 2, 2)),), r"shape \[runs, tasks\]"),
        (compute_performance_profile, ([1], [NAN]), "thresholds"),
        (compute_improvement_probability, ([[1, 2]], [1, 2]), "2 tasks .* other_scores has 1"),
        (normalize_scores, ([[1, 2]], [0, 0, 0]), "one for each of the 2 tasks"),
    ],
)
def test_invalid_input_raises(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
