"""Refuse to build a package with parts missing. All else is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import setup

LINKS = ("common", "proto", "server", "worker", "deploy/grafana", "deploy/prometheus")

if broken := [f"byzwire/{name}" for name in LINKS if not Path("byzwire", name).is_dir()]:
    sys.exit(
        f"error: these must be links to folders, or the package would lack them: {', '.join(broken)}. "
        "Clone again with `git clone -c core.symlinks=true`, or install from a wheel or an sdist."
    )

setup()
