"""The action distributions over the outputs of `forward_mlp`. Actions are float32 rows, also if they are categories.

Both Gaussians have the variances `square_features @ exp(2 * log_std)`. For generalised state-dependent exploration
(gSDE; Raffin et al., 2021) the features are the inputs of the actor's last layer, and no gradient flows into them.
The diagonal Gaussian has the single feature 1.
"""

from typing import NamedTuple

import numpy as np

from exploregym._utils.jit import jit_fast_math, jit_subroutine
from exploregym.networks.compiled.categorical import backward_actions, evaluate_actions
from exploregym.networks.compiled.dense import view_matrix
from exploregym.networks.compiled.gaussian import backward_gaussian, evaluate_gaussian
from exploregym.networks.compiled.mlp_passes import (
    INPUT_WIDTH,
    WIDTH,
    MlpSpec,
    backward_mlp,
    encode_inputs,
    forward_mlp,
    view_layer_inputs,
)

CATEGORICAL, DIAGONAL_GAUSSIAN, STATE_DEPENDENT_GAUSSIAN = range(3)
STATE_DEPENDENT_EPSILON = 1e-6  # added to each variance


class PolicyCache(NamedTuple):
    """The results of a forward pass, with a row for each row of its inputs."""

    outputs: np.ndarray  # the logits or the means, then the values
    activations: np.ndarray
    square_features: np.ndarray  # without columns if the actions are categorical
    feature_variances: np.ndarray  # [feature, action entry]: exp(2 * log_std)
    variances: np.ndarray  # [row, action entry]


@jit_subroutine
def forward_policy(weights: np.ndarray, spec: MlpSpec, columns: np.ndarray, values: np.ndarray) -> PolicyCache:
    """Return the distribution and the values for each row of the inputs."""
    outputs, activations = forward_mlp(weights, spec, columns, values)
    last_layer, is_state_dependent = spec.layers[spec.actor_index], spec.distribution == STATE_DEPENDENT_GAUSSIAN
    feature_count = last_layer[INPUT_WIDTH] if is_state_dependent else int(spec.distribution == DIAGONAL_GAUSSIAN)
    features = view_layer_inputs(last_layer, activations, values)
    square_features = np.empty((len(values), feature_count), np.float32)
    for row in range(len(values)):
        for feature in range(feature_count):
            square_features[row, feature] = features[row, feature] * features[row, feature] if is_state_dependent else 1
    feature_variances = np.empty((feature_count, last_layer[WIDTH]), np.float32)
    log_std = view_matrix(weights, len(weights) - feature_variances.size, feature_count, last_layer[WIDTH])
    for feature in range(feature_count):
        for entry in range(last_layer[WIDTH]):
            feature_variances[feature, entry] = np.exp(np.float32(2) * log_std[feature, entry])
    variances = np.empty((len(values), last_layer[WIDTH]), np.float32)
    if feature_count:
        np.dot(square_features, feature_variances, variances)
    if is_state_dependent:
        for row in range(len(values)):
            for entry in range(last_layer[WIDTH]):
                variances[row, entry] += STATE_DEPENDENT_EPSILON
    return PolicyCache(outputs, activations, square_features, feature_variances, variances)


@jit_subroutine
def _convert_to_categories(actions: np.ndarray) -> np.ndarray:
    categories = np.empty(len(actions), np.int64)
    for sample in range(len(actions)):
        categories[sample] = actions[sample, 0]
    return categories


@jit_subroutine
def evaluate_policy(spec: MlpSpec, cache: PolicyCache, output_indices: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return each sample's log probability, entropy and values as a row. Sample i has row `output_indices[i]`."""
    if spec.distribution != CATEGORICAL:
        return evaluate_gaussian(cache.outputs, cache.variances, output_indices, actions)
    action_count = spec.layers[spec.actor_index, WIDTH]
    return evaluate_actions(cache.outputs, action_count, output_indices, _convert_to_categories(actions))


@jit_subroutine
def backward_policy(
    weights: np.ndarray,
    spec: MlpSpec,
    columns: np.ndarray,
    values: np.ndarray,
    cache: PolicyCache,
    output_indices: np.ndarray,
    actions: np.ndarray,
    grad_results: np.ndarray,
) -> np.ndarray:
    """Return the gradient of `weights`, given that of the results of `evaluate_policy`."""
    gradient, (feature_count, width) = np.zeros(len(weights), np.float32), cache.feature_variances.shape
    if spec.distribution == CATEGORICAL:
        categories = _convert_to_categories(actions)
        grad_outputs = backward_actions(cache.outputs, width, output_indices, categories, grad_results)
    else:
        grad_outputs, grad_variances = backward_gaussian(
            cache.outputs, cache.variances, output_indices, actions, grad_results
        )
        grad_log_std = view_matrix(gradient, len(gradient) - feature_count * width, feature_count, width)
        np.dot(cache.square_features.T, grad_variances, grad_log_std)
        for feature in range(feature_count):
            for entry in range(width):
                grad_log_std[feature, entry] *= 2 * cache.feature_variances[feature, entry]
    backward_mlp(weights, spec, columns, values, cache.activations, grad_outputs, gradient)
    return gradient


@jit_fast_math
def sample_policy(
    weights: np.ndarray,
    spec_fields: tuple[np.ndarray, int, np.ndarray, int, int],
    entries: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the actions for observations, and their results from `evaluate_policy`.

    Args:
        weights: the flat parameters.
        spec_fields: an `MlpSpec` as a plain tuple, whose type numba resolves much faster at each call.
        entries: the observations, [row, entry].
        noise: [row or 1, feature, actor output]. It is standard exponential for categorical actions and standard
            normal for the diagonal Gaussian, each with one feature. For gSDE it holds the exploration matrices.

    Raises:
        ValueError: if a result is NaN, or a category is out of range.
    """
    spec = MlpSpec(*spec_fields)
    columns, values = encode_inputs(entries, spec.category_counts, spec.layers[0, INPUT_WIDTH], spec.max_slot_count)
    cache, last_layer = forward_policy(weights, spec, columns, values), spec.layers[spec.actor_index]
    outputs, features = cache.outputs, view_layer_inputs(last_layer, cache.activations, values)
    actions = np.zeros((len(entries), 1 if spec.distribution == CATEGORICAL else last_layer[WIDTH]), np.float32)
    for row in range(len(entries)):
        row_noise, max_score = noise[row % len(noise)], -np.inf
        for unit in range(last_layer[WIDTH]):
            if spec.distribution == CATEGORICAL:  # the Gumbel-max trick
                score = outputs[row, unit] - np.log(row_noise[0, unit])
                if score > max_score:
                    actions[row, 0], max_score = unit, score
            elif spec.distribution == DIAGONAL_GAUSSIAN:
                actions[row, unit] = outputs[row, unit] + np.sqrt(cache.variances[row, unit]) * row_noise[0, unit]
            else:
                actions[row, unit] = outputs[row, unit]
                for feature in range(features.shape[1]):
                    actions[row, unit] += features[row, feature] * row_noise[feature, unit]
    results = evaluate_policy(spec, cache, np.arange(len(entries)), actions)
    for row in range(len(entries)):
        if np.isnan(results[row, 0]):
            raise ValueError("the policy's output is NaN: an observation is not finite, or training has diverged")
    return actions, results
