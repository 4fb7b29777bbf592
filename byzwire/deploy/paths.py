"""What the Dockerfile, the compose file and the entry point agree on."""

from pathlib import Path

USER = 10001
GRPC_PORT = 7700
METRICS_PORT = 9100

EXPERIMENT = Path("/project/experiment.toml")
HUB = EXPERIMENT.parent / "hub"
PRIVATE = Path("/private")
KEYS = Path("/keys")
STATE = Path("/state")
RUN = Path("/runs/run")

# Compiled kernels are code, so only the set-up container may write these. numba insists on a cache that it
# can write, so each of the others takes a copy.
KERNELS = Path("/kernels")
OWN_KERNELS = Path("/tmp/kernels")
