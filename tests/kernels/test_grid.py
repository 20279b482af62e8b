import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic, WhiteKernel

from exploregym.kernels.grid import evaluate_expansion_on_grid, make_column_function, make_unit_grid
from exploregym.kernels.rkhs import make_cartesian_product

KERNELS = [RBF(0.1), Matern([0.3, 0.1], nu=2.5), 3 * RationalQuadratic(0.2) + WhiteKernel(0.1), DotProduct() ** 2]


def compute_sheared_covariance(x, y):
    shear = np.array([[1.0, 0.8], [0.0, 1.0]])
    return RBF(0.3)(x @ shear, y @ shear)


@pytest.mark.parametrize("kernel", [*KERNELS, compute_sheared_covariance], ids=range(5))
def test_grid_lookups_match_kernel(kernel):
    points, knots = make_unit_grid([7, 5]), [np.array([0, 2, 6]), np.array([1, 4])]
    weights = np.random.default_rng(0).normal(size=(3, 6))
    expected = weights @ kernel(make_cartesian_product(knots[0] / 6, knots[1] / 4), points)
    np.testing.assert_allclose(evaluate_expansion_on_grid(kernel, (7, 5), knots, weights), expected, atol=1e-12)
    column_function = make_column_function(kernel, points)
    np.testing.assert_allclose([column_function(i) for i in range(35)], kernel(points, points), atol=1e-12)
