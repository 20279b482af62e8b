"""Runs a CNN on large images on the CPU: in chunks that fit the cache, and once for each distinct image.

As floats, a minibatch of 84x84x4 images takes 58 MB, and faulting that memory in costs more than the convolutions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import ReferenceType, ref

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from exploregym._utils.hashing import hash_rows, view_as_bytes
from exploregym._utils.jit import jit

_CHUNK_VALUES = 2**20


class Scaling(NamedTuple):
    """Maps each entry x of an image to clip((x - offset) * factor, -limit, limit). The arrays are flat float32."""

    offsets: np.ndarray
    factors: np.ndarray
    limit: float


class _Features:
    """The outputs of one network so far, and the index of each image's hash among them."""

    def __init__(self, version: object) -> None:
        self.version = version
        self.chunks: list[torch.Tensor] = []
        self.indices: dict[int, int] = {}


class _Scope(NamedTuple):
    features: dict[nn.Module, _Features]
    records_gradients: bool


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


@contextmanager
def reuse_features(records_gradients: bool) -> Iterator[None]:
    """Keep the results of `compute_features` for as long as the weights and the scaling stay the same.

    Args:
        records_gradients: build autograd's graph even under `no_grad`, for a gradient step that follows on the same
            images.
    """
    token = _scope.set(_Scope({}, records_gradients))
    try:
        yield
    finally:
        _scope.reset(token)


def compute_features(layers: nn.Sequential, images: torch.Tensor, scaling: Scaling) -> torch.Tensor:
    """Return `layers` of the scaled `images`, [batch, height, width, channels], which get no gradient.

    The first layer must be a `Conv2d` with a bias and no padding, and all must treat rows independently.
    """
    scope, parameters = _scope.get() or _Scope({}, False), list(layers.parameters())
    needs_graph = (scope.records_gradients or torch.is_grad_enabled()) and any(p.requires_grad for p in parameters)
    arrays = (*(parameter.detach().numpy() for parameter in parameters), scaling.offsets, scaling.factors)
    # The compiled Adam writes through NumPy, so torch's version counters miss its steps.
    version = needs_graph, [hash_rows(view_as_bytes(array[None])).item() for array in arrays]
    if (features := scope.features.get(layers)) is None or features.version != version:
        features = scope.features[layers] = _Features(version)

    values, new_rows, indices = images.numpy(), [], []
    for row, key in enumerate(hash_rows(view_as_bytes(values)).tolist()):
        if key not in features.indices:
            features.indices[key] = len(features.indices)
            new_rows.append(row)
        indices.append(features.indices[key])
    (convolution, *other_layers), chunk_size = layers, max(1, _CHUNK_VALUES // values[0].size)
    with torch.set_grad_enabled(needs_graph):
        for start in range(0, len(new_rows), chunk_size):
            chunk = _Chunk(values, np.array(new_rows[start : start + chunk_size]), scaling, convolution, ref(features))
            maps = _FirstConvolution.apply(chunk, convolution.weight, convolution.bias)
            for layer in other_layers:
                maps = maps.relu_() if type(layer) is nn.ReLU else layer(maps)
            features.chunks.append(maps)
    return torch.cat(features.chunks).index_select(0, torch.tensor(indices))


class _Chunk(NamedTuple):
    images: np.ndarray
    rows: np.ndarray
    scaling: Scaling
    convolution: Any
    features: ReferenceType[_Features]  # a strong reference would be a cycle through the graph

    def compute_inputs(self) -> torch.Tensor:
        """Return the scaled images as [row, channels, height, width], with their channels last in memory."""
        inputs = _scale_rows(self.images.reshape(len(self.images), -1), self.rows, *self.scaling)
        return torch.from_numpy(inputs).view(-1, *self.images.shape[1:]).permute(0, 3, 1, 2)


class _FirstConvolution(torch.autograd.Function):
    """Scales its images again in the backward pass, so that autograd does not keep them as floats."""

    @staticmethod
    def forward(ctx: Any, chunk: _Chunk, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        ctx.chunk = chunk
        return nn.functional.conv2d(chunk.compute_inputs(), weight, bias, chunk.convolution.stride)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor, torch.Tensor]:
        if features := ctx.chunk.features():
            features.version = None  # this pass frees their graph
        layer = ctx.chunk.convolution
        _, grad_weight, grad_bias = torch.ops.aten.convolution_backward(
            *(gradient, ctx.chunk.compute_inputs(), layer.weight, layer.bias.shape),
            *(layer.stride, (0, 0), (1, 1), False, (0, 0), 1, (False, True, True)),
        )
        return None, grad_weight, grad_bias


@jit
def _scale_rows(
    images: np.ndarray, rows: np.ndarray, offsets: np.ndarray, factors: np.ndarray, limit: float
) -> np.ndarray:
    outputs, high = np.empty((len(rows), images.shape[1]), np.float32), np.float32(limit)
    for index, row in enumerate(rows):
        image, output = images[row], outputs[index]
        for entry in range(len(image)):
            value = (np.float32(image[entry]) - offsets[entry]) * factors[entry]
            value = high if value > high else value
            output[entry] = -high if value < -high else value
    return outputs
