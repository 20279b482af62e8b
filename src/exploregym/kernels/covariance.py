"""The named kernels, and validation of `kernel` arguments. scikit-learn is imported only by `make_kernel`."""

import copy
import math
from collections.abc import Callable

import numpy as np
lazy from sklearn.gaussian_process.kernels import RBF, Kernel, Matern

from exploregym._utils.validation import make_name_error

# Maps points of shapes [n, d] and [m, d] to their covariances, of shape [n, m], as scikit-learn's kernels do.
type Covariance = Callable[[np.ndarray, np.ndarray], np.ndarray]
# A type alias is evaluated lazily, so a dataclass can use it without importing scikit-learn.
type KernelOrName = Kernel | str

# Matérn's nu for each name. The squared exponential is its limit.
_SMOOTHNESS = {"se": math.inf, "matern25": 2.5, "matern15": 1.5}
KERNEL_NAMES = tuple(_SMOOTHNESS)
DEFAULT_KERNEL = "se"
DEFAULT_LENGTH_SCALE = 0.1


def make_kernel(name: str, length_scale: float = DEFAULT_LENGTH_SCALE) -> Kernel:
    """Return the scikit-learn kernel for `name`, one of `KERNEL_NAMES` in any letter case.

    Raises:
        ValueError: if `name` is unknown.

    >>> make_kernel("matern25")
    Matern(length_scale=0.1, nu=2.5)
    """
    nu = _SMOOTHNESS[_check_kernel_name(name)]
    return RBF(length_scale) if nu == math.inf else Matern(length_scale, nu=nu)


def make_covariance(name: str, length_scale: float = DEFAULT_LENGTH_SCALE) -> Covariance:
    """Return `make_kernel(name, length_scale)` as a NumPy function, which avoids the slow import of scikit-learn.

    Raises:
        ValueError: if `name` is unknown.
    """
    nu = _SMOOTHNESS[_check_kernel_name(name)]

    def compute_covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        squared_distances = np.zeros((len(x), len(y)))
        for axis in range(x.shape[1]):
            squared_distances += np.subtract.outer(x[:, axis], y[:, axis]) ** 2
        squared_distances /= length_scale**2
        if nu == math.inf:
            return np.exp(-squared_distances / 2)
        r = np.sqrt(2 * nu * squared_distances)
        return (1 + r if nu == 1.5 else 1 + r + r * r / 3) * np.exp(-r)

    return compute_covariance


def check_kernel(kernel: KernelOrName, length_scale: float | None = None) -> KernelOrName:
    """Return a kernel name in lower case, or a deep copy of a scikit-learn kernel.

    Raises:
        TypeError: if `kernel` is neither a string nor a kernel.
        ValueError: if the name is unknown, or if `length_scale` is provided with a kernel object.
    """
    if isinstance(kernel, str):
        return _check_kernel_name(kernel)
    if not (callable(kernel) and hasattr(kernel, "diag")):
        raise TypeError(f"kernel must be a scikit-learn kernel or one of {', '.join(KERNEL_NAMES)}, not {kernel!r}")
    if length_scale is not None:
        raise ValueError(f"length_scale={length_scale!r} applies only to a kernel name; set it on the kernel object")
    return copy.deepcopy(kernel)


def _check_kernel_name(name: str) -> str:
    if (key := str(name).casefold()) not in KERNEL_NAMES:
        raise make_name_error("kernel", name, KERNEL_NAMES)
    return key
