"""The files that hold the state of a run."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from exploregym._utils.atomic import write_atomically
from exploregym.baselines.ppo.config import RunConfig
from exploregym.baselines.ppo.run import (
    BONUS_FILE,
    METRICS_FILE,
    MODEL_FILE,
    NORMALIZER_FILE,
    REPLAY_FILE,
    SHAPING_FILE,
)
from exploregym.sb3 import ExplorationMetrics, IntrinsicRewardCallback
from exploregym.sb3.replay_files import restore_replay_buffer, save_replay_buffer
from exploregym.zoo_configs.algorithms import ALGORITHMS

_EMPTY_REPLAY_BUFFER: dict[str, Any] = {"buffer_size": 1, "n_steps": 1, "optimize_memory_usage": False}


def save_state(
    directory: Path, model: BaseAlgorithm, reward_callback: IntrinsicRewardCallback, metrics: ExplorationMetrics
) -> None:
    """Write all that `restore_state` needs into the new `directory`."""
    reward_callback.bonus.save(directory / BONUS_FILE)
    reward_callback.save(directory / SHAPING_FILE)
    metrics.save(directory / METRICS_FILE)
    model.save(buffer := io.BytesIO())  # on a full disk, torch.save would raise RuntimeError
    _write_bytes(directory / MODEL_FILE, buffer.getvalue())
    if normalizer := model.get_vec_normalize_env():
        _write_bytes(directory / NORMALIZER_FILE, pickle.dumps(normalizer))  # as `VecNormalize.save` does
    if isinstance(model, OffPolicyAlgorithm) and model.replay_buffer:
        save_replay_buffer(model.replay_buffer, directory / REPLAY_FILE)


def restore_state(
    directory: Path,
    config: RunConfig,
    env: VecEnv,
    device: torch.device,
    reward_callback: IntrinsicRewardCallback,
    metrics: ExplorationMetrics,
) -> BaseAlgorithm:
    """Restore `env` and the callbacks from `directory`, and return its model. Raises `ValueError` if it is corrupt."""
    restore_normalizer(directory, env)
    model = load_model(directory, config, env, device)
    if isinstance(model, OffPolicyAlgorithm) and model.replay_buffer:
        restore_replay_buffer(model.replay_buffer, directory / REPLAY_FILE)
    reward_callback.bonus.restore(directory / BONUS_FILE)
    if (directory / SHAPING_FILE).exists():  # version 1 has none
        reward_callback.restore(directory / SHAPING_FILE)
    metrics.restore(directory / METRICS_FILE)
    return model


def load_model(
    directory: Path, config: RunConfig, env: VecEnv | None = None, device: torch.device | str = "cpu"
) -> BaseAlgorithm:
    """Return the model in `directory`, which only predicts if `env` is None. Raises `ValueError` if it is corrupt."""
    path = directory / MODEL_FILE
    try:
        with zipfile.ZipFile(path) as archive:
            is_valid = "data" in archive.namelist() and archive.testzip() is None  # truncation exposes an inner zip
    except zipfile.BadZipFile:
        is_valid = False
    if not is_valid:
        raise ValueError(f"{path} is corrupt")
    algorithm = ALGORITHMS[config.algo]
    overrides: dict[str, Any] = {}
    if algorithm.family == "off-policy" and env is None:
        overrides = _EMPTY_REPLAY_BUFFER | {"replay_buffer_class": None, "replay_buffer_kwargs": {}}
    elif algorithm.family == "off-policy" and not config.algorithm.model_dump()["replay_buffer_class"]:
        overrides = {"replay_buffer_class": None}  # SB3 would take its own earlier choice for a custom class, and warn
    return algorithm.import_class().load(path, env, device, **overrides)


def restore_normalizer(directory: Path, env: VecEnv) -> None:
    """Give the `VecNormalize` of `env`, if it has one, the statistics in `directory`.

    Raises:
        ValueError: if the file is corrupt.
    """
    if (normalizer := unwrap_vec_normalize(env)) is None:
        return
    path = directory / NORMALIZER_FILE
    try:
        stored = vars(pickle.loads(path.read_bytes()))
    except pickle.UnpicklingError, EOFError:
        raise ValueError(f"{path} is corrupt") from None
    vars(normalizer).update({name: stored[name] for name in ("obs_rms", "ret_rms") if name in stored})


def _write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
