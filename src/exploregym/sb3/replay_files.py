"""Saves the filled part of a replay buffer. SB3's own `save_replay_buffer` writes its whole capacity."""

import zipfile
from pathlib import Path

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from exploregym._utils.atomic import write_atomically

_STATE_KEY = "pos_and_full"


def save_replay_buffer(buffer: ReplayBuffer, path: Path) -> None:
    """Write the transitions in `buffer` to the new `.npz` file `path`."""
    arrays = {name: array[: buffer.size()] for name, array in _get_step_arrays(buffer).items()}
    if buffer.optimize_memory_usage:  # the last next observation is one row further
        arrays["observations"] = buffer.observations[: buffer.size() + 1]
    if isinstance(buffer, HerReplayBuffer):
        arrays["_current_ep_start"] = buffer._current_ep_start
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=True, **arrays, **{_STATE_KEY: np.array([buffer.pos, buffer.full])})


def restore_replay_buffer(buffer: ReplayBuffer, path: Path) -> None:
    """Fill the empty `buffer` from `path`, and truncate its unfinished episodes, since training starts new ones.

    Raises:
        ValueError: if the file is corrupt.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=isinstance(buffer, HerReplayBuffer)) as stored:
            for name, array in _get_step_arrays(buffer).items():
                rows = stored[name]
                array[: len(rows)] = rows
            buffer.pos, buffer.full = int(stored[_STATE_KEY][0]), bool(stored[_STATE_KEY][1])
            if isinstance(buffer, HerReplayBuffer):
                buffer._current_ep_start = stored["_current_ep_start"]
    except zipfile.BadZipFile, EOFError, KeyError, ValueError:
        raise ValueError(f"{path} is corrupt") from None
    last = buffer.pos - 1
    if isinstance(buffer, HerReplayBuffer):
        buffer.truncate_last_trajectory()
    elif buffer.size() and buffer.handle_timeout_termination:  # n-step returns must stop here, and bootstrap
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1
    elif buffer.size() and buffer.optimize_memory_usage:  # the next step overwrites the next observation
        buffer.dones[last] = 1


def _get_step_arrays(buffer: ReplayBuffer) -> dict[str, np.ndarray]:
    """Return the arrays of shape [step, env, ...], with one for each key of a Dict observation."""
    values: dict[str, object] = {}
    for name, value in vars(buffer).items():
        values |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    shape = buffer.buffer_size, buffer.n_envs
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray) and value.shape[:2] == shape}
