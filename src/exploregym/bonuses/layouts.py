"""The layout in which a bonus reads observations, where it differs from the layout in which a rollout stores them."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from exploregym.data.codec import SpaceCodec
from exploregym.data.resolution import DEFAULT_VIEW_SIZE, is_channels_first
from exploregym.data.specs import CHANNELS_FIRST, CHANNELS_LAST, LeafSpec, ObservationType

_TRANSPOSED_AXES = 2, 0, 1  # what SB3's VecTransposeImage applies


class V1Codec(SpaceCodec):
    """The codec of a bonus that was first saved in format version 1, on whose layout its tables and weights depend.

    A three-dimensional array is an image if two sides are at least 7, and a grid only if it is 7x7. Any other array is
    a vector in the order in which the env, or SB3's VecTransposeImage, returns it.
    """

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"is_v1": True}

    def unpack(self, rows: np.ndarray) -> Any:
        """Return the stored values, which is what the `key` of such a bonus has counted so far."""
        return self.nest_leaves([self.values(rows, index) for index in range(len(self.parts))])


def load_codec(stored: Mapping[str, Any]) -> SpaceCodec:
    """Return the codec in the header of a saved bonus, of format version 1 or later."""
    if "channels_first" not in stored["parts"][0]:
        return (V1Codec if stored.get("is_v1") else SpaceCodec).from_json(stored)
    parts = []
    for part in stored["parts"]:
        kinds = {"choices": ObservationType.DISCRETE, "image": _get_v1_image_type(part["shape"])}
        fields = {name: value for name, value in part.items() if name != "channels_first"}
        parts.append(fields | {"kind": kinds.get(part["kind"], part["kind"])})
    return V1Codec.from_json({**stored, "parts": parts})


def select_layout(codec: SpaceCodec, is_transposed: bool, is_v1: bool) -> tuple[SpaceCodec, np.ndarray | None]:
    """Return the codec that a bonus uses for rows that `codec` packed, and the byte order that converts them.

    Args:
        codec: resolved from the env.
        is_transposed: whether that env has SB3's VecTransposeImage, which is undone.
        is_v1: whether the bonus has a `V1Codec`.

    Returns:
        The codec, and the indices of a row's bytes, or None if the rows need no conversion.
    """
    parts, byte_indices = [], []
    for part, span in zip(codec.parts, codec.spans, strict=True):
        indices = np.arange(prod(part.shape)).reshape(1, *part.shape)
        if is_v1:
            part, indices = _convert_to_v1(part, indices)
        elif is_transposed:
            part, indices = _undo_transposition(part, indices)
        item_size = np.dtype(part.dtype).itemsize
        parts.append(part)
        byte_indices.append(span.start + item_size * indices.reshape(-1, 1) + np.arange(item_size))
    order = np.concatenate(byte_indices, axis=None)
    converted = (V1Codec if is_v1 else SpaceCodec)(tuple(parts), codec.skills, codec.enveloped)
    return converted, None if (order == np.arange(len(order))).all() else order


def _undo_transposition(part: LeafSpec, indices: np.ndarray) -> tuple[LeafSpec, np.ndarray]:
    shape = part.env_shape or part.shape
    if len(shape) != 3 or part.dtype != "uint8" or set(part.low) != {0} or set(part.high) != {255}:
        return part, indices  # SB3 does not take it for an image
    shape = *shape[1:], shape[0]
    if part.is_image:
        return replace(part, env_shape=shape, axes=tuple(_TRANSPOSED_AXES[axis] for axis in part.axes)), indices
    return replace(part, shape=shape), np.moveaxis(indices, 1, -1)


def _convert_to_v1(part: LeafSpec, indices: np.ndarray) -> tuple[LeafSpec, np.ndarray]:
    if part.is_image:
        indices = part.convert_to_env_layout(indices)
    elif part.kind is not ObservationType.VECTOR:
        return part, indices
    shape = indices.shape[1:]
    if len(shape) != 3 or sorted(shape)[1] < DEFAULT_VIEW_SIZE:
        return LeafSpec(part.path, ObservationType.VECTOR, shape, part.dtype, (), part.low, part.high), indices
    indices = indices[0].transpose(CHANNELS_FIRST if is_channels_first(shape) else CHANNELS_LAST)
    return LeafSpec(part.path, _get_v1_image_type(indices.shape), indices.shape, part.dtype), indices


def _get_v1_image_type(shape: tuple[int, ...]) -> ObservationType:
    return ObservationType.GRID if tuple(shape[:2]) == (DEFAULT_VIEW_SIZE,) * 2 else ObservationType.PIXELS
