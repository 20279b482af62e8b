"""Vector envs that derive from `gymnasium.Env`, as Isaac Lab's do."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

_REQUIRED_ATTRIBUTES = "num_envs", "single_observation_space", "single_action_space"


class _BatchedEnv(VectorEnv):
    def __init__(self, env: gym.Env) -> None:
        self._env, self.metadata, self.render_mode = env, env.metadata, env.render_mode
        for name in _REQUIRED_ATTRIBUTES:
            setattr(self, name, env.get_wrapper_attr(name))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def unwrapped(self) -> Any:
        return self._env.unwrapped

    def get_attr(self, name: str) -> tuple[Any]:
        return (self._env.get_wrapper_attr(name),)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        return self._env.step(actions)

    def render(self) -> Any:
        return self._env.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()


def as_vector_env(env: VectorEnv | gym.Env) -> VectorEnv:
    """Return `env` as a `VectorEnv`. A `gymnasium.Env` must step a batch, and have `num_envs` and the single spaces.

    Raises:
        ValueError: if `env` is neither.
    """
    if isinstance(env, VectorEnv):
        return env
    if not is_batched_env(env):
        raise ValueError(
            f"expected a Gymnasium vector env, not {env}: use IntrinsicReward for one env, and VecIntrinsicReward for "
            "an SB3 VecEnv"
        )
    return _BatchedEnv(env)


def is_batched_env(env: object) -> bool:
    """Return whether `env` is a `gymnasium.Env` with the attributes of a vector env."""
    return isinstance(env, gym.Env) and all(map(env.has_wrapper_attr, _REQUIRED_ATTRIBUTES))
