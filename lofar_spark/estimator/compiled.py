"""Compiles the loops that NumPy cannot express."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])


def compiled(function: F, **options: object) -> F:
    """Machine code is cached beside the source or, in a read-only install, in the user's cache.

    A division by zero gives infinity, as in NumPy, since a check would rule out vector code.
    """
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        # Neither place can be written to, so each process compiles for itself.
        return cast(F, numba.njit(**options)(function))


def vectorised(function: F) -> F:
    """Also lets the compiler choose the order of a sum, so that it adds several terms at once."""
    return compiled(function, fastmath={"reassoc", "contract"})
