"""SB3's `collect_rollouts`, with an `MlpBackend` in place of the policy's modules."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from exploregym._utils.tensors import map_leaves
from exploregym.sb3.mlp_backend import MlpBackend
from exploregym.sb3.recording import get_recorder


def collect_mlp_rollout(
    model: PPO, get_backend: Callable[[], MlpBackend | None], env: VecEnv, callback: BaseCallback
) -> bool:
    """Fill the model's rollout buffer, and give callbacks the `locals` of SB3's loop.

    Args:
        model: the model that learns.
        get_backend: returns None once a callback has customised the policy, whose modules then finish the rollout.
        env, callback: as in SB3.

    Returns:
        False if a callback stopped training.
    """
    buffer, action_space = model.rollout_buffer, model.action_space
    model.policy.set_training_mode(False)
    buffer.reset()
    if model.use_sde:
        model.policy.reset_noise(env.num_envs)
    callback.on_rollout_start()
    callback.update_locals({"env": env, "rollout_buffer": buffer, "n_rollout_steps": model.n_steps})
    entropies = []
    for step in range(model.n_steps):
        if model.use_sde and model.sde_sample_freq > 0 and step % model.sde_sample_freq == 0:
            model.policy.reset_noise(env.num_envs)
        last_obs: Any = model._last_obs
        obs_tensor = map_leaves(torch.from_numpy, last_obs)
        if backend := get_backend():
            actions, results = backend.act(last_obs, env.num_envs)
            values, log_probs = torch.from_numpy(results[:, 2:].copy()), torch.from_numpy(results[:, 0].copy())
            entropies.append(results[:, 1])
        else:
            with torch.no_grad():
                action_tensor, values, log_probs = model.policy(obs_tensor)
            actions = action_tensor.numpy()
        is_box = isinstance(action_space, spaces.Box)
        clipped_actions = actions.clip(action_space.low, action_space.high) if is_box else actions  # type: ignore[attr-defined]
        new_obs, rewards, dones, infos = env.step(clipped_actions)
        model.num_timesteps += env.num_envs
        callback.update_locals(
            {
                "n_steps": step,
                "obs_tensor": obs_tensor,
                "values": values,
                "log_probs": log_probs,
                "actions": actions,
                "clipped_actions": clipped_actions,
                "new_obs": new_obs,
                "rewards": rewards,
                "dones": dones,
                "infos": infos,
            }
        )
        if not callback.on_step():
            return False
        model._update_info_buffer(infos, dones)
        for index in dones.nonzero()[0].tolist():
            final_observation = infos[index].get("terminal_observation")
            if final_observation is not None and infos[index].get("TimeLimit.truncated", False):
                rewards[index] += model.gamma * _predict_values(model, get_backend(), final_observation, 1).item()
        buffer.add(model._last_obs, actions, rewards, model._last_episode_starts, values, log_probs)  # type: ignore[arg-type]
        model._last_obs, model._last_episode_starts = new_obs, dones  # type: ignore[assignment]

    last_values = _predict_values(model, get_backend(), new_obs, env.num_envs)
    buffer.compute_returns_and_advantage(last_values, dones)
    get_recorder(model).set_entropies(np.stack(entropies) if len(entropies) == model.n_steps else None)
    callback.update_locals({"values": last_values, "n_steps": model.n_steps})
    callback.on_rollout_end()
    return True


def _predict_values(model: PPO, backend: MlpBackend | None, observations: Any, row_count: int) -> torch.Tensor:
    if backend:
        return torch.from_numpy(backend.evaluate(observations, row_count))
    with torch.no_grad():
        return model.policy.predict_values(model.policy.obs_to_tensor(observations)[0])
