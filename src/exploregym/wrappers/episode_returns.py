"""Makes an episode recorder outside a bonus wrapper report the task's return, and not the sum of shaped rewards."""

import copy
import sys
from collections.abc import Mapping
from typing import Any, Self
from weakref import WeakSet

import gymnasium as gym
import numpy as np

corrected_recorders: WeakSet[object] = WeakSet()  # vector recorders that have received a `TaskReturnInfo`


class CorrectedReturn(float):
    """Marks an entry of a recorder's history that `TaskReturnInfo` has corrected."""


class ReturnTracker:
    """Sums one env's task rewards over the episodes of each outer wrapper, which may differ from the env's own.

    A wrapper may step inside its `reset`, or end an episode without resetting the env. So from the end of an episode
    until the first step outside a `reset`, the tracker reads from the call stack which wrappers are resetting.
    """

    def __init__(self) -> None:
        self._total, self._is_between_episodes = 0.0, False
        self._offsets: dict[int | None, float] = {}  # `_total` at episode start, by wrapper id; None for the VecEnv

    def record_reset(self) -> None:
        """Restart the return of each outer wrapper that is resetting."""
        self._offsets = {key: offset - self._total for key, offset in self._offsets.items()}
        self._total = 0.0
        self._update_offsets()

    def record_step(self, task_reward: float) -> float:
        """Add `task_reward`, and return the task's return of the VecEnv's episode so far."""
        self._total += task_reward
        if self._is_between_episodes:
            self._update_offsets()
        return self._total - self._offsets.get(None, 0.0)

    def finish_episode(self, wrapper_id: int | None) -> float:
        """Return and restart the task's return of the wrapper with this `id`, or of the VecEnv for None."""
        task_return = self._total - self._offsets.get(wrapper_id, 0.0)
        self._offsets[wrapper_id], self._is_between_episodes = self._total, True
        return task_return

    def _update_offsets(self) -> None:
        is_resetting: dict[int | None, bool] = {}
        frame = sys._getframe().f_back
        while frame:
            name = frame.f_code.co_name
            if name in ("reset", "step") and isinstance(env := frame.f_locals.get("self"), gym.Env):
                is_resetting[id(env)] = is_resetting[None] = name == "reset"
            frame = frame.f_back
        self._offsets = {key: self._total if is_resetting[key] else self._offsets.get(key, 0.0) for key in is_resetting}
        self._is_between_episodes = any(is_resetting.values())


class TaskReturnInfo(dict[str, Any]):
    """An info that corrects the episode statistics that a recorder stores in it, and the recorder's own history.

    `r` becomes the task's return, and `shaped_r` keeps the recorder's sum.

    Args:
        info: the entries.
        task_return: of the episode so far. For a vector env it is an array, with 0 for unfinished episodes.
        tracker: for a single env, supplies the returns of recorders that are Gymnasium wrappers. It is not pickled.
    """

    __slots__ = ("task_return", "tracker")

    def __new__(cls, /, *arguments: object, **entries: object) -> Any:
        """Return a plain dict for `type(info)(**entries)`, with which Gymnasium's `NumpyToTorch` copies an info."""
        return dict.__new__(cls) if arguments else entries

    def __init__(self, info: Mapping[str, Any], task_return: Any, tracker: ReturnTracker | None = None) -> None:
        dict.__init__(self, info)
        self.task_return, self.tracker = task_return, tracker

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (dict(self), self.task_return)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        entries = {key: copy.deepcopy(value, memo) for key, value in self.items()}
        return type(self)(entries, self.task_return, self.tracker)

    def copy(self) -> Self:
        return type(self)(self, self.task_return, self.tracker)

    __copy__ = copy

    def __setitem__(self, key: str, value: Any) -> None:
        if type(value) is dict and "r" in value and "l" in value and "shaped_r" not in value:
            caller, task_return = sys._getframe(1), self.task_return
            recorder: Any = caller.f_locals.get("self")
            if self.tracker and isinstance(recorder, gym.Env):
                task_return = self.tracker.finish_episode(id(recorder))
            match caller.f_code.co_qualname:
                case "Monitor.step":
                    recorder.episode_returns[-1] = CorrectedReturn(task_return)
                case "RecordEpisodeStatistics.step" if isinstance(recorder, gym.Env):  # it fills `return_queue` next
                    vars(recorder)["episode_returns"] = CorrectedReturn(task_return)
                case "RecordEpisodeStatistics.step":
                    np.copyto(recorder.episode_returns, task_return, where=value["l"] > 0)
                    corrected_recorders.add(recorder)
                case "VecMonitor.step_wait":
                    corrected_recorders.add(recorder)
            shaped_return, value["r"] = value["r"], task_return  # VecMonitor writes `value` to its file next
            value = value | {"shaped_r": shaped_return}
        elif key == "terminal_observation" and self.tracker and key not in self:  # a VecEnv resets the env next
            self.tracker.finish_episode(None)
        dict.__setitem__(self, key, value)
