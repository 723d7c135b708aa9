"""Imports the training packages, or says how to install them."""

import logging
from importlib import import_module

from lofar_spark.errors import LofarError

_HOW = """\
In a checkout, run: uv sync --extra cpu (or --extra gpu, where there is a CUDA driver).
For pip, see "Installing" in docs/training.md. TorchRec runs on Linux only."""


def require_torchrec() -> None:
    # FBGEMM warns on import that it has no entry for its own version.
    root = logging.getLogger()
    root.addFilter(_not_about_fbgemm_versions)
    try:
        import_module("torch")
        import_module("fbgemm_gpu")
        import_module("torchrec")
    except (ImportError, OSError) as error:
        raise LofarError(
            f"lofar-train needs PyTorch, TorchRec and FBGEMM, which did not load: {error}.\n{_HOW}"
        ) from None
    finally:
        root.removeFilter(_not_about_fbgemm_versions)


def _not_about_fbgemm_versions(record: logging.LogRecord) -> bool:
    return "_fbgemm_torch_compat_table" not in record.getMessage()
