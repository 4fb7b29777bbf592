"""Byzantine-robust, compressed distributed training over real gRPC.

The public names are listed in __init__.pyi. Each loads on first use, so that a command imports only its part.
"""

from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("TrainerCallback")  # It needs an extra, which `import *` must not.


def __getattr__(name: str) -> Any:
    return globals().setdefault(name, _load(name))
