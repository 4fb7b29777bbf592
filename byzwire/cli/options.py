"""The arguments that several commands take."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from byzwire.common.errors import InputError
from byzwire.common.storage.keys import Keys

STARTED = time.monotonic()
INTERRUPTED = 130


def option(default: Any, metavar: str, help: str, *name: str, env: str = "", **limits: Any) -> Any:
    """The default `...` requires it. With `env`, the variable BYZWIRE_`env` gives it too."""
    variable = f"BYZWIRE_{env}" if env else None
    return Option(default, *name, metavar=metavar, help=help, envvar=variable, **limits)


def flag(name: str, help: str) -> Any:
    return Option(False, name, help=help)


File = Annotated[Path, Argument(metavar="FILE", help="The experiment, in TOML.")]
RunDir = Annotated[Path, Argument(metavar="RUN_DIR", help="The folder of a run.")]
OVERRIDES = option([], "KEY=VALUE", "Change a setting, as in method.step=0.5.", "--set")
RESUME = flag("--resume", "Continue the run in --out from its latest checkpoint.")
KEYS = option(None, "DIR", "The folder from `byzwire keys`.", "--keys", env="KEYS")
INSECURE = Option(False, "--insecure", envvar="BYZWIRE_INSECURE", help="Use neither TLS nor tokens.")
TRUST_CODE = flag("--trust-code", "Run the Python code that the folder names, such as a torch model's.")
SERVER = option(..., "HOST:PORT", "The server's address.", "--server", env="SERVER")
METRICS = option(None, "HOST:PORT", "Serve Prometheus metrics here.", "--metrics", env="METRICS")


def keys_from(folder: Path | None, insecure: bool) -> Keys | None:
    from byzwire.common.storage.keys import Keys

    if folder and insecure:
        raise InputError("give --keys or --insecure, not both")
    if not folder and not insecure:
        raise InputError("give --keys DIR (made by `byzwire keys`), or --insecure for no TLS and no tokens")
    return Keys(folder) if folder else None
