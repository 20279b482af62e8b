"""The `exploregym` command. Each command imports its dependencies lazily, so that `--help` is fast."""

import dis
import sys
import sysconfig
import traceback
from pathlib import Path

import typer

from exploregym.cli.evaluate import evaluate
from exploregym.cli.listing import list_names
from exploregym.cli.plot import plot
from exploregym.cli.prefer import prefer
from exploregym.cli.reproduce import reproduce
from exploregym.cli.train import train

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))

app = typer.Typer(
    help="Exploration for reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (train, evaluate, plot, reproduce, prefer):
    app.command()(command)
app.command("list")(list_names)


def main() -> None:
    """Run the command in `sys.argv`. Invalid input and I/O errors exit with one line; other errors propagate."""
    sys.path.append(str(Path.cwd()))  # for the user's bonuses and envs
    try:
        app()
    except (ValueError, OSError) as error:
        if _passed_through_user_code(error) or not (isinstance(error, OSError) or _is_validation_error(error)):
            raise
        sys.exit(f"error: {error}")


def _is_validation_error(error: BaseException) -> bool:
    """Return whether a `raise` statement in this package raised `error`, and not a library or an operator."""
    entry = error.__traceback__
    assert entry
    while entry.tb_next:
        entry = entry.tb_next
    code = entry.tb_frame.f_code
    is_raise_statement = code.co_code[entry.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return is_raise_statement and Path(code.co_filename).is_relative_to(_PACKAGE_DIRECTORY)


def _passed_through_user_code(error: BaseException) -> bool:
    """Return whether the traceback of `error` or its cause has a file outside this package and the installed ones."""
    for path in (Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)):
        is_installed = any(part.endswith("-packages") for part in path.parts)
        is_library = is_installed or any(map(path.is_relative_to, (_PACKAGE_DIRECTORY, _STDLIB_DIRECTORY)))
        if path.is_file() and not is_library:
            return True
    return error.__cause__ is not None and _passed_through_user_code(error.__cause__)
