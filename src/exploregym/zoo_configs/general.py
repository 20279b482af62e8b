"""The `recommended` recipe outside MiniGrid."""

from gymnasium import Space

from exploregym.zoo_configs.minigrid_rewards import PRETRAINING_FRACTION
from exploregym.zoo_configs.schema import Options
lazy from exploregym.data import resolve_space_spec

_BASE_PPO: Options = {"frames": 200_000, "n_envs": 16, "n_steps": 128, "n_epochs": 4, "batch_size": 256}
# Only rewards are normalised, so that the saved model's `predict` takes the env's own observations.
_TASK_PPO = _BASE_PPO | {"gamma": 0.995, "normalize": {"norm_obs": False}}
_VECTOR_PPO = _TASK_PPO | {"n_epochs": 10, "learning_rate": "lin_4e-3", "ent_coef": 0.01}
_DISCRETE_PPO = _TASK_PPO | {"learning_rate": "lin_3e-3", "ent_coef": 0.02}
# Images, and other arrays of integers.
_ARRAY_PPO = _TASK_PPO | {"batch_size": 512, "learning_rate": "lin_1e-3", "ent_coef": 0.02, "gamma": 0.99}
_SKILL_PPO = _BASE_PPO | {"learning_rate": 1e-3}

_SKILL_REWARD: Options = {"beta": 0.1, "pretrain": PRETRAINING_FRACTION, "bonus": {"skills": 10}}
_REWARDS: dict[str, Options] = {
    "none": {"beta": 0.0, "bonus": {}},
    "entropy": {"beta": 0.01, "bonus": {}},
    "diayn": _SKILL_REWARD,
    "metra": _SKILL_REWARD,
}
_AUTOMATIC_REWARD: Options = {"bonus": {}}


def select_general_settings(bonus: str | None, observation_space: Space) -> tuple[str, Options, Options]:
    """Select the bonus, its weight and PPO's settings.

    Args:
        bonus: the name of the requested bonus, or None for the default.
        observation_space: of one env.

    Returns:
        The name of the bonus, the fields of `RewardConfig`, and the fields of `PPOConfig` and `Recipe`. The caller
        must not modify them.
    """
    bonus, codec = bonus or "novelty", resolve_space_spec(observation_space)
    reward = _REWARDS.get(bonus, _AUTOMATIC_REWARD)
    if reward is _SKILL_REWARD:
        return bonus, reward, _SKILL_PPO
    if any(part.is_image for part in codec.parts):
        return bonus, reward, _ARRAY_PPO
    if all(part.sizes for part in codec.parts):
        return bonus, reward, _DISCRETE_PPO
    return bonus, reward, _VECTOR_PPO if codec.float_indices else _ARRAY_PPO
