"""Progress reports: a bar on a terminal, and ten lines of text otherwise."""

import time
from collections.abc import Iterable, Iterator
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

_LINE_COUNT = 10


class ProgressReporter:
    """A context manager that reports progress towards `total`, from the first call of `update`."""

    def __init__(self, total: int) -> None:
        self._total, self._lines_printed = total, 0
        columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False), TimeRemainingColumn()
        self._bar = Progress(*columns, refresh_per_second=2)
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def update(self, completed: int, description: str) -> None:
        """Report that `completed` of the total is done."""
        if self._bar.console.is_terminal:
            self._bar.update(self._task, completed=completed, description=description)
            self._bar.start()
        elif (lines_due := _LINE_COUNT * completed // self._total) > self._lines_printed:
            self._lines_printed = lines_due
            print_message(description)


def print_message(text: str) -> None:
    """Print `text` at once. A progress bar redirects `print` above itself, but not `typer.echo`."""
    print(text, flush=True)


def track_runs[T](completions: Iterable[T], total: int) -> Iterator[T]:
    """Yield the `total` items of `completions`, and report each as a completed run."""
    start_time = time.monotonic()
    with ProgressReporter(total) as reporter:
        reporter.update(0, f"0 of {total:,} runs")
        for count, completion in enumerate(completions, 1):
            yield completion
            reporter.update(count, f"{count:,} of {total:,} runs in {time.monotonic() - start_time:.0f} s")
