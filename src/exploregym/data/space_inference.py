"""Infers a space from a batch of its values, where the batch leaves no doubt."""

from collections.abc import Mapping
from math import ceil, prod
from typing import Any

import numpy as np
from gymnasium import spaces

from exploregym._utils.tensors import Array, Nested, to_numpy
from exploregym.data.loop_batches import get_leaf
from exploregym.data.resolution import DEFAULT_VIEW_SIZE

# Uniform draws from n + 1 values miss the last in 8 n rows with a probability below 0.002.
_MIN_ROWS_PER_VALUE = 8
_MAX_INSPECTED_VALUES = 2**22


def infer_space(
    name: str, batch: Nested, batch_shape: tuple[int, ...], is_action: bool, needs_sizes: bool
) -> spaces.Space:
    """Return the space of one value of `batch`. Its vectors are unbounded.

    Args:
        name: the argument's name, for errors.
        batch: arrays or tensors, or mappings and tuples of them.
        batch_shape: the two leading axes of each leaf.
        is_action: whether the values are actions. Single integers from 0 that all occur, and one-hot vectors, are then
            `Discrete`.
        needs_sizes: whether the caller must know if integers are discrete, and of how many values. If not, they are
            taken for an integer `Box`.

    Raises:
        ValueError: if a leaf has other leading axes, or several spaces that a bonus treats differently fit it.
    """
    if isinstance(batch, Mapping | tuple):
        children: dict[Any, spaces.Space] = {
            key: infer_space(f"{name}[{key!r}]", child, batch_shape, is_action, needs_sizes)
            for key, child in (enumerate(batch) if isinstance(batch, tuple) else batch.items())
        }
        return spaces.Tuple(children.values()) if isinstance(batch, tuple) else spaces.Dict(children)
    leaf = get_leaf(name, batch, ())
    if tuple(leaf.shape[:2]) != batch_shape:
        raise ValueError(
            f"{name} has shape {tuple(leaf.shape)}, but must begin with {batch_shape} as episode_starts does"
        )
    dtype = to_numpy(leaf[:0]).dtype
    if dtype.kind in "OU":
        return spaces.Text(1)  # a bonus reads only a digest, whatever the length
    shape = tuple(leaf.shape[2:])
    stride = ceil((prod(leaf.shape) / _MAX_INSPECTED_VALUES) ** 0.5)
    sample = leaf[::stride, ::stride]
    is_integral = dtype.kind != "f" or bool((sample == sample.round()).all())
    if is_action:
        space = _infer_action_space(leaf, dtype, is_integral, needs_sizes)
    elif len(shape) == 3 and sorted(shape)[1] >= DEFAULT_VIEW_SIZE:
        space = _infer_image_space(sample, dtype, is_integral)
    elif len(shape) > 3 and sorted(shape)[-2] >= DEFAULT_VIEW_SIZE:
        space = None  # stacked images, or a vector
    elif dtype.kind == "b" and shape:
        space = spaces.MultiBinary(shape)
    elif not is_integral or (dtype.kind == "f" and shape and needs_sizes):
        space = _create_box(shape, dtype)
    else:
        space = None if needs_sizes else _create_box(shape, np.dtype(np.int64) if dtype.kind == "f" else dtype)
    if space is None:
        raise ValueError(
            f"cannot infer the space of {name} from {dtype} values of shape {shape}: call bonus.bind_env(env) or "
            "bonus.bind_spaces(observation_space, action_space) first"
        )
    return space


def _infer_action_space(leaf: Array, dtype: np.dtype, is_integral: bool, needs_sizes: bool) -> spaces.Space | None:
    shape = tuple(leaf.shape[2:])
    if not (is_integral and needs_sizes):
        return _create_box(shape, dtype)
    values = to_numpy(leaf).reshape(leaf.shape[0] * leaf.shape[1], -1)
    if values.shape[1] > 1:
        is_one_hot = (values >= 0).all() and (values.sum(1) == 1).all()
        return spaces.Discrete(values.shape[1]) if is_one_hot and len(values) >= _MIN_ROWS_PER_VALUE else None
    size = len(distinct := np.unique(values))
    is_complete = size > 1 and (distinct == np.arange(size)).all() and len(values) >= _MIN_ROWS_PER_VALUE * size
    return spaces.Discrete(size) if is_complete else None


def _infer_image_space(sample: Array, dtype: np.dtype, is_integral: bool) -> spaces.Space | None:
    shape = tuple(sample.shape[2:])
    if dtype.kind != "f" or not is_integral:
        return _create_box(shape, dtype)
    # Integers up to 255 are a copy of bytes. Zeros and ones alone may also be booleans, or intensities up to 1.
    return _create_box(shape, np.dtype(np.uint8)) if sample.min() >= 0 and 1 < sample.max() <= 255 else None


def _create_box(shape: tuple[int, ...], dtype: np.dtype) -> spaces.Box:
    """Return the `Box` of all values of `dtype`."""
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, shape, dtype.type)
