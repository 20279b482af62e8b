"""What surrounds a bonus wrapper. It has no reference to outer wrappers or to the model, so it reads the call stack."""

import json
import multiprocessing
import os
import re
import sys
import warnings
from collections.abc import Callable, Container, Mapping
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from exploregym.bonuses.base import Bonus
from exploregym.bonuses.registry import BonusSpec, make_bonus
from exploregym.wrappers.episode_returns import CorrectedReturn, TaskReturnInfo, corrected_recorders

_VECTOR_CONSTRUCTORS = {"DummyVecEnv.__init__", "SyncVectorEnv.__init__"}
_VECTOR_RESETS = {"DummyVecEnv.reset", "DummyVecEnv.step_wait", "SyncVectorEnv.reset", "SyncVectorEnv.step"}
_WORKER_RECEIVERS = {"AsyncVectorEnv.reset_wait", "SubprocVecEnv.reset", "SubprocVecEnv.step_wait"}
_RESET_CALLERS = {
    "BaseAlgorithm._setup_learn",
    "Monitor.reset",
    "RecordEpisodeStatistics.reset",
    "VecMonitor.step_wait",
    "evaluate_policy",
}
_shared_bonuses: WeakKeyDictionary[object, dict[str, Bonus]] = WeakKeyDictionary()  # by vector env


def _find_frames(function_names: Container[str]) -> list[FrameType]:
    """Return the frames of the callers that have these qualified names, the innermost first."""
    frames, frame = [], sys._getframe().f_back
    while frame:
        if frame.f_code.co_qualname in function_names:
            frames.append(frame)
        frame = frame.f_back
    return frames


def make_shared_bonus(spec: BonusSpec, depth: int) -> Bonus:
    """Return the bonus for `spec`. While one DummyVecEnv or SyncVectorEnv builds its envs, equal specs share one.

    `depth` is the number of bonus wrappers inside this one, so that stacked wrappers stay separate.
    """
    if isinstance(spec, Bonus) or not (frames := _find_frames(_VECTOR_CONSTRUCTORS)):
        return make_bonus(spec)

    def identify_object(value: object) -> object:
        """An env factory creates its lambdas and modules anew at each call, so they are compared by code or repr."""
        if isinstance(value, Bonus) or hasattr(value, "__code__"):
            return id(getattr(value, "__code__", value))
        return re.sub(r" at 0x\w+", "", repr(value))

    key = json.dumps([spec, depth], sort_keys=True, default=identify_object)
    bonuses = _shared_bonuses.setdefault(frames[0].f_locals["self"], {})
    if key not in bonuses:
        bonuses[key] = make_bonus(spec)
    return bonuses[key]


def find_env_count() -> int | None:
    """Return `num_envs` of the DummyVecEnv or SyncVectorEnv that is resetting an env, or None if there is none."""
    return next((frame.f_locals["self"].num_envs for frame in _find_frames(_VECTOR_RESETS)), None)


def is_worker_process() -> bool:
    """Return whether this process is a worker of a SubprocVecEnv or an AsyncVectorEnv."""
    target_module = getattr(getattr(multiprocessing.current_process(), "_target", None), "__module__", "")
    return target_module.endswith(("subproc_vec_env", "async_vector_env"))


def check_worker_bonus(bonus: Bonus) -> None:
    """Warn that a worker's bonus is not shared, or raise `ValueError` if it was created in another process."""
    advice = "wrap the whole vector env in VecIntrinsicReward or VectorIntrinsicReward, or use IntrinsicRewardCallback"
    if bonus.creator_pid != os.getpid():
        raise ValueError(f"worker processes cannot share one bonus, and each would learn alone: {advice}")
    warnings.warn(f"each worker process has a bonus of its own; to share one, {advice}", stacklevel=3)


def check_algorithm(model: object) -> None:
    """Raise `ValueError` if the SB3 algorithm `model` does not train on the rewards of the env's steps."""
    class_names = {
        cls.__name__ for item in (model, getattr(model, "replay_buffer", None)) for cls in type(item).__mro__
    }
    if "HerReplayBuffer" in class_names:
        raise ValueError("HerReplayBuffer recomputes rewards and would drop the bonus: use a plain replay buffer")
    if "ARS" in class_names:
        raise ValueError(
            "ARS trains on the returns that it logs, which leave out the bonus: use an algorithm with a rollout or a "
            "replay buffer, such as PPO or SAC"
        )


def check_model() -> None:
    """Call `check_algorithm` on the model whose `learn` is resetting the env, if there is one."""
    for frame in _find_frames({"BaseAlgorithm._setup_learn"}):
        check_algorithm(frame.f_locals["self"])


def is_evaluating_without_monitor() -> bool:
    """Return whether the caller is SB3's `evaluate_policy`, and sums the rewards of the steps itself."""
    return any(frame.f_locals.get("is_monitor_wrapped") is False for frame in _find_frames({"evaluate_policy"})[:1])


def check_reset_callers() -> bool:
    """Check what is resetting an `IntrinsicReward`, and return `is_evaluating_without_monitor()`.

    Raises:
        ValueError: if the model would drop the bonus, or a recorder would report shaped returns.
    """
    is_evaluating = False
    for frame in _find_frames(_RESET_CALLERS):
        caller: Any = frame.f_locals.get("self")
        match frame.f_code.co_qualname:
            case "evaluate_policy":
                is_evaluating = is_evaluating_without_monitor()
                if is_evaluating and getattr(frame.f_locals["env"], "norm_reward", False):
                    raise ValueError(
                        "evaluate_policy would report returns that VecNormalize scales by the statistics of shaped "
                        "rewards: wrap each env in Monitor, or set norm_reward=False for the evaluation"
                    )
            case "BaseAlgorithm._setup_learn":
                check_algorithm(caller)
            case "Monitor.reset" if caller.results_writer:
                raise ValueError(
                    "a Monitor outside IntrinsicReward would write shaped returns to its file: use "
                    "IntrinsicReward(Monitor(env, filename)), or make_vec_env(..., wrapper_class=IntrinsicReward)"
                )
            case "RecordEpisodeStatistics.reset" if isinstance(caller, VectorEnv):
                raise ValueError(
                    "a vector RecordEpisodeStatistics over envs in IntrinsicReward would report shaped returns: use "
                    "RecordEpisodeStatistics(VectorIntrinsicReward(envs)), or record each env before it is vectorised"
                )
            case _ if _has_missed_correction(caller):
                raise _make_replaced_info_error(type(caller).__name__)
    return is_evaluating


def check_vector_recorders() -> None:
    """Raise `ValueError` if the vector recorder that is stepping has recorded episodes, none of them corrected."""
    for frame in _find_frames({"RecordEpisodeStatistics.step", "VecMonitor.step_wait"}):
        recorder = frame.f_locals["self"]
        if not isinstance(recorder, Env) and recorder.episode_count and recorder not in corrected_recorders:
            raise _make_replaced_info_error(type(recorder).__name__)


def _make_replaced_info_error(recorder_name: str) -> ValueError:
    return ValueError(
        f"a wrapper between the bonus wrapper and {recorder_name} replaces the info dict, so shaped returns would be "
        "reported: put the recorder inside the bonus wrapper with none outside, or update the info in place"
    )


def _is_replaced_final_info(info: Mapping[str, Any]) -> bool:
    return "terminal_observation" in info and not isinstance(info, TaskReturnInfo)


def _has_missed_correction(recorder: Any) -> bool:
    """Return whether the latest episode reached `recorder` in an info that is not a `TaskReturnInfo`."""
    if hasattr(type(recorder), "step_wait"):  # VecMonitor has yet to see the episode that DummyVecEnv is resetting
        frames = _find_frames({"DummyVecEnv.step_wait"})[:1]
        infos = [frame.f_locals["self"].buf_infos[frame.f_locals["env_idx"]] for frame in frames]
        return any(map(_is_replaced_final_info, infos))
    history = vars(recorder).get("return_queue", recorder.episode_returns)  # RecordEpisodeStatistics, or Monitor
    return len(history) > 0 and not isinstance(history[-1], CorrectedReturn)


class WorkerResetInfo(dict[str, Any]):
    """The info of a reset in a worker. Unpickling it checks the callers in the main process, and gives a plain dict.

    Args:
        info: the entries.
        has_schedule: whether the wrapper's beta or task weight is a schedule.
    """

    def __init__(self, info: Mapping[str, Any], has_schedule: bool) -> None:
        super().__init__(info)
        step_infos = [frame.f_locals.get("info", {}) for frame in _find_frames({"_worker"})]  # SubprocVecEnv's loop
        self._flags = has_schedule, any(map(_is_replaced_final_info, step_infos))

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return _receive_reset_info, (dict(self), *self._flags)


def _receive_reset_info(info: dict[str, Any], has_schedule: bool, is_info_replaced: bool) -> dict[str, Any]:
    try:
        if has_schedule and any(frame.f_locals["self"].num_envs > 1 for frame in _find_frames(_WORKER_RECEIVERS)):
            raise ValueError(
                "IntrinsicReward in a worker process cannot count the other workers' steps towards total_timesteps: "
                "for a schedule, use VecIntrinsicReward, VectorIntrinsicReward or IntrinsicRewardCallback"
            )
        if is_info_replaced and _find_frames({"VecMonitor.step_wait"}):
            raise _make_replaced_info_error("VecMonitor")
        if check_reset_callers():
            raise ValueError("evaluate_policy would report shaped returns: wrap each env in Monitor")
    except ValueError:
        for frame in _find_frames(_WORKER_RECEIVERS):  # or `close` would wait for this reply again
            if isinstance(envs := frame.f_locals["self"], AsyncVectorEnv):
                envs._state = AsyncState.DEFAULT
            else:
                envs.waiting = False
        raise
    return info
