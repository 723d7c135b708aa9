"""Checks the training packages and the GPUs, and says how to mend what does not fit."""

import logging
import os
import subprocess
from importlib import import_module
from importlib.metadata import packages_distributions

from lofar_spark.errors import LofarError
from lofar_spark.progress import log

_HOW = """\
In a checkout, run: uv sync --extra cpu (or --extra gpu, where there is a CUDA driver).
For pip, see "Installing" in docs/reference/training.md. TorchRec runs on Linux only."""


_MIN_DRIVER = 580
_KERNELS = (8, 9, 10)
"""FBGEMM 1.6's wheel has sm_80, sm_90 and sm_100. Each also serves later minor versions."""
_ON_CPU = 'To train on the CPU instead, set CUDA_VISIBLE_DEVICES="".'


def require_usable_gpus() -> None:
    """A host with a GPU that cannot be used is an error, since its CPU would take days."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (gpus := _gpus()):
        return
    name, driver, _ = gpus[0]
    if int(driver.partition(".")[0]) < _MIN_DRIVER:
        problem = f"its driver is {driver}, and FBGEMM 1.6 needs {_MIN_DRIVER} or later"
    elif not any(int(capability.partition(".")[0]) in _KERNELS for *_, capability in gpus):
        problem = (
            f"it has compute capability {gpus[0][2]}, and FBGEMM 1.6's wheel has kernels only for "
            "sm_80, sm_90 and sm_100"
        )
    elif any(own.endswith("cpu") for own in packages_distributions().get("fbgemm_gpu", ())):
        problem = "the CPU build of FBGEMM is installed. Run: make setup EXTRA=gpu"
    else:
        require_torchrec()
        if import_module("torch").cuda.is_available():
            return
        problem = "PyTorch cannot start CUDA on it"
    raise LofarError(f"this host's {name} cannot be used: {problem}.\n{_ON_CPU}")


def _gpus() -> list[list[str]]:
    """The name, driver and compute capability of each GPU. FBGEMM need not load for this."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        return []
    except subprocess.CalledProcessError as error:
        said = (error.stdout + error.stderr).strip()
        log.warning("nvidia-smi failed, so a GPU may go unused: %s", said)
        return []
    return [line.rsplit(", ", 2) for line in answer.splitlines()]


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
