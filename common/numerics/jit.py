"""The ways in which byzwire compiles a function.

numba's cache misses an edit to a callee in another file, so a kernel and its callees share one file.
Long arrays are made by NumPy, which unlike numba asks for huge pages.
No kernel is parallel: results must not depend on the thread count, and local workers are forked.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


_compiled = partial(numba.njit, cache=True, error_model="numpy")


def kernel(function: Function) -> Function:
    """Compile with IEEE arithmetic, in the order written."""
    return cast(Function, _compiled(function, fastmath=False))


def reduction(function: Function) -> Function:
    """Compile a sum whose terms may be regrouped, so that it vectorises. NaN and Inf keep their meaning."""
    return cast(Function, _compiled(function, fastmath={"reassoc", "contract", "nsz"}))


def long_kernel(function: Function) -> Function:
    """A kernel that lets other threads run meanwhile. A short one would lose by that."""
    return cast(Function, _compiled(function, fastmath=False, nogil=True))
