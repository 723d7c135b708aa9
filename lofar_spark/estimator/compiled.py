"""Compiles the loops that NumPy cannot express."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])


def compiled(function: F) -> F:
    """Machine code is cached beside the source or, in a read-only install, in the user's cache."""
    try:
        return cast(F, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:
        # Neither place can be written to, so each process compiles for itself.
        return cast(F, numba.njit(nogil=True)(function))
