"""What a byzwire process sets before it imports NumPy or gRPC."""

import os

# One BLAS thread and no fork handlers, since the launcher forks, and does so before it starts gRPC. gRPC's
# own log is off, since any stranger could fill it.
DEFAULTS = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    "GRPC_VERBOSITY": "NONE",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # So that torch.cuda.is_available() does not start CUDA.
    "OMP_WAIT_POLICY": "PASSIVE",  # Threads that spin would starve the other workers of one machine.
}


def with_defaults() -> dict[str, str]:
    return DEFAULTS | dict(os.environ)
