"""The entropy of the policy that filled an SB3 rollout buffer, for each on-policy algorithm."""

from math import prod
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor

from exploregym._utils.tensors import map_leaves
from exploregym.sb3.policies import MiniGridPolicy

_MAX_BATCH_BYTES = 2**21  # of observations, whose activations are far larger


@torch.no_grad()
def compute_buffer_entropies(model: OnPolicyAlgorithm) -> np.ndarray:
    """Return the entropies [step, env] for the model's full rollout buffer, before the update flattens it."""
    buffer = model.rollout_buffer
    leaves = buffer.observations.values() if isinstance(buffer.observations, dict) else [buffer.observations]
    step_count = max(1, _MAX_BATCH_BYTES // sum(prod(leaf.shape[1:]) * leaf.dtype.itemsize for leaf in leaves))
    starts = range(0, buffer.buffer_size, step_count)
    batches = [_compute_entropies(model, slice(start, start + step_count)) for start in starts]
    return torch.cat(batches).cpu().numpy().reshape(buffer.buffer_size, buffer.n_envs)


def _compute_entropies(model: Any, steps: slice) -> torch.Tensor:
    buffer, policy = model.rollout_buffer, model.policy

    def get_rows(array: np.ndarray) -> np.ndarray:
        return array[steps].reshape(-1, *array.shape[2:])

    observations = obs_as_tensor(map_leaves(get_rows, buffer.observations), model.device)
    if isinstance(policy, MiniGridPolicy):  # its `evaluate_actions` is faster than `get_distribution`
        entropies = policy.evaluate_actions(observations, buffer.to_torch(get_rows(buffer.actions)).flatten())[2]
    elif hasattr(buffer, "hidden_states_pi"):  # each sample is a sequence of one step, from its stored state
        states = buffer.hidden_states_pi, buffer.cell_states_pi
        lstm_states = tuple(buffer.to_torch(state[steps]).transpose(0, 1).flatten(1, 2) for state in states)
        episode_starts = buffer.to_torch(get_rows(buffer.episode_starts))
        entropies = policy.get_distribution(observations, lstm_states, episode_starts)[0].entropy()
    elif hasattr(buffer, "action_masks"):
        entropies = policy.get_distribution(observations, get_rows(buffer.action_masks)).entropy()
    else:
        entropies = policy.get_distribution(observations).entropy()
    # A squashed Gaussian has no closed form. As in SB3's loss, the sampled action gives an estimate.
    return -buffer.to_torch(get_rows(buffer.log_probs)) if entropies is None else entropies
