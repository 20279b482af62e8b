"""Forward and inverse models over features, for any action space."""

from math import prod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from exploregym._utils.validation import check_boolean
from exploregym.bonuses.learned import LearnedBonus
from exploregym.data.codec import SpaceCodec
from exploregym.data.transitions import Transitions
from exploregym.networks.observation_encoder import FEATURE_COUNT, ObservationEncoder, Rescale, make_mlp, unpack_rows

_HIDDEN_UNITS = 256


class ActionEncoder(nn.Module):
    """Maps packed actions to [batch, width]: discrete entries as one-hot vectors, and others rescaled to [-1, 1]."""

    def __init__(self, codec: SpaceCodec) -> None:
        super().__init__()
        self.codec = codec
        self.rescale = nn.ModuleList(nn.Identity() if part.sizes else Rescale(part) for part in codec.parts)
        self._segment_widths = [width for part in codec.parts for width in part.sizes or [prod(part.shape)]]
        self._is_discrete = [bool(part.sizes) for part in codec.parts for _ in part.sizes or [0]]
        self.width = sum(self._segment_widths)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        segments = []
        for part, rescale, values in zip(self.codec.parts, self.rescale, unpack_rows(rows, self.codec), strict=True):
            if part.sizes:
                columns = zip(values.reshape(len(rows), -1).unbind(1), part.sizes, strict=True)
                segments += [nn.functional.one_hot(column, size).float() for column, size in columns]
            else:
                segments.append(rescale(values))
        return segments[0] if len(segments) == 1 else torch.cat(segments, dim=1)

    def compute_loss(self, predictions: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return [batch]: the cross-entropy of discrete entries plus the squared error of the others.

        `targets` are outputs of `forward`. `predictions` have the same shape, with logits for discrete entries.
        """
        widths = self._segment_widths
        segments = zip(predictions.split(widths, 1), targets.split(widths, 1), self._is_discrete, strict=True)
        losses = [
            (-target * prediction.log_softmax(1) if is_discrete else (prediction - target) ** 2).sum(1)
            for prediction, target, is_discrete in segments
        ]
        return sum(losses[1:], losses[0])


class PairMlp(nn.Module):
    """An MLP over two inputs: features and an action for a forward model, or two features for an inverse model."""

    def __init__(self, first_width: int, second_width: int, output_width: int) -> None:
        super().__init__()
        self.layers = make_mlp(first_width + second_width, _HIDDEN_UNITS, output_width)

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return self.layers(torch.cat([first, second], dim=1))


class NormalizedEncoder(nn.Module):
    """`encoder`, with each row of its output scaled to mean 0 and variance 1 (Ba et al., 2016)."""

    def __init__(self, encoder: ObservationEncoder) -> None:
        super().__init__()
        self.encoder, self.width = encoder, encoder.width

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return nn.functional.layer_norm(self.encoder(rows), (self.width,))


class DynamicsBonus(LearnedBonus):
    """Learns features from which an inverse model predicts the action, so that they keep what the agent controls.

    Args:
        layer_norm: end the encoder with a linear layer and layer normalisation, so that its features can neither die
            nor shrink. None means True if `encoder` is "auto".
        **options: those of `LearnedBonus`.
    """

    v1_defaults: ClassVar[dict[str, object]] = {"layer_norm": False}
    whitens_by_default = True
    needs_action_sizes = True
    feature_head_sizes: tuple[int, ...] = ()

    def __init__(self, layer_norm: bool | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.layer_norm = None if layer_norm is None else check_boolean("layer_norm", layer_norm)

    def _has_layer_norm(self) -> bool:
        return self.encoder == "auto" if self.layer_norm is None else self.layer_norm

    def _make_networks(self) -> dict[str, nn.Module]:
        features: NormalizedEncoder | ObservationEncoder
        if self._has_layer_norm():
            encoder = self._make_encoder(*self.feature_head_sizes or [FEATURE_COUNT])
            features = NormalizedEncoder(encoder.init_orthogonal())
        else:
            features = self._make_encoder(*self.feature_head_sizes)
        actions = ActionEncoder(self.actions)
        inverse_model = PairMlp(features.width, features.width, actions.width)
        return {"features": features, "actions": actions, "inverse_model": inverse_model}

    def _select_inputs(self, batch: Transitions) -> tuple[np.ndarray, ...]:
        return batch.observations, batch.actions, batch.next_observations

    def _encode_transitions(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        rows, actions, next_rows = inputs
        features, next_features = self.networks["features"](torch.cat([rows, next_rows])).chunk(2)
        return features, self.networks["actions"](actions), next_features

    def _compute_inverse_loss(
        self, features: torch.Tensor, actions: torch.Tensor, next_features: torch.Tensor
    ) -> torch.Tensor:
        return self.networks["actions"].compute_loss(self.networks["inverse_model"](features, next_features), actions)

    def _compute_losses(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": self._compute_inverse_loss(*self._encode_transitions(*inputs))}

    def _encode_episodes(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of `batch.next_observations` and of `batch.initial_observations`."""
        rows = np.concatenate([batch.next_observations, batch.initial_observations])
        features = self._evaluate_network(self.networks["features"], rows)
        return features[: batch.size], features[batch.size :]
