"""Reads the [step, env, ...] buffers of a training loop, whose dtypes and shapes differ from those of the spaces."""

from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
lazy import torch

from exploregym._utils.tensors import Array, Nested, convert_like, is_device_tensor, to_numpy
from exploregym.data.codec import OBSERVATION, SpaceCodec
from exploregym.data.image_bytes import convert_to_bytes
from exploregym.data.specs import LeafSpec, ObservationType


class StepColumns(NamedTuple):
    """The arguments of `Bonus.compute_rewards` that have one number for each transition, as [step, env] arrays.

    Attributes:
        source_shape: the shape in which the caller gave `episode_starts`.
    """

    episode_starts: np.ndarray
    mask: np.ndarray | None
    task_rewards: np.ndarray | None
    entropies: np.ndarray | None
    source_shape: tuple[int, ...]
    batch_first: bool

    @classmethod
    def from_buffers(
        cls, episode_starts: Array, mask: Array, task_rewards: Array, entropies: Array, batch_first: bool
    ) -> Self:
        """Copy the arguments to the host. All but the first may be None. Raise `ValueError` if one is invalid."""
        shape = (episode_starts := to_numpy(episode_starts)).shape
        if len(shape) < 2 or 0 in shape or set(shape[2:]) - {1}:
            raise ValueError(
                f"episode_starts must have the shape {'[env, step]' if batch_first else '[step, env]'}, not {shape}: "
                "for one step or one env, add an axis of length 1 to every argument"
            )

        def read_column(name: str, buffer: Array, dtype: type) -> Any:
            if buffer is None:
                return None
            values = reshape_leaf(name, to_numpy(buffer), shape[:2])
            column = values.astype(dtype)
            if (is_invalid := (column != values) | ~np.isfinite(column)).any():
                expected = "booleans, or zeros and ones" if dtype is bool else "finite numbers"
                raise ValueError(f"{name} must hold {expected}, not {values[is_invalid][0]}")
            return column.T if batch_first else column

        return cls(
            read_column("episode_starts", episode_starts, bool),
            read_column("mask", mask, bool),
            read_column("task_rewards", task_rewards, float),
            read_column("entropies", entropies, float),
            shape,
            batch_first,
        )

    def restore_layout(self, column: np.ndarray) -> np.ndarray:
        """Return a [step, env] array in `source_shape`."""
        return np.ascontiguousarray(column.T if self.batch_first else column).reshape(self.source_shape)


class LoopBatch:
    """The values of a space over several vector steps. Its leaves are views of `batch`, on the same device.

    Axes of length 1 are ignored, integers may be stored as floats, and discrete values may be one-hot.

    Args:
        name: the argument's name, for errors.
        batch: arrays or tensors in the structure of the space.
        codec: describes the space.
        columns: give the two leading axes of each leaf, and their order.

    Raises:
        ValueError: if a leaf is missing, or has the wrong shape.
    """

    def __init__(self, name: str, batch: Nested, codec: SpaceCodec, columns: StepColumns) -> None:
        batch_shape, batch_first = columns.source_shape[:2], columns.batch_first
        self._name, self._codec, self._leaves = name, codec, []
        for part in codec.parts:
            leaf = get_leaf(name, batch, (OBSERVATION, *part.path) if codec.enveloped else part.path)
            shape = () if part.kind is ObservationType.TEXT else part.env_shape or part.shape
            if part.sizes and not fits_shape(leaf, (*batch_shape, *shape)):
                is_one_hot = fits_shape(leaf, (*batch_shape, sum(part.sizes)))
                shape = (sum(part.sizes),) if is_one_hot else shape
            leaf = reshape_leaf(self._format_name(part), leaf, batch_shape, shape)
            self._leaves.append(leaf.swapaxes(0, 1) if batch_first else leaf)

    def pack_steps(self, steps: slice, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the packed rows of `steps`, in order of time, but for those where `mask`, [step, env], is false.

        Raises:
            ValueError: if a value is not one that the dtype or the sizes of its space allow.
        """
        leaves = []
        for part, leaf in zip(self._codec.parts, self._leaves, strict=True):
            if mask is None or mask.all():
                values = leaf[steps].reshape(-1, *leaf.shape[2:])
            else:
                values = leaf[steps][tuple(convert_like(indices, leaf) for indices in mask.nonzero())]
            if part.kind is not ObservationType.TEXT and np.dtype(part.dtype).kind != "f":
                values = _cast_exactly(self._format_name(part), values, part)
            leaves.append(_check_discrete(self._format_name(part), values, part) if part.sizes else values)
        return self._codec.pack_leaves(leaves, len(leaves[0]))

    def _format_name(self, part: LeafSpec) -> str:
        return self._name + "".join(f"[{key!r}]" for key in part.path)


def get_leaf(name: str, batch: Nested, path: tuple[str | int, ...]) -> Array:
    """Return the leaf of `batch` at `path`, as an array unless it is a tensor on a device, or raise `ValueError`."""
    for key in path:
        try:
            batch = batch[key]
        except KeyError, IndexError, TypeError:
            raise ValueError(f"{name} has no entry {key!r}, which its space has") from None
    return batch.detach() if is_device_tensor(batch) else to_numpy(batch)


def fits_shape(leaf: Array, shape: tuple[int, ...]) -> bool:
    """Return whether `leaf` has `shape`, apart from axes of length 1."""
    return [size for size in leaf.shape if size != 1] == [size for size in shape if size != 1]


def reshape_leaf(name: str, leaf: Array, batch_shape: tuple[int, ...], shape: tuple[int, ...] = ()) -> Array:
    """Return `leaf` in the shape [*batch_shape, *shape], or raise `ValueError` unless it `fits_shape`."""
    if not fits_shape(leaf, (*batch_shape, *shape)):
        raise ValueError(
            f"{name} has shape {tuple(leaf.shape)}, not {(*batch_shape, *shape)}: the two leading axes of "
            f"episode_starts, {batch_shape}, and then the shape of one value, {shape}"
        )
    return leaf.reshape(*batch_shape, *shape)


def _cast_exactly(name: str, values: Array, part: LeafSpec) -> Array:
    is_copy_of_bytes = isinstance(values, np.ndarray) and values.dtype == np.float32 and part.dtype == "uint8"
    if is_copy_of_bytes and convert_to_bytes(values.ravel(), (cast := np.empty(values.shape, np.uint8)).ravel()):
        return cast
    with np.errstate(invalid="ignore"):
        cast = (
            values.to(getattr(torch, part.dtype)) if is_device_tensor(values) else values.astype(part.dtype, copy=False)
        )
    if cast is not values and (cast != values).any():
        raise ValueError(
            f"{name} holds {_format_first(values[cast != values])}, but its space holds {part.dtype}: pass the values "
            "as the env returns them, before any scaling, or give the scaled space to bind_spaces"
        )
    return cast


def _check_discrete(name: str, values: Array, part: LeafSpec) -> Array:
    """Return `values`, [row, ...], as one integer for each entry."""
    xp: Any = torch if is_device_tensor(values) else np
    values = values.reshape(len(values), -1)
    starts, sizes = (convert_like(np.array(array), values) for array in (part.low or (0,), part.sizes))
    if values.shape[1] == len(part.sizes):
        if (is_outside := (values < starts) | (values >= starts + sizes)).any():
            raise ValueError(
                f"{name} holds {_format_first(values[is_outside])}, which is outside its space ({part}). If that "
                "space was inferred, give the real one to bind_env or bind_spaces before the first call"
            )
        return values
    segments = [values[:, start:stop] for start, stop in pairwise(np.cumsum((0, *part.sizes)).tolist())]
    if (values < 0).any() or any((segment.sum(1) != 1).any() for segment in segments):
        raise ValueError(f"{name} has the shape of one-hot vectors for its space ({part}), but holds other values")
    return xp.stack([segment.argmax(1) for segment in segments], 1) + starts


def _format_first(values: Array) -> str:
    return f"{values[0].item():g}"
