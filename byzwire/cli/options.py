"""The arguments that several commands take."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from byzwire.common.errors import InputError
from byzwire.common.storage.keys import Keys

STARTED = time.monotonic()
INTERRUPTED = 130

File = Annotated[Path, Argument(metavar="FILE", help="The experiment, in TOML.")]
RunDir = Annotated[Path, Argument(metavar="RUN_DIR", help="The folder of a run.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, as in method.step=0.5.")
]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out from its latest checkpoint.")]
KeysFolder = Annotated[
    Path | None,
    Option("--keys", metavar="DIR", envvar="BYZWIRE_KEYS", help="The folder from `byzwire keys`."),
]
Insecure = Annotated[
    bool, Option("--insecure", envvar="BYZWIRE_INSECURE", help="Use neither TLS nor tokens.")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the Python code that the folder names, such as a torch model's.")
]
Address = Annotated[str, Option(metavar="HOST:PORT", envvar="BYZWIRE_SERVER", help="The server's address.")]
Metrics = Annotated[
    str | None, Option(metavar="HOST:PORT", envvar="BYZWIRE_METRICS", help="Serve Prometheus metrics here.")
]


def keys_from(folder: Path | None, insecure: bool) -> Keys | None:
    from byzwire.common.storage.keys import Keys

    if folder and insecure:
        raise InputError("give --keys or --insecure, not both")
    if not folder and not insecure:
        raise InputError(
            "give --keys DIR (made by `byzwire keys`), or --insecure to use neither TLS nor tokens"
        )
    return Keys(folder) if folder else None
