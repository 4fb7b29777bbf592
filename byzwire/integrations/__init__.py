"""byzwire inside a user's own program: a training loop as a site, and a model as a server."""

import os

from byzwire.runtime.environment import DEFAULTS

# Before gRPC is imported. Its fork handlers would otherwise run for each of a DataLoader's workers.
for _name in ("GRPC_ENABLE_FORK_SUPPORT", "GRPC_VERBOSITY"):
    os.environ.setdefault(_name, DEFAULTS[_name])
