import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from exploregym.kernels.grid import make_unit_grid
from exploregym.kernels.rkhs import draw_gaussian, interpolate_knots


def test_gaussian_samples_have_kernel_covariance():
    gram = RBF(0.5)(make_unit_grid([4]))
    np.testing.assert_allclose(np.cov(draw_gaussian(gram, np.random.default_rng(0), 40_000).T), gram, atol=0.03)


def test_interpolate_knots_matches_sklearn():
    rng = np.random.default_rng(0)
    knots, values, points = rng.random((600, 2)), rng.normal(size=600), rng.random((2000, 2))  # two blocks
    expected = GaussianProcessRegressor(RBF(0.2), alpha=0.5, optimizer=None).fit(knots, values).predict(points)
    np.testing.assert_allclose(interpolate_knots(RBF(0.2), knots, values, points, ridge=0.5), expected, atol=1e-9)
