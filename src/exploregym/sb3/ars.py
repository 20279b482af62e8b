"""sb3-contrib's ARS, corrected so that it resumes and serves callbacks."""

from typing import Any

from sb3_contrib import ARS
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import safe_mean
from torch.nn.utils import parameters_to_vector


class ResumableARS(ARS):
    """`ARS` for one env, with the same arguments and update. `ARS.load` opens what it saves.

    It continues from loaded weights, which `ARS` resets, and keeps its schedules in a second `learn`. It gives
    callbacks the `locals` of each step, and logs the success rate.
    """

    weights: Any

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self.weights = parameters_to_vector(self.policy.parameters()).detach()

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        super()._update_current_progress_remaining(num_timesteps, self._total_timesteps)

    def _trigger_callback(
        self, _locals: dict[str, Any], _globals: dict[str, Any], callback: BaseCallback, n_envs: int
    ) -> None:
        step = {name: _locals[name] for name in ("actions", "rewards", "dones", "infos")}
        callback.update_locals(step | {"new_obs": _locals["new_observations"]})
        super()._trigger_callback(_locals, _globals, callback, n_envs)
        if _locals["done"] and "is_success" in _locals["info"] and self.ep_success_buffer is not None:
            self.ep_success_buffer.append(_locals["info"]["is_success"])

    def dump_logs(self) -> None:
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        super().dump_logs()
