"""Diagonal Gaussians whose means are the first outputs of a network. The remaining outputs are values.

`variances` has the shape [row, action entry], with a row for each row of `outputs`.
"""

import math

import numpy as np

from exploregym._utils.jit import jit_subroutine

_LOG_TWO_PI = math.log(2 * math.pi)


@jit_subroutine
def evaluate_gaussian(
    outputs: np.ndarray, variances: np.ndarray, output_indices: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """Return each sample's log probability, entropy and values as a row. Sample i has `outputs[output_indices[i]]`."""
    action_width = variances.shape[1]
    results = np.empty((len(actions), 2 + outputs.shape[1] - action_width), np.float32)
    for sample, row in enumerate(output_indices):
        log_normalizer, square_distance = 0.0, 0.0
        for entry in range(action_width):
            deviation = actions[sample, entry] - outputs[row, entry]
            log_normalizer += _LOG_TWO_PI + np.log(variances[row, entry])
            square_distance += deviation * deviation / variances[row, entry]
        results[sample, 0] = -0.5 * (log_normalizer + square_distance)
        results[sample, 1] = 0.5 * (log_normalizer + action_width)
        for stream in range(results.shape[1] - 2):
            results[sample, 2 + stream] = outputs[row, action_width + stream]
    return results


@jit_subroutine
def backward_gaussian(
    outputs: np.ndarray,
    variances: np.ndarray,
    output_indices: np.ndarray,
    actions: np.ndarray,
    grad_results: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of `outputs` and `variances`, given that of the results of `evaluate_gaussian`."""
    action_width = variances.shape[1]
    grad_outputs, grad_variances = np.zeros_like(outputs), np.zeros_like(variances)
    for sample, row in enumerate(output_indices):
        grad_log_prob, grad_entropy = grad_results[sample, 0], grad_results[sample, 1]
        for entry in range(action_width):
            precision = 1 / variances[row, entry]
            score = (actions[sample, entry] - outputs[row, entry]) * precision
            grad_outputs[row, entry] += grad_log_prob * score
            grad_variances[row, entry] += 0.5 * (grad_log_prob * (score * score - precision) + grad_entropy * precision)
        for stream in range(grad_results.shape[1] - 2):
            grad_outputs[row, action_width + stream] += grad_results[sample, 2 + stream]
    return grad_outputs, grad_variances
