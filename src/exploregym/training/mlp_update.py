"""PPO's update of a `CompiledMlp`. It bypasses torch: each epoch is one compiled call."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from exploregym._utils.hashing import find_unique_rows
from exploregym._utils.jit import jit_fast_math
from exploregym.networks.compiled.adam import AdamState, apply_adam_step
from exploregym.networks.compiled.dense import select_unique_indices, take_rows
from exploregym.networks.compiled.mlp import CompiledMlp
from exploregym.networks.compiled.mlp_passes import MlpSpec
from exploregym.networks.compiled.mlp_policy import backward_policy, evaluate_policy, forward_policy
from exploregym.training.compiled_backend import STATISTIC_COUNT, EpochResult, differentiate_loss, run_epochs
from exploregym.training.ppo_loss import KL_INDEX, KL_STOP_FACTOR, PPOLossConfig, PPOSamples


def update_mlp(
    network: CompiledMlp,
    adam: AdamState,
    entries: np.ndarray,
    samples: PPOSamples[np.ndarray],
    config: PPOLossConfig,
    orders: Iterable[np.ndarray],
    batch_size: int,
) -> Iterator[np.ndarray]:
    """Update as `Backend.update` does. The network runs once for each distinct observation of a minibatch.

    Args:
        network: the actor and the critic.
        adam: the result of `network.get_adam_state`.
        entries: the observations, [sample, entry].
        samples: float32 arrays, whose actions have the shape [sample, entry].
        config, orders, batch_size: as for `Backend.update`.
    """
    columns, values = network.encode(entries)
    unique_indices, inverse_indices = find_unique_rows(columns, values)
    inputs = columns, values, unique_indices[inverse_indices]
    return run_epochs(network, partial(_run_epoch, adam, network.spec, *inputs, samples, config, batch_size), orders)


@jit_fast_math
def _run_epoch(
    adam: AdamState,
    spec: MlpSpec,
    columns: np.ndarray,
    values: np.ndarray,
    input_indices: np.ndarray,
    samples: PPOSamples[np.ndarray],
    config: PPOLossConfig,
    batch_size: int,
    order: np.ndarray,
    gradient: np.ndarray,
) -> EpochResult:
    """Take a step for each minibatch of `order`. `gradient` is returned if no step is taken."""
    statistics = np.zeros((-(-len(order) // batch_size), STATISTIC_COUNT))
    for batch in range(len(statistics)):
        rows = order[batch * batch_size : (batch + 1) * batch_size]
        selected, output_indices = select_unique_indices(input_indices, rows, len(values))
        batch_columns, batch_values = take_rows(columns, selected), take_rows(values, selected)
        cache = forward_policy(adam.weights, spec, batch_columns, batch_values)
        actions = take_rows(samples.actions, rows)
        results = evaluate_policy(spec, cache, output_indices, actions)
        grad_results = differentiate_loss(results, rows, samples, config, statistics[batch])
        if statistics[batch, KL_INDEX] > KL_STOP_FACTOR * config.target_kl:
            return statistics[: batch + 1], gradient, True
        gradient = backward_policy(
            adam.weights, spec, batch_columns, batch_values, cache, output_indices, actions, grad_results
        )
        apply_adam_step(adam, gradient, config.max_grad_norm)
    return statistics, gradient, False
