"""Ranks the sparse ID-list features of an ad or recommendation model on Spark, on CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lofar_spark.api import Run
    from lofar_spark.errors import InputError, LofarError
    from lofar_spark.ranking.api import rank_features
    from lofar_spark.ranking.selector import LoFarSelector, LoFarSelectorModel

__all__ = [
    "InputError",
    "LoFarSelector",
    "LoFarSelectorModel",
    "LofarError",
    "Run",
    "rank_features",
]

# Loaded on first use, so that the commands that need no Spark do not wait for it.
_MODULE_OF = {
    "InputError": "errors",
    "LofarError": "errors",
    "LoFarSelector": "ranking.selector",
    "LoFarSelectorModel": "ranking.selector",
    "Run": "api",
    "rank_features": "ranking.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
