"""A VecEnv wrapper that only the training env needs."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs

_Wrapper: Any = VecEnvWrapper


def list_vec_wrappers[W](venv: VecEnv, wrapper_class: type[W]) -> list[W]:
    """Return the layers of `venv` that are instances of `wrapper_class`, also inside a `TransparentVecEnv`."""
    wrappers: list[W] = []
    while isinstance(venv, VecEnvWrapper | TransparentVecEnv):
        wrappers += [venv] if isinstance(venv, wrapper_class) else []
        venv = venv.venv
    return wrappers


class TransparentVecEnv(VecEnv):
    """Wraps `venv` without being a `VecEnvWrapper`, each of which EvalCallback expects in the evaluation env too."""

    def __init__(self, venv: VecEnv) -> None:
        self.venv = venv
        super().__init__(venv.num_envs, venv.observation_space, venv.action_space)

    seed, set_options, step_async, close = _Wrapper.seed, _Wrapper.set_options, _Wrapper.step_async, _Wrapper.close
    render, get_images, env_method = _Wrapper.render, _Wrapper.get_images, _Wrapper.env_method
    has_attr, get_attr, set_attr = _Wrapper.has_attr, _Wrapper.get_attr, _Wrapper.set_attr

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        has_monitor = wrapper_class is Monitor and bool(list_vec_wrappers(self.venv, VecMonitor))
        return [is_wrapped or has_monitor for is_wrapped in self.venv.env_is_wrapped(wrapper_class, indices)]

    @property
    def unwrapped(self) -> VecEnv:
        return self.venv.unwrapped

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "venv":
            raise AttributeError(name)
        return getattr(self.venv, name)
