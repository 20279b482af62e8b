"""Biased matrix factorisation (Koren, Bell and Volinsky, 2009), fitted by alternating least squares."""

import numpy as np

_ITERATION_COUNT = 12
_BIAS_RIDGE = 3.0
_FACTOR_RIDGE = 12.0


def fit_factors(
    users: np.ndarray, items: np.ndarray, ratings: np.ndarray, factor_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `user_factors` and `item_factors`, such that `user_factors @ item_factors.T` predicts every rating.

    Args:
        users, items: the 0-based user and item index of each rating, [rating].
        ratings: the observed values, [rating].
        factor_count: the number of latent factors. The results have two more columns, for the biases.
        seed: for the initial item factors.
    """
    # Standardisation makes the ridge penalties independent of the rating scale.
    mean, std = ratings.mean(), ratings.std() or 1.0
    targets = (ratings - mean) / std
    # Column 0 of the weights is the bias.
    item_weights = np.random.default_rng(seed).normal(0, 0.1, (items.max() + 1, factor_count + 1))
    rows_by_user, rows_by_item = _group_rows(users), _group_rows(items)
    for _ in range(_ITERATION_COUNT):
        user_weights = _solve_ridge(rows_by_user, items, item_weights, targets)
        item_weights = _solve_ridge(rows_by_item, users, user_weights, targets)
    user_columns = [mean + std * user_weights[:, 0], np.full(len(user_weights), std), std * user_weights[:, 1:]]
    return np.column_stack(user_columns), np.column_stack([np.ones(len(item_weights)), item_weights])


def _group_rows(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(indices, kind="stable"), np.cumsum(np.bincount(indices))[:-1])


def _solve_ridge(
    row_groups: list[np.ndarray], fixed_indices: np.ndarray, fixed_weights: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the weights of each user given the items' weights, or the reverse."""
    residuals = targets - fixed_weights[fixed_indices, 0]
    design = np.column_stack([np.ones(len(fixed_weights)), fixed_weights[:, 1:]])
    ridge = np.diag([_BIAS_RIDGE] + [_FACTOR_RIDGE] * (fixed_weights.shape[1] - 1))
    weights = np.empty((len(row_groups), fixed_weights.shape[1]))
    for index, rows in enumerate(row_groups):
        inputs = design[fixed_indices[rows]]
        weights[index] = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ residuals[rows])
    return weights
