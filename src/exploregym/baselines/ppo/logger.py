"""The logger of a run: TensorBoard events, and the same scalars as JSON Lines."""

import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.logger import KVWriter, Logger, TensorBoardOutputFormat
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import FileWriter, SummaryWriter

from exploregym._utils.atomic import write_atomically
from exploregym.baselines.ppo.run import PROGRESS_FILE, Run


def open_logger(run: Run, frames: int) -> Logger:
    """Return a logger that appends to the logs of `run`, after discarding the entries later than `frames`."""
    return Logger(str(run.directory), [_ProgressFormat(run, frames), _TensorBoardFormat(run, frames)])


class _ProgressFormat(KVWriter):
    def __init__(self, run: Run, frames: int) -> None:
        self._path = run.directory / PROGRESS_FILE
        lines = [f"{json.dumps(row)}\n" for row in run.read_progress_rows() if row["frames"] <= frames]
        with write_atomically(self._path, overwrite=True) as temporary_path:
            temporary_path.write_text("".join(lines))

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        scalars = {key: float(value) for key, value in key_values.items() if isinstance(value, int | float | np.number)}
        row = {"frames": step} | {key: value for key, value in scalars.items() if math.isfinite(value)}
        with self._path.open("a") as file:
            file.write(f"{json.dumps(row)}\n")

    def close(self) -> None:
        pass


class _EventFile:
    """Opens the file only to flush, so that a failed write leaves no buffered data to fail again at exit."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pending: list[Event] = []

    def add_event(self, event: Event) -> None:
        self._pending.append(event)

    def flush(self) -> None:
        events, self._pending = self._pending, []
        with self._path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())

    close = flush


class _SynchronousFileWriter(FileWriter):
    """TensorBoard's own writer has a thread, which prints a traceback if the disk is full."""

    def __init__(self, directory: Path, purge_step: int) -> None:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # TensorBoard reads the files in the order of their names
        self.event_writer = _EventFile(directory / f"events.out.tfevents.{seconds}.{nanoseconds:09}")
        self.add_event(Event(file_version="brain.Event:2"))
        self.add_event(Event(session_log=SessionLog(status=SessionLog.START)), purge_step)


class _SynchronousSummaryWriter(SummaryWriter):
    file_writer: Any
    all_writers: Any

    def _get_file_writer(self) -> FileWriter:
        if self.file_writer is None:
            self.file_writer = _SynchronousFileWriter(Path(self.log_dir), self.purge_step)
            self.all_writers = {self.log_dir: self.file_writer}
        return self.file_writer


class _TensorBoardFormat(TensorBoardOutputFormat):
    def __init__(self, run: Run, frames: int) -> None:
        self.writer = _SynchronousSummaryWriter(str(run.directory), purge_step=frames + 1)
        self._is_closed = False
