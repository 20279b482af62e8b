"""SB3's preprocessing and flattening extractors in NumPy, up to the one-hot encoding, which compiled code does."""

from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from exploregym.networks.observation_encoder import Rescale
from exploregym.sb3.rescaled_policy import RescalingDictExtractor, get_rescale

_MAX_CATEGORY_COUNT = 2**24  # float32 holds every integer up to this


class _Leaf(NamedTuple):
    key: str | None
    is_image: bool
    rescale: Rescale | None


class ObservationFlattener:
    """Converts observations to the `entries` of a `CompiledMlp`. Create it with `from_policy`.

    Attributes:
        category_counts: for each entry, its number of categories, or 0 for a number.
    """

    def __init__(self, leaves: list[_Leaf], category_counts: np.ndarray) -> None:
        self._leaves, self.category_counts = leaves, category_counts

    @classmethod
    def from_policy(cls, policy: ActorCriticPolicy) -> Self | None:
        """Return the flattener, or None unless the actor and the critic share an extractor that it implements."""
        extractor: Any = policy.features_extractor
        space = policy.observation_space
        if {policy.pi_features_extractor, policy.vf_features_extractor} != {extractor}:
            return None
        parts: list[tuple[str | None, Any, nn.Module]]
        if type(extractor) in (CombinedExtractor, RescalingDictExtractor) and isinstance(space, spaces.Dict):
            parts = [(key, space[key], module) for key, module in extractor.extractors.items()]
        elif type(extractor) is FlattenExtractor:
            parts = [(None, space, extractor.flatten)]
        elif rescale := get_rescale(extractor):
            parts = [(None, space, rescale)]
        else:
            return None
        leaves, category_counts = [], []
        for key, leaf_space, module in parts:
            counts = _list_category_counts(leaf_space)
            rescale = module if type(module) is Rescale and not any(counts) else None
            if not counts or max(counts) > _MAX_CATEGORY_COUNT or not (rescale or type(module) is nn.Flatten):
                return None
            leaves.append(_Leaf(key, policy.normalize_images and is_image_space(leaf_space), rescale))
            category_counts += counts
        return cls(leaves, np.array(category_counts, np.int64))

    def flatten(self, observations: Any, row_count: int) -> np.ndarray:
        """Return a batch of `row_count` observations as a contiguous float32 array of shape [row, entry]."""
        segments = []
        for key, is_image, rescale in self._leaves:
            leaf = observations if key is None else observations[key]
            values: np.ndarray = np.ascontiguousarray(leaf, np.float32).reshape(row_count, -1)
            if is_image:
                values = values / 255
            if rescale is not None:
                values = (values - rescale.centre.numpy()) / rescale.radius.numpy()
            segments.append(values)
        return segments[0] if len(segments) == 1 else np.concatenate(segments, axis=1)


def _list_category_counts(space: spaces.Space) -> list[int]:
    """Return the number of categories of each entry, with 0 for a number, or [] if `space` is not supported."""
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return [0] * spaces.flatdim(space)
        case spaces.Discrete():
            return [int(space.n)]
        case spaces.MultiDiscrete() if space.nvec.ndim == 1:
            return space.nvec.tolist()
    return []
