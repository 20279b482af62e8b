"""`exploregym plot`"""

from pathlib import Path
from typing import Annotated

import typer

from exploregym.cli.options import make_option
lazy from exploregym.experiments.reports.runs import plot_runs


def plot(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or directories that hold runs.")],
    out: Annotated[Path | None, make_option("The output directory; by default the first DIR.")] = None,
    overwrite: Annotated[bool, make_option("Replace existing figures.", "--overwrite")] = False,
) -> None:
    """Draw the curves and heatmaps of runs. Runs that differ only in their seed are averaged."""
    for path in plot_runs(directories, out or directories[0], overwrite):
        typer.echo(f"Wrote {path}")
