"""The `byzwire` command, a module per subcommand. Each imports late, so that `--help` answers at once."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

import typer
from typer import Option

from byzwire.common.errors import InputError, RunError
from byzwire.runtime import environment

_COMMANDS = "run server worker keys predict sweep report audit check health compose"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"byzwire {import_module('importlib.metadata').version('byzwire')}")
        raise typer.Exit


def _byzwire(_: bool = Option(False, "--version", callback=_show_version, help="Show the version.")) -> None:
    """Train a model over slow links, when some of the workers lie."""


def dispatch(arguments: Sequence[str]) -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(no_args_is_help=True)(_byzwire)
    for name in _COMMANDS.split():
        app.command()(getattr(import_module(f"byzwire.cli.{name}"), name))
    app(arguments, "byzwire")


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the progress bar redirects it.
        with suppress(OSError):
            kind = "warning: " if record.levelno >= logging.WARNING else ""
            sys.stderr.write(f"{kind}{self.format(record)}\n")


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
