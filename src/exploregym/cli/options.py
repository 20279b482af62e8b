"""Options and signal handling that several commands share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
import yaml

from exploregym._utils.errors import TerminationRequested, raise_interrupt
from exploregym._utils.validation import parse_number


def make_option(help_text: str, *flags: str, **kwargs: Any) -> typer.models.OptionInfo:
    """Return a `typer.Option` that does not show its default, which `help_text` states."""
    return typer.Option(*flags, help=help_text, show_default=False, **kwargs)


def parse_settings(flag: str, pairs: list[str] | None) -> dict[str, Any]:
    """Return the NAME=VALUE `pairs` of the option `flag`, with each value parsed as YAML.

    Raises:
        ValueError: if a pair has another form.

    >>> parse_settings("--set", ["beta=1e-3", "bonus.episodic=false", "levels=[1, 2]"])
    {'beta': 0.001, 'bonus.episodic': False, 'levels': [1, 2]}
    """
    settings = {}
    for pair in pairs or []:
        name, _, text = map(str.strip, pair.partition("="))
        try:
            settings[name] = parse_number(yaml.safe_load(text))
        except yaml.YAMLError, ValueError:
            text = ""
        if not text:
            raise ValueError(f"{flag} takes NAME=VALUE with a YAML value, not {pair!r}")
    return settings


@contextmanager
def report_interrupt(message: str) -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, and print `message` after either."""

    def handle_sigterm(signal_number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one would kill workers that are saving checkpoints
        raise_interrupt(signal_number)

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    except KeyboardInterrupt, TerminationRequested:
        typer.echo(message, err=True)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
