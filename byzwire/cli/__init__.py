"""The `byzwire` command, a module per subcommand. Each imports late, so that `--help` answers at once."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Annotated

import typer
from typer import Option

from byzwire.common.errors import InputError, RunError
from byzwire.runtime import environment

COMMANDS = (
    "run",
    "server",
    "worker",
    "keys",
    "predict",
    "sweep",
    "report",
    "audit",
    "check",
    "health",
    "compose",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"byzwire {import_module('importlib.metadata').version('byzwire')}")
        raise typer.Exit


def _byzwire(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train a model over slow links, when some of the workers lie."""


def dispatch(arguments: Sequence[str]) -> None:
    app = typer.Typer(
        callback=_byzwire,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in COMMANDS:
        app.command()(getattr(import_module(f"byzwire.cli.{name}"), name))
    app(arguments, "byzwire")


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the progress bar redirects it.
        with suppress(OSError):
            sys.stderr.write(
                f"{'warning: ' if record.levelno >= logging.WARNING else ''}{self.format(record)}\n"
            )


@contextmanager
def reporting() -> Iterator[None]:
    """Set up a process of the command line: its log, and the message and exit status of an error."""
    os.environ.update(environment.with_defaults())
    logging.getLogger("byzwire").addHandler(_Log())
    logging.getLogger("byzwire").setLevel(logging.INFO)
    try:
        yield
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        print(f"error: out of memory: {str(error) or 'the limit was reached'}", file=sys.stderr)
        sys.exit(1)


def main() -> None:
    with reporting():
        dispatch(sys.argv[1:])
