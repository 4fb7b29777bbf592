"""The image's entry point: `setup`, or any byzwire command.

A container starts as root only to cap its link or to take over its volumes, and gives that up before it
reads any of the user's files.
"""

import json
import os
import shutil
import sys
from collections.abc import Sequence

from byzwire import cli
from byzwire.common.errors import RunError
from byzwire.containers import layout, links


def _enter(arguments: Sequence[str]) -> None:
    setting_up = list(arguments[:1]) == ["setup"]
    if rates := os.environ.get("BYZWIRE_RATE"):
        links.cap("eth0", *links.parse_rates(rates, "BYZWIRE_RATE"))
    if os.getuid() == 0 and (setting_up or rates):
        for volume in layout.KEYS.iterdir() if setting_up else ():
            os.chown(volume, layout.USER, layout.USER)
        os.setgroups([])
        os.setgid(layout.USER)
        os.setuid(layout.USER)
    if setting_up:
        os.environ["NUMBA_CACHE_DIR"] = str(layout.KERNELS)
        from byzwire.containers.setup import set_up

        set_up(*arguments[1:])
        return
    summary = layout.RUN / "summary.json"
    if (
        "--resume" in arguments
        and summary.exists()
        and json.loads(summary.read_text())["status"] == "diverged"
    ):
        # Or the engine's restart would resume it with no workers, and replace that result by a failure.
        raise RunError("this run has diverged; change the experiment, and `docker compose down --volumes`")
    shutil.copytree(layout.KERNELS, layout.OWN_KERNELS, dirs_exist_ok=True)
    os.environ["NUMBA_CACHE_DIR"] = str(layout.OWN_KERNELS)
    cli.app(arguments, "byzwire")


if __name__ == "__main__":
    with cli.reporting():
        _enter(sys.argv[1:])
