"""Translates an env's `success` flags into the `is_success` that SB3 logs."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class SuccessTracker:
    """Sets `is_success` in the last info of each episode to whether `success` was true at any of its steps.

    An `is_success` that the env reports itself is kept.

    Attributes:
        has_flags: whether any info so far has had the key `success`.
    """

    def __init__(self) -> None:
        self.has_flags = False
        self._successful_envs: set[int] = set()

    def record_info(self, env: int, done: bool, info: dict[str, Any]) -> None:
        """Read the `info` of one step of the env with this index, and modify it if the episode is `done`."""
        if "success" in info:
            self.has_flags = True
            if info["success"]:
                self._successful_envs.add(env)
        if done and self.has_flags:
            info.setdefault("is_success", env in self._successful_envs)
            self._successful_envs.discard(env)

    def record_step(self, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> None:
        """Read one step of a VecEnv. Until a flag appears, only the first env and finished episodes are checked."""
        if self.has_flags or "success" in infos[0] or np.count_nonzero(dones):
            for env, (done, info) in enumerate(zip(dones.tolist(), infos, strict=True)):
                self.record_info(env, done, info)
