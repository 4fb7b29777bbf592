"""Byzantine-robust, compressed distributed training over real gRPC.

The public names load on first use, so that importing a part of byzwire does not import all of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from byzwire.api import Result, run
    from byzwire.blackbox.auditor import Audit, audit
    from byzwire.blackbox.minimiser import Minimum, minimize
    from byzwire.common.errors import InputError, RunError
    from byzwire.prediction import Predictor, load
    from byzwire.vectors import aggregate, top_k

__all__ = [
    "Audit",
    "InputError",
    "Minimum",
    "Predictor",
    "Result",
    "RunError",
    "aggregate",
    "audit",
    "load",
    "minimize",
    "run",
    "top_k",
]

_HOMES = {
    "Audit": "blackbox.auditor",
    "InputError": "common.errors",
    "Minimum": "blackbox.minimiser",
    "Predictor": "prediction",
    "Result": "api",
    "RunError": "common.errors",
    "aggregate": "vectors",
    "audit": "blackbox.auditor",
    "load": "prediction",
    "minimize": "blackbox.minimiser",
    "run": "api",
    "top_k": "vectors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'byzwire' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"byzwire.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
