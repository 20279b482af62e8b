"""The compiled backend for SB3's perceptron policies, on SB3's own rollout buffer."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.distributions import (
    CategoricalDistribution,
    DiagGaussianDistribution,
    StateDependentNoiseDistribution,
)
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from exploregym.networks.compiled.mlp import CompiledMlp
from exploregym.networks.compiled.mlp_policy import (
    CATEGORICAL,
    DIAGONAL_GAUSSIAN,
    STATE_DEPENDENT_EPSILON,
    STATE_DEPENDENT_GAUSSIAN,
)
from exploregym.networks.inspection import has_replaced_method, is_customized, is_eager, overrides_methods
from exploregym.sb3.distributions import is_unmodified
from exploregym.sb3.mlp_inputs import ObservationFlattener
from exploregym.training.mlp_update import update_mlp
from exploregym.training.ppo_loss import PPOLossConfig, PPOSamples

_DISTRIBUTIONS: dict[type, int] = {
    CategoricalDistribution: CATEGORICAL,
    DiagGaussianDistribution: DIAGONAL_GAUSSIAN,
    StateDependentNoiseDistribution: STATE_DEPENDENT_GAUSSIAN,
}
_STATE_DEPENDENT_OPTIONS = {
    "bijector": None,
    "use_expln": False,
    "learn_features": False,
    "epsilon": STATE_DEPENDENT_EPSILON,
}
_MAX_BUFFER_ENTRIES = 2**26  # an update holds the whole buffer as float32, where SB3 converts one minibatch at a time


class MlpBackend:
    """Acts and updates for an unmodified `MlpPolicy`, `MultiInputPolicy` or `RescaledMlpPolicy` on the CPU.

    It draws the same random numbers as SB3, so a seeded run equals SB3's up to rounding. Create it with `from_policy`,
    and keep it in a `ModuleCache`. The caller of `act` and `evaluate` checks `can_act` and holds `single_blas_thread`.

    Attributes:
        name: "compiled".
    """

    name = "compiled"

    def __init__(self, policy: ActorCriticPolicy, flattener: ObservationFlattener, network: CompiledMlp) -> None:
        self._policy, self._flattener, self._network = policy, flattener, network
        self._distribution: Any = policy.action_dist
        self._distribution_class = type(policy.action_dist)

    @classmethod
    def from_policy(cls, policy: ActorCriticPolicy) -> Self | None:
        """Return the backend, or None unless the modules of `policy` are exactly those that it implements."""
        if not isinstance(policy, ActorCriticPolicy) or overrides_methods(policy, ActorCriticPolicy):
            return None
        hidden, distribution = policy.mlp_extractor, _DISTRIBUTIONS.get(type(policy.action_dist))
        if type(hidden) is not MlpExtractor or {type(hidden.policy_net), type(hidden.value_net)} != {nn.Sequential}:
            return None
        flattener = ObservationFlattener.from_policy(policy)
        if flattener is None or distribution is None or policy.squash_output or is_customized(policy):
            return None
        actor, critic = [*hidden.policy_net, policy.action_net], [*hidden.value_net, policy.value_net]
        log_std = getattr(policy, "log_std", None)
        network = CompiledMlp.from_modules(actor, critic, flattener.category_counts, distribution, log_std)
        if network is None or {*map(id, network.parameters)} != {*map(id, policy.parameters())}:
            return None
        return cls(policy, flattener, network) if policy.value_net.out_features == 1 else None

    def can_act(self) -> bool:
        """Return whether the state that a `ModuleCache` does not watch is still what the backend implements."""
        if not is_eager() or not is_unmodified(self._distribution, self._distribution_class):
            return False
        is_state_dependent = self._network.spec.distribution == STATE_DEPENDENT_GAUSSIAN
        if is_state_dependent and not _STATE_DEPENDENT_OPTIONS.items() <= vars(self._distribution).items():
            return False
        return self._network.get_weights() is not None

    def can_update(self, buffer: RolloutBuffer) -> bool:
        """Return whether `buffer` and the policy's optimiser are exactly those that `update` implements."""
        if type(buffer) not in (RolloutBuffer, DictRolloutBuffer) or has_replaced_method(buffer):
            return False
        entry_count = buffer.buffer_size * buffer.n_envs * len(self._flattener.category_counts)
        return entry_count <= _MAX_BUFFER_ENTRIES and self._network.get_adam_state(self._policy.optimizer) is not None

    def act(self, observations: Any, env_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return sampled actions [env, *action shape], and each env's log probability, entropy and value as a row."""
        actions, results = self._network.act(
            self._flattener.flatten(observations, env_count), self._draw_noise(env_count).numpy()
        )
        if self._network.spec.distribution == CATEGORICAL:
            return actions[:, 0].astype(np.int64), results
        return actions.reshape(env_count, *self._policy.action_space.shape), results  # type: ignore[misc]

    def evaluate(self, observations: Any, row_count: int) -> np.ndarray:
        """Return the values [row, 1] of a batch of `row_count` observations."""
        return self._network.compute_values(self._flattener.flatten(observations, row_count))

    def update(
        self, buffer: RolloutBuffer, config: PPOLossConfig, orders: Iterable[np.ndarray], batch_size: int
    ) -> Iterator[np.ndarray]:
        """Update as `Backend.update` does, on a full `buffer` whose arrays still have the shape [step, env, ...]."""
        count = buffer.buffer_size * buffer.n_envs
        action_width = 1 if self._network.spec.distribution == CATEGORICAL else self._network.noise_shape[1]

        def flatten(array: np.ndarray, *shape: int) -> np.ndarray:
            return np.ascontiguousarray(array, np.float32).reshape(count, *shape)

        samples = PPOSamples(
            flatten(buffer.actions, action_width),
            flatten(buffer.log_probs),
            flatten(buffer.advantages),
            flatten(buffer.values, 1),
            flatten(buffer.returns, 1),
        )
        adam: Any = self._network.get_adam_state(self._policy.optimizer)
        entries = self._flattener.flatten(buffer.observations, count)
        return update_mlp(self._network, adam, entries, samples, config, orders, batch_size)

    def _draw_noise(self, env_count: int) -> torch.Tensor:
        if self._network.spec.distribution == CATEGORICAL:  # what `torch.multinomial` draws for one sample
            return torch.empty(env_count, *self._network.noise_shape, dtype=torch.float32).exponential_()
        if self._network.spec.distribution == DIAGONAL_GAUSSIAN:
            return torch.randn(env_count, *self._network.noise_shape, dtype=torch.float32)
        matrices = self._distribution.exploration_matrices
        has_own_matrices = 1 < env_count == len(matrices)
        return (matrices if has_own_matrices else self._distribution.exploration_mat[None]).detach()
