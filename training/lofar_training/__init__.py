"""The TorchRec job, and the bridge to a TorchRec model of the user's own."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lofar_training.bridge.compressed_plan import CompressedPlan
    from lofar_training.bridge.compression import compress
    from lofar_training.bridge.importance import shuffle_importance
    from lofar_training.bridge.pruning import hot_ids, prune
    from lofar_training.bridge.tables import tables_of

__all__ = ["CompressedPlan", "compress", "hot_ids", "prune", "shuffle_importance", "tables_of"]

# Loaded on first use, so that the command's help needs no torch.
_MODULE_OF = {
    "CompressedPlan": "compressed_plan",
    "compress": "compression",
    "hot_ids": "pruning",
    "prune": "pruning",
    "shuffle_importance": "importance",
    "tables_of": "tables",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.bridge.{_MODULE_OF[name]}"), name)
