"""Runs an actor and a critic that are torch perceptrons through the compiled passes. The modules own the weights."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from torch import nn

from exploregym.networks.compiled.dense import IDENTITY
from exploregym.networks.compiled.mlp_passes import INPUT_WIDTH, NO_OFFSET, WIDTH, MlpSpec, encode_inputs
from exploregym.networks.compiled.mlp_policy import DIAGONAL_GAUSSIAN, STATE_DEPENDENT_GAUSSIAN, sample_policy
from exploregym.networks.compiled.parameters import ACTIVATIONS, FlatParameters, get_layer_sizes, list_parameters

_SPARSE_COST = 16  # gathering a column of weights costs as much as multiplying by this many columns


class CompiledMlp(FlatParameters):
    """An actor and a critic over one flat observation, and their action distribution. Create it with `from_modules`.

    It calls no module, so the caller checks for hooks with `is_customized`. The caller also checks that `get_weights`
    is not None, and holds `single_blas_thread`. Its methods take float32 `entries` of shape [row, entry].

    Attributes:
        spec: the architecture.
        noise_shape: that of the noise for one observation, [feature, actor output].
    """

    def __init__(self, parameters: list[nn.Parameter], spec: MlpSpec) -> None:
        super().__init__(parameters)
        self.spec = spec
        last_layer = spec.layers[spec.actor_index].tolist()
        feature_count = last_layer[INPUT_WIDTH] if spec.distribution == STATE_DEPENDENT_GAUSSIAN else 1
        self.noise_shape: tuple[int, int] = feature_count, last_layer[WIDTH]

    @classmethod
    def from_modules(
        cls,
        actor: Sequence[nn.Module],
        critic: Sequence[nn.Module],
        category_counts: np.ndarray,
        distribution: int,
        log_std: nn.Parameter | None = None,
    ) -> Self | None:
        """Return the network, or None unless the modules are exactly those that the compiled passes implement.

        Args:
            actor, critic: linear layers, with tanh or ReLU between them.
            category_counts: for each entry of an observation, its number of categories, or 0 for a number.
            distribution: one of the constants of `mlp_policy`.
            log_std: [actor output] for the diagonal Gaussian, and [feature, actor output] for gSDE.
        """
        input_width, parameters = int(category_counts.clip(1).sum()), list_parameters([*actor[::2], *critic[::2]])
        layers: list[list[int]] = []
        weight_count = unit_count = 0
        for head in actor, critic:
            sizes, activations = get_layer_sizes(head, input_width), [*map(type, head[1::2])]
            if not parameters or not sizes or not all(sizes) or not {*activations} <= ACTIVATIONS.keys():
                return None
            codes, input_offset = [ACTIVATIONS[activation] for activation in activations] + [IDENTITY], NO_OFFSET
            for (layer_input_width, width), code in zip(pairwise(sizes), codes, strict=True):
                layers.append([weight_count, input_offset, layer_input_width, unit_count, width, code])
                weight_count += width * (layer_input_width + 1)
                input_offset, unit_count = unit_count, unit_count + width
        has_input_noise = distribution == STATE_DEPENDENT_GAUSSIAN and len(actor) == 1  # that reads dense inputs
        max_slot_count = 0 if has_input_noise else input_width // _SPARSE_COST
        spec = MlpSpec(np.array(layers), len(actor) // 2, category_counts, max_slot_count, distribution)
        network = cls(parameters if log_std is None else [*parameters, log_std], spec)
        shapes = {DIAGONAL_GAUSSIAN: network.noise_shape[1:], STATE_DEPENDENT_GAUSSIAN: network.noise_shape}
        return network if shapes.get(distribution) == (None if log_std is None else log_std.shape) else None

    def act(self, entries: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the results of `sample_policy`. Raises `ValueError` if an argument has the wrong shape."""
        if noise.shape[1:] != self.noise_shape or len(noise) not in (1, len(entries)):
            raise ValueError(f"expected noise of shape {(len(entries), *self.noise_shape)}, not {noise.shape}")
        weights: Any = self.get_weights()
        return sample_policy(weights, self.spec[:], self._check_entries(entries), noise)

    def compute_values(self, entries: np.ndarray) -> np.ndarray:
        """Return the critic's outputs, [row, stream]."""
        return self.act(entries, np.ones((1, *self.noise_shape), np.float32))[1][:, 2:]

    def encode(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the results of `encode_inputs`."""
        layers, _, category_counts, max_slot_count, _ = self.spec
        return encode_inputs(self._check_entries(entries), category_counts, layers[0, INPUT_WIDTH], max_slot_count)

    def _check_entries(self, entries: np.ndarray) -> np.ndarray:
        if entries.shape[1:] != self.spec.category_counts.shape:
            entry_count = len(self.spec.category_counts)
            raise ValueError(f"expected observations of {entry_count} entries, not a batch of shape {entries.shape}")
        return entries
