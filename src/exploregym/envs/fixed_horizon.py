"""A base class for native vector envs whose episodes all have the same length."""

import math
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from exploregym._utils.validation import check_integer
from exploregym.kernels.memory import check_memory

type Infos = dict[str, Any]


class FixedHorizonVectorEnv(VectorEnv, ABC):
    """Steps all sub-environments in lockstep from one random stream, in any of Gymnasium's autoreset modes.

    A subclass implements `_reset_envs` and `_step_envs`, which return new arrays and sample from `self.np_random`.

    Args:
        num_envs: the number of sub-environments.
        horizon: the number of steps in each episode.
        single_observation_space, single_action_space: the spaces of one sub-environment.
        autoreset_mode: a member of `AutoresetMode`, or its value.

    Attributes:
        terminates: whether the last step terminates the episode. Otherwise it truncates it.
        elapsed_steps: the number of steps taken in the current episode.

    Raises:
        ValueError: if `num_envs` is not a positive integer, or exceeds the memory limit.
    """

    terminates = True

    def __init__(
        self,
        num_envs: int,
        horizon: int,
        single_observation_space: gym.Space,
        single_action_space: gym.Space,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self.num_envs = check_integer("num_envs", num_envs)
        check_memory(8 * self.num_envs * math.prod(single_observation_space.shape or ()), f"{num_envs:,} envs")
        self.horizon = horizon
        self.single_observation_space = single_observation_space
        self.single_action_space = single_action_space
        self.observation_space = batch_space(single_observation_space, self.num_envs)
        self.action_space = batch_space(single_action_space, self.num_envs)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.elapsed_steps = 0
        self._has_reset = False

    @abstractmethod
    def _reset_envs(self) -> tuple[np.ndarray, Infos]:
        """Start an episode in every env. Return observations, and infos whose values have shape [num_envs, ...]."""

    @abstractmethod
    def _step_envs(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, Infos]:
        """Validate the values of `actions` and apply them. Return observations, rewards and infos."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, Infos]:
        """Reset every sub-environment, and return observations and infos.

        Raises:
            ValueError: if `options["reset_mask"]` excludes a sub-environment.
        """
        if options and not np.all(options.get("reset_mask", True)):
            raise ValueError("the sub-environments run in lockstep, so reset_mask must select all of them")
        super().reset(seed=seed)
        return self._start_episodes()

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Infos]:
        """Apply one action in each sub-environment. Return observations, rewards, terminations, truncations and infos.

        Raises:
            ResetNeeded: before the first `reset`, or after the last step if autoreset is disabled.
            ValueError: if `actions` is not in the action space.
        """
        if not self._has_reset:
            raise gym.error.ResetNeeded("call reset() before step()")
        actions = np.asarray(actions)
        if actions.shape != self.action_space.shape:
            raise ValueError(f"expected actions of shape {self.action_space.shape}, got {actions.shape}")

        if self.elapsed_steps == self.horizon:
            if self.autoreset_mode == AutoresetMode.DISABLED:
                raise gym.error.ResetNeeded(f"the episodes ended after {self.horizon} steps; call reset()")
            observations, infos = self._start_episodes()
            return observations, np.zeros(self.num_envs), self._make_mask(False), self._make_mask(False), infos

        observations, rewards, infos = self._step_envs(actions)
        infos = self._add_info_masks(infos)
        self.elapsed_steps += 1
        done = self.elapsed_steps == self.horizon
        if done and self.autoreset_mode == AutoresetMode.SAME_STEP:
            final_observations = np.fromiter(observations, dtype=object, count=self.num_envs)
            final_infos = self._add_info_masks({"final_obs": final_observations, "final_info": infos})
            observations, infos = self._start_episodes()
            infos |= final_infos
        terminated, truncated = self._make_mask(done and self.terminates), self._make_mask(done and not self.terminates)
        return observations, rewards, terminated, truncated, infos

    def _start_episodes(self) -> tuple[np.ndarray, Infos]:
        self.elapsed_steps = 0
        self._has_reset = True
        observations, infos = self._reset_envs()
        return observations, self._add_info_masks(infos)

    def _make_mask(self, value: bool) -> np.ndarray:
        return np.full(self.num_envs, value)

    def _add_info_masks(self, infos: Infos) -> Infos:
        """Gymnasium pairs each info `key` with `_key`, the mask of the sub-environments that have it."""
        return infos | {f"_{key}": self._make_mask(True) for key in infos}
