"""Writes tables and figures in one style."""

import io
import logging
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from exploregym._utils.atomic import write_atomically

PAGE_INCHES = 7.2  # the text width of a two-column paper
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
}

# Embedding some of Matplotlib's own fonts logs a warning about their timestamps.
logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)


class ReportWriter:
    """Writes into `directory` and lists the paths in `files`. A report is derived data, so its files are replaced."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.files: list[Path] = []

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Write `table` as `name`.csv."""
        self.files.append(self.directory / f"{name}.csv")
        save_table(table, self.files[-1], overwrite=True)

    def write_figure(self, name: str, figure: Figure) -> None:
        """Write `figure` as `name`.png and `name`.pdf."""
        for suffix in "png", "pdf":
            self.files.append(self.directory / f"{name}.{suffix}")
            save_figure(figure, self.files[-1], overwrite=True)
            figure.set_layout_engine("none")  # the layout takes half the time, and need not be repeated

    def remove_files(self, *names: str) -> None:
        """Delete the tables and figures with these `names`, where they exist."""
        for name in names:
            for suffix in "csv", "png", "pdf":
                (self.directory / f"{name}.{suffix}").unlink(missing_ok=True)


def save_table(table: pd.DataFrame, path: Path, overwrite: bool) -> None:
    """Write `table` atomically as CSV. Raises `FileExistsError` if `path` exists and `overwrite` is false."""
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.10g")


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    """Write `figure` atomically. Raises `FileExistsError` if `path` exists and `overwrite` is false."""
    figure.savefig(buffer := io.BytesIO(), format=path.suffix[1:], dpi=200)  # so that a full disk raises one OSError
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def escape_math(text: str) -> str:
    """Return `text` with its dollar signs escaped, which Matplotlib would otherwise parse as mathtext."""
    return text.replace("$", r"\$")
