"""The check at the start, against a stand-in for `nvidia-smi`."""

import os

import pytest

from lofar_spark.errors import LofarError
from lofar_training.installation import require_usable_gpus


@pytest.fixture
def with_gpu(tmp_path, monkeypatch):
    def install(line, build="fbgemm_gpu"):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{line}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
        builds = {"fbgemm_gpu": [build]}
        monkeypatch.setattr("lofar_training.installation.packages_distributions", lambda: builds)

    return install


@pytest.mark.parametrize(
    ("line", "build", "cause"),
    [
        ("NVIDIA A100, 535.104.05, 8.0", "fbgemm_gpu", "needs 580 or later"),
        ("Tesla T4, 580.65.06, 7.5", "fbgemm_gpu", "kernels only for sm_80"),
        ("NVIDIA H100, 580.65.06, 9.0", "fbgemm_gpu-cpu", "make setup EXTRA=gpu"),
        ("NVIDIA L4, 580.65.06, 8.9", "fbgemm_gpu", "cannot start CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_unless_it_is_hidden(
    with_gpu, monkeypatch, line, build, cause
):
    with_gpu(line, build)
    with pytest.raises(LofarError, match=cause):
        require_usable_gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    require_usable_gpus()
