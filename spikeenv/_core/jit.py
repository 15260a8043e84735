"""The one way in which kernels are compiled. Imports no torch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numba on first use, with the GIL released, and cache the result on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no cache folder is writable: each process compiles for itself
        compiled.enable_caching()
    return cast(Function, compiled)
