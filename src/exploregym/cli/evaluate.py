"""`exploregym evaluate`"""

from pathlib import Path
from typing import Annotated

import typer

from exploregym.cli.options import make_option
lazy from exploregym.baselines import ppo


def evaluate(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory that `train` wrote.")],
    episodes: int = 100,
    seed: int = 0,
    deterministic: Annotated[bool, make_option("Always take the most probable action.", "--deterministic")] = False,
    skill: Annotated[int | None, make_option("The skill of DIAYN or METRA; by default each episode draws one.")] = None,
    gif: Annotated[Path | None, make_option("Save five episodes as this GIF.")] = None,
    overwrite: Annotated[bool, make_option("Replace an existing GIF.", "--overwrite")] = False,
) -> None:
    """Print a run's return and success rate on new episodes."""
    typer.echo(ppo.evaluate(directory, episodes, seed, deterministic, skill, gif, overwrite))
    if gif:
        typer.echo(f"Wrote {gif}")
