"""SB3's `DummyVecEnv` with less overhead in each step."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs
from stable_baselines3.common.vec_env.util import dict_to_obs

_IMMUTABLE_TYPES = frozenset({bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64})


class SequentialVecEnv(DummyVecEnv):
    """`DummyVecEnv`, with the same arguments and results. It copies numbers, arrays and dicts without `deepcopy`."""

    def __init__(self, env_fns: list[Callable[[], gym.Env]]) -> None:
        super().__init__(env_fns)
        self.buf_infos = _InfoList(self.buf_infos)

    def _obs_from_buf(self) -> VecEnvObs:
        return dict_to_obs(self.observation_space, {key: array.copy() for key, array in self.buf_obs.items()})


class _InfoList(list[dict[str, Any]]):
    """`DummyVecEnv.step_wait` returns a `deepcopy` of this list."""

    def __deepcopy__(self, memo: dict[int, Any]) -> list[dict[str, Any]]:
        return [_copy_value(info) for info in self]


def _copy_value(value: Any) -> Any:
    """Return a deep copy of `value`."""
    if type(value) is dict:
        return {key: item if type(item) in _IMMUTABLE_TYPES else _copy_value(item) for key, item in value.items()}
    return value.copy() if type(value) is np.ndarray and not value.dtype.hasobject else deepcopy(value)
