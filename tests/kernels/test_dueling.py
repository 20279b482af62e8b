import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.gaussian_process.kernels import RBF, Matern

from exploregym.kernels.dueling import DuelingFit, compute_dueling_kernel
from exploregym.kernels.dueling_bounds import compute_kappa, compute_pair_width
from exploregym.kernels.dueling_data import ComparisonCounts, standardize_features

KERNELS = [RBF(0.3), Matern(0.2, nu=1.5)]


def make_problem(kernel, n_answers, n=12):
    rng = np.random.default_rng(n_answers)
    x = rng.random((n, 2))
    x[1] = x[0]  # makes the Gram matrix singular
    gram = kernel(x)
    pairs, outcomes = rng.integers(n, size=(n_answers, 2)), rng.choice([0, 0.3, 0.5, 1], n_answers)
    return gram, lambda a, b: gram[np.ix_(a, b)], pairs, outcomes


@pytest.mark.parametrize("kernel", KERNELS)
def test_dueling_kernel_is_covariance_of_differences(kernel):
    gram, item_kernel, pairs, _ = make_problem(kernel, 20)
    differences = np.eye(12)[pairs[:, 0]] - np.eye(12)[pairs[:, 1]]
    np.testing.assert_allclose(
        compute_dueling_kernel(item_kernel, pairs, pairs), differences @ gram @ differences.T, atol=1e-12
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_answers", [4, 150])  # fewer pairs than items, and more
@pytest.mark.parametrize("ridge", [0.05, 2.0])
def test_fit_matches_scipy_minimize(kernel, n_answers, ridge):
    gram, item_kernel, pairs, y = make_problem(kernel, n_answers)
    values, vectors = np.linalg.eigh(gram)
    root = vectors * np.sqrt(values.clip(0))  # f = root w has RKHS norm |w|

    def loss(w):
        h = (root @ w)[pairs] @ [1, -1]
        return y @ np.logaddexp(0, -h) + (1 - y) @ np.logaddexp(0, h) + ridge / 2 * w @ w

    expected = root @ minimize(loss, np.zeros(12), jac="3-point", tol=1e-10).x
    fit = DuelingFit(item_kernel, ComparisonCounts.from_answers(*pairs.T, y), ridge)
    np.testing.assert_allclose(fit.predict_utilities(np.arange(12)), expected, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_answers", [0, 4, 150])
def test_uncertainty_from_counts_matches_equation_6_8(kernel, n_answers):
    _, item_kernel, pairs, y = make_problem(kernel, n_answers)
    items, opponents = np.arange(12), np.array([7, 0, 3])
    queries = np.array([(i, j) for i in items for j in opponents])
    cross = compute_dueling_kernel(item_kernel, pairs, queries)
    system = compute_dueling_kernel(item_kernel, pairs, pairs) + 0.05 * 6 * np.eye(n_answers)
    expected = np.diag(compute_dueling_kernel(item_kernel, queries, queries) - cross.T @ np.linalg.solve(system, cross))
    sigma = DuelingFit(item_kernel, ComparisonCounts.from_answers(*pairs.T, y), 0.05).compute_uncertainty(
        items, opponents, kappa=6
    )
    np.testing.assert_allclose(sigma.ravel() ** 2, expected, atol=1e-10)


@pytest.mark.parametrize("ridge", [1e-6, 0.05])
def test_fit_converges_on_separable_answers(ridge):
    comparisons = ComparisonCounts.from_answers([1] * 1000, [0] * 1000, [1] * 1000)
    assert len(comparisons) == 1
    h = np.diff(DuelingFit(lambda a, b: 1.0 * (a[:, None] == b), comparisons, ridge).predict_utilities(np.arange(2)))[0]
    assert 1000 * expit(-h) == pytest.approx(ridge * h / 2, rel=1e-4)  # the loss is stationary


@pytest.mark.parametrize("delta", [0.05, 0.5])
def test_theorem_5_interval_covers_at_stated_rate(delta):
    rng, items = np.random.default_rng(0), np.arange(10)
    gram = RBF(0.4)(np.linspace(0, 1, 10)[:, None])
    weights = rng.normal(size=10)
    f = gram @ weights / np.sqrt(weights @ gram @ weights)  # RKHS norm 1
    kappa, truth = compute_kappa(np.ptp(f)), expit(f[:, None] - f)
    i, j = rng.integers(10, size=(2, 1000))
    covered = []
    for _ in range(200):
        fit = DuelingFit(
            lambda a, b: gram[np.ix_(a, b)],
            ComparisonCounts.from_answers(i, j, rng.random(1000) < truth[i, j]),
            ridge=0.5,
        )
        estimate = fit.predict_utilities(items)
        width = compute_pair_width(1.0, kappa, 0.5, delta) * fit.compute_uncertainty(items, items, kappa)
        covered.append(np.abs(expit(estimate[:, None] - estimate) - truth) <= width)
    assert width.max() < 0.2  # the interval is not vacuous
    assert np.mean(covered, axis=0).min() >= 1 - delta


def test_theorem_5_width_matches_worked_value():
    assert compute_pair_width(2.0, kappa=8.0, ridge=1.0, delta=2 / np.e) == pytest.approx((2 + 4 / 2) / 4)


def test_standardised_features_ignore_units_constants_and_outliers():
    x = np.random.default_rng(0).random((50, 2))
    changed = np.column_stack([x * [1e-9, 1e150] + [0, 3e150], np.full(50, 0.1)])
    np.testing.assert_allclose(standardize_features(changed), standardize_features(x), atol=1e-9)
    x[0, 0] = 1e9
    assert standardize_features(x)[1:, 0].std() > 0.4
