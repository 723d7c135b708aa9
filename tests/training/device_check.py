"""The first step of `make test-gpu`, without which a host with no GPU would train on its CPU."""

import sys
from importlib import import_module

from lofar_spark.errors import InputError, LofarError, plain_exit
from lofar_training.installation import require_torchrec, require_usable_gpus


def require_device(device: str) -> None:
    if device not in ("cuda", "cpu"):
        raise InputError(f"DEVICE is {device!r}, but must be cuda or cpu.")
    require_usable_gpus()
    require_torchrec()
    if device == "cuda" and not import_module("torch").cuda.is_available():
        raise LofarError(
            "make test-gpu needs a CUDA GPU, and PyTorch finds none on this host.\n"
            "To rehearse the same steps on the CPU, run: make test-gpu DEVICE=cpu"
        )


if __name__ == "__main__":
    with plain_exit():
        require_device(sys.argv[1])
