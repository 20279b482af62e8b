import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic, WhiteKernel

from exploregym.kernels.grid import GridColumns, make_column_function, make_unit_grid
from exploregym.kernels.grid_ridge import GridPosterior
from exploregym.kernels.ridge import RidgePosterior

STATIONARY_KERNELS = [
    RBF(0.1),
    Matern(0.1, nu=1.5),
    Matern([0.3, 0.1], nu=2.5),
    3 * RationalQuadratic(0.2) + WhiteKernel(0.1),
]
KERNELS = [*STATIONARY_KERNELS, DotProduct() ** 2]


def assert_matches_sklearn(posterior, kernel, points, observed, rng):
    y = rng.normal(size=(len(observed), 5))
    reference = GaussianProcessRegressor(kernel, alpha=posterior.ridge, optimizer=None).fit(points[observed], y)
    mean, std = reference.predict(points, return_std=True)
    np.testing.assert_allclose(posterior.mean(y), mean, atol=1e-6, rtol=0)
    np.testing.assert_allclose(posterior.mean(y[:, 0]), mean[:, 0], atol=1e-6, rtol=0)
    np.testing.assert_allclose(posterior.std, std[:, 0], atol=1e-6, rtol=0)
    gain = np.linalg.slogdet(np.eye(len(y)) + kernel(points[observed]) / posterior.ridge)[1] / 2
    assert posterior.information_gain == pytest.approx(gain)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("ridge", [1e-4, 0.01, 0.5])
@pytest.mark.parametrize("on_grid", [False, True])
def test_posterior_matches_sklearn(kernel, ridge, on_grid):
    rng = np.random.default_rng(0)
    points = make_unit_grid([12, 15]) if on_grid else rng.random((180, 2))
    observed = rng.integers(180, size=120)  # with repeats
    posterior = RidgePosterior.from_kernel(kernel, points, ridge)
    posterior.add_each(observed[:30])
    for index in observed[30:90]:
        posterior.add(index)
    posterior.add_each(observed[90:])
    assert_matches_sklearn(posterior, kernel, points, observed, rng)


@pytest.mark.parametrize(
    ("kernel", "shape", "ridge"),
    [(kernel, (9, 61), 0.01) for kernel in STATIONARY_KERNELS]
    + [(RBF(0.3), (4, 3, 23), 1e-4), (RBF(0.1), (112,), 0.5), (RBF(0.1), (1, 56), 0.5)],
    ids=str,
)
def test_grid_posterior_matches_sklearn(kernel, shape, ridge):
    rng = np.random.default_rng(1)
    points = make_unit_grid(shape)
    observed = [0, len(points) - 1, *rng.integers(len(points), size=340)]  # the corners, and more than two blocks
    posterior = GridPosterior(make_column_function(kernel, points), kernel.diag(points), ridge)
    posterior.add_each(observed)
    assert_matches_sklearn(posterior, kernel, points, observed, rng)
    explained = (posterior.factor**2).sum(axis=0)
    np.testing.assert_allclose(kernel.diag(points) - explained, posterior.variance, atol=1e-8)


def test_weighted_sum_observation_matches_formula():
    points = make_unit_grid([6])
    gram = RBF(0.3)(points)
    posterior = RidgePosterior.from_kernel(RBF(0.3), points, 0.1)
    posterior.add([1, 4], [1, -1])
    cross = gram[1] - gram[4]
    np.testing.assert_allclose(posterior.mean([2.0]), 2 * cross / (cross[1] - cross[4] + 0.1))


def test_empty_posterior_equals_prior():
    posterior = RidgePosterior.from_kernel(2 * RBF(), make_unit_grid([3]), 0.1)
    assert posterior.mean([]).tolist() == [0, 0, 0]
    assert posterior.variance.tolist() == [2, 2, 2]


def test_invalid_input_raises_and_preserves_posterior():
    posterior = RidgePosterior.from_kernel(RBF(), make_unit_grid([3]), 0.1)
    for index in (-1, 3, 0.5):
        with pytest.raises(IndexError, match="0 to 2"):
            posterior.add(index)
    posterior.add(0)
    with pytest.raises(ValueError, match="finite"):
        posterior.mean([np.nan])
    with pytest.raises(ValueError, match="each of the 1 observations"):
        posterior.mean([1.0, 2.0])
    with pytest.raises(ValueError, match="memory limit"):
        RidgePosterior.from_kernel(RBF(), make_unit_grid([1000]), 0.1, capacity=10**9)


def test_grid_posterior_returns_same_factor_rows():
    points, kernel = make_unit_grid([4, 30]), RBF(0.2)
    reference = RidgePosterior.from_kernel(kernel, points, 0.1)
    grid = GridPosterior(make_column_function(kernel, points), kernel.diag(points), 0.1)
    prior_variance = grid.variance
    for index in (7, 119, 7):
        np.testing.assert_allclose(grid.add(index), reference.add(index), atol=1e-12)
    assert prior_variance.tolist() == [1] * 120
    with pytest.raises(IndexError, match="0 to 119"):
        grid.add_point(-1)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_grid_posterior_accepts_any_table_dtype_and_array_order(dtype):
    columns = GridColumns(np.asfortranarray(np.outer([2, 1, 0], [4, 2, 1, 0, 0]), dtype=dtype))
    posterior, reference = (cls(columns, np.full(15, 8), 0.5) for cls in (GridPosterior, RidgePosterior))
    for observed in [3], [14, 0, 3]:
        posterior.add_each(observed)
        reference.add_each(observed)
        weights = np.asfortranarray(np.random.default_rng(0).integers(9, size=(4, len(reference))), dtype=dtype)
        out = np.empty((4, 15), order="F")
        np.testing.assert_allclose(posterior.multiply_factor(weights, out), weights @ reference.factor, atol=1e-12)
        np.testing.assert_allclose(posterior.variance, reference.variance, atol=1e-12)


def test_grid_posterior_rejects_arrays_that_do_not_match_grid():
    columns = GridColumns(np.eye(1, 4)[0])
    with pytest.raises(ValueError, match=r"prior_variance must have shape \(4,\)"):
        GridPosterior(columns, np.ones(3), 0.1)
    for out in np.empty((1, 3)), np.empty((1, 4), dtype=int):
        with pytest.raises(ValueError, match="out must be float64 of shape"):
            GridPosterior(columns, np.ones(4), 0.1).multiply_factor(np.empty((1, 0)), out)
