"""What `make test-gpu` promises, as far as a CPU can check it."""

import os
import subprocess
import sys

import pytest

from tests.production.processes import BIN, ROOT


@pytest.mark.slow
def test_the_target_fails_at_once_without_a_gpu(tmp_path):
    ended = subprocess.run(
        ["make", "test-gpu", f"BIN={BIN}", f"GPU_SHARDS={tmp_path / 'shards'}"],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert ended.returncode != 0
    assert "needs a CUDA GPU" in ended.stderr
    assert not (tmp_path / "shards").exists()


@pytest.mark.slow
def test_what_runs_on_the_gpu_host_loads_without_pyspark():
    code = (
        "import sys; sys.modules['pyspark'] = None\n"
        "import benchmarks.training_speed, tests.conftest\n"
        "from tests.training import conftest, device_check, test_cuda"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
