"""The ways in which byzwire compiles a function.

numba's cache misses an edit to a callee in another file, so a kernel and its callees share one file.
Long arrays are made by NumPy, which unlike numba asks for huge pages.
No kernel is parallel: results must not depend on the thread count, and local workers are forked.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(function: Function, **options: Any) -> Function:
    from numba import njit  # Slow to import, and some commands compile nothing.

    return cast(Function, njit(cache=True, error_model="numpy", **options)(function))


def kernel(function: Function) -> Function:
    """Compile with IEEE arithmetic, in the order written."""
    return _compiled(function, fastmath=False)


def reduction(function: Function) -> Function:
    """Compile a sum whose terms may be regrouped, so that it vectorises. NaN and Inf keep their meaning."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})


def long_kernel(function: Function) -> Function:
    """A kernel that lets other threads run meanwhile. A short one would lose by that."""
    return _compiled(function, fastmath=False, nogil=True)
