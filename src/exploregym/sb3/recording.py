"""One `Rollout` for each SB3 model, which holds the steps as the env gave them and which all our callbacks read."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from exploregym.data.resolution import resolve_observation_spec, resolve_space_spec
from exploregym.data.rollout import Rollout, count_batch_steps
from exploregym.data.transitions import Transitions
from exploregym.sb3.entropy import compute_buffer_entropies
from exploregym.sb3.transparent import TransparentVecEnv

_FINAL_KEY, _RAW_FINAL_KEY = "terminal_observation", "raw_terminal_observation"
_OFF_POLICY_STEP_COUNT = 128


def add_vec_step(
    rollout: Rollout,
    actions: np.ndarray,
    observations: Any,
    rewards: np.ndarray,
    dones: np.ndarray,
    infos: Sequence[dict[str, Any]],
    final_key: str = _FINAL_KEY,
) -> None:
    """Add one step of an SB3 VecEnv to `rollout`. `final_key` names the final observation in an info."""
    if not np.count_nonzero(dones):
        return rollout.add_step(actions, observations, rewards, False, False, False, {})
    truncations, final_observations = np.zeros(len(dones), bool), {}
    for env in dones.nonzero()[0].tolist():
        truncations[env] = infos[env].get("TimeLimit.truncated", False)
        if (observation := infos[env].get(final_key)) is not None:
            final_observations[env] = observation
    return rollout.add_step(actions, observations, rewards, dones > truncations, truncations, dones, final_observations)


class RolloutRecorder:
    """Records each step of one model once, however many callbacks ask, unless the model fills a rollout itself.

    Attributes:
        rollout: the current one. A new object replaces it after it fills.
    """

    rollout: Rollout

    def __init__(self) -> None:
        self._is_shared = False
        self._timestep = -1
        self._initial_episode_starts: np.ndarray | None = None
        self._entropies: np.ndarray | None = None

    def start_recording(self, model: BaseAlgorithm) -> None:
        """Begin an empty rollout from the model's current observations, as they were before `VecNormalize`."""
        env: Any = model.env
        observations, space = model._last_obs, None
        if normalizer := model.get_vec_normalize_env():
            if not isinstance(normalizer.venv, _KeepRawFinalObservations):
                normalizer.venv = _KeepRawFinalObservations(normalizer.venv)
            env, observations = normalizer.venv, normalizer.old_obs
            space = _restore_image_spaces(env.observation_space, observations)

        # Off-policy algorithms set `_last_episode_starts` only at a reset, so a second `learn` relies on the rollout's.
        episode_starts: Any = model._last_episode_starts
        if episode_starts is self._initial_episode_starts and model.num_timesteps == self._timestep:
            episode_starts = self.rollout.episode_starts[self.rollout.size]
        self._initial_episode_starts, self._timestep = model._last_episode_starts, model.num_timesteps

        codec = resolve_observation_spec(env, space)
        step_count = model.n_steps if isinstance(model, OnPolicyAlgorithm) else _OFF_POLICY_STEP_COUNT
        step_count = min(step_count, count_batch_steps(codec, env.num_envs))
        self.rollout = Rollout(codec, resolve_space_spec(env.action_space), step_count, env.num_envs)
        self.rollout.start(observations, episode_starts)
        self._is_shared = False

    def share_rollout(self, rollout: Rollout) -> None:
        """Stop recording, and show callbacks `rollout`, to which the model adds each step after their `on_step`."""
        self.rollout, self._is_shared, self._initial_episode_starts = rollout, True, None

    def release_rollout(self, model: BaseAlgorithm) -> None:
        """Undo `share_rollout`, if it is in effect."""
        if self._is_shared:
            self.start_recording(model)

    def record_step(self, model: BaseAlgorithm, step: dict[str, Any]) -> np.ndarray:
        """Add the step in a callback's `locals`, unless it is there already. Return the env's own rewards [env]."""
        if self._is_shared:
            return step["rewards"]
        normalizer = model.get_vec_normalize_env()
        rewards = normalizer.old_reward if normalizer else step["rewards"]
        if self._timestep != model.num_timesteps:
            self._timestep, self._entropies = model.num_timesteps, None
            if self.rollout.is_full:
                self.rollout = self.rollout.create_next()
            actions = step["clipped_actions"] if "clipped_actions" in step else step["actions"]
            observations, key = (normalizer.old_obs, _RAW_FINAL_KEY) if normalizer else (step["new_obs"], _FINAL_KEY)
            add_vec_step(self.rollout, actions, observations, rewards, step["dones"], step["infos"], key)
        return rewards

    def set_entropies(self, entropies: np.ndarray | None) -> None:
        """Provide the result of `get_entropies` until the next step. With None it is computed on demand."""
        self._entropies = entropies

    def get_entropies(self, model: OnPolicyAlgorithm) -> np.ndarray:
        """Return the acting policy's entropies [step, env] for the model's full rollout buffer."""
        if self._is_shared:
            return self.rollout.entropies
        if self._entropies is None:
            self._entropies = compute_buffer_entropies(model)
        return self._entropies


_recorders: WeakKeyDictionary[BaseAlgorithm, RolloutRecorder] = WeakKeyDictionary()  # `save` pickles attributes


def get_recorder(model: BaseAlgorithm) -> RolloutRecorder:
    """Return the recorder of `model`, which is created on first use."""
    return _recorders.setdefault(model, RolloutRecorder())


class RolloutCallback(BaseCallback):
    """A callback that reads its model's rollout.

    A subclass calls `_record_step` in each `_on_step`. It calls `_read_transitions` there if the rollout is full, and
    in `_on_rollout_end` if `is_on_policy`, since the rollout may be replaced after either.

    Attributes:
        recorder: the model's.
        is_on_policy: whether the model has a rollout buffer.
    """

    recorder: RolloutRecorder
    _read_rollout: Rollout | None = None
    _read_step_count = 0

    def _on_training_start(self) -> None:
        self.recorder, self.is_on_policy = get_recorder(self.model), isinstance(self.model, OnPolicyAlgorithm)
        self.recorder.start_recording(self.model)

    @abstractmethod
    def _on_step(self) -> bool: ...

    def _record_step(self) -> np.ndarray:
        """Return the env's own rewards [env] of the current step."""
        return self.recorder.record_step(self.model, self.locals)

    def _read_transitions(self, actors: np.ndarray) -> Iterator[Transitions]:
        """Return the transitions that this callback has not read yet, in batches. `actors` holds each env's id."""
        rollout = self.recorder.rollout
        start = self._read_step_count if rollout is self._read_rollout else 0
        self._read_rollout, self._read_step_count = rollout, rollout.size
        return rollout.iterate_transitions(start, actors)


class _KeepRawFinalObservations(TransparentVecEnv):
    """VecNormalize replaces final observations with clipped ones, from which the originals cannot be recovered."""

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        for env in dones.nonzero()[0]:
            infos[env][_RAW_FINAL_KEY] = infos[env].get(_FINAL_KEY)
        return observations, rewards, dones, infos


def _restore_image_spaces(space: spaces.Space, observations: Any) -> spaces.Space:
    """VecNormalize rewrites the images of a Dict space in place, in the env that it wraps too."""
    if not isinstance(space, spaces.Dict):
        return space
    image_keys = {key for key, leaf in space.items() if observations[key].dtype == np.uint8 != leaf.dtype}
    return spaces.Dict(
        {key: spaces.Box(0, 255, leaf.shape, np.uint8) if key in image_keys else leaf for key, leaf in space.items()}
    )
