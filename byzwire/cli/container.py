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
from byzwire.deploy import bandwidth, paths


def _enter(arguments: Sequence[str]) -> None:
    setting_up = list(arguments[:1]) == ["setup"]
    if rates := os.environ.get("BYZWIRE_RATE"):
        bandwidth.cap("eth0", *bandwidth.parse_rates(rates, "BYZWIRE_RATE"))
    if os.getuid() == 0 and (setting_up or rates):
        for volume in paths.KEYS.iterdir() if setting_up else ():
            os.chown(volume, paths.USER, paths.USER)
        os.setgroups([])
        os.setgid(paths.USER)
        os.setuid(paths.USER)
    if setting_up:
        os.environ["NUMBA_CACHE_DIR"] = str(paths.KERNELS)
        from byzwire.deploy.setup import set_up

        set_up(*arguments[1:])
        return
    summary = paths.RUN / "summary.json"
    status = json.loads(summary.read_text())["status"] if summary.exists() else None
    if "--resume" in arguments and status == "diverged":
        # Or the engine's restart would resume it with no workers, and replace that result by a failure.
        raise RunError("this run has diverged; change the experiment, and `docker compose down --volumes`")
    shutil.copytree(paths.KERNELS, paths.OWN_KERNELS, dirs_exist_ok=True)
    os.environ["NUMBA_CACHE_DIR"] = str(paths.OWN_KERNELS)
    cli.dispatch(arguments)


if __name__ == "__main__":
    with cli.reporting():
        _enter(sys.argv[1:])
