import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, Matern

from exploregym.kernels.covariance import KERNEL_NAMES, check_kernel, make_covariance, make_kernel


@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_numpy_covariance_matches_sklearn(name):
    x, y = np.random.default_rng(0).random((2, 20, 3))
    np.testing.assert_allclose(make_covariance(name, 0.2)(x, y), make_kernel(name, 0.2)(x, y), atol=1e-12)


def test_names_are_case_insensitive():
    assert [make_kernel(name) for name in ["SE", "Matern25", "matern15"]] == [
        RBF(0.1),
        Matern(0.1, nu=2.5),
        Matern(0.1),
    ]
    assert check_kernel("Matern25") == "matern25"


@pytest.mark.parametrize("function", [make_kernel, make_covariance, check_kernel])
def test_unknown_name_raises(function):
    with pytest.raises(ValueError, match="unknown kernel 'matern52'; nearest: matern"):
        function("matern52")


def test_check_kernel_copies_kernel_objects_and_rejects_other_types():
    kernel = RBF(0.2)
    copy = check_kernel(kernel)
    kernel.length_scale = 5
    assert copy == RBF(0.2)
    with pytest.raises(TypeError, match="scikit-learn kernel"):
        check_kernel(0.2)
