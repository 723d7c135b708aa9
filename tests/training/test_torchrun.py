import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lofar_spark.runs.folder import RunFolder
from lofar_training.trainer import Trainer
from tests.training.planted import NOISE, PAIR, SMALL_MODEL, STRONG, task_of

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[2] / "jobs" / "train.py"


@pytest.fixture
def run(planted, tmp_path):
    return RunFolder.at(shutil.copytree(str(planted.run), tmp_path / "run"))


@pytest.fixture
def torchrun(tmp_path):
    def on_two_cpu_processes(*arguments, **sections):
        config = tmp_path / "config.yaml"
        config.write_text(yaml.safe_dump({"model": SMALL_MODEL} | sections))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
            *("--master-addr=127.0.0.1", f"--master-port={port}"),
            *map(str, [SCRIPT, *arguments, "--config", config]),
        ]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    return on_two_cpu_processes


def test_two_processes_reach_the_quality_of_one(planted, run, torchrun, workers):
    # With one table, one of the two processes holds none.
    result = torchrun("retrain", run, "--budgets", 1)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("all_features") == 1
    rows = run.read_retrains().to_pylist()
    assert len(rows) == 3
    for row in rows:
        alone = Trainer(task_of(planted, workers, row["features"])).fit()
        assert row["validation_ne"] == pytest.approx(alone, abs=0.002)


def test_two_processes_rank_real_features_above_noise(run, torchrun):
    settings = {"bsn": {"steps": 300}, "shufflegate": {"steps": 300}}
    result = torchrun("rank", run, train_rank={"settings": settings})
    assert result.returncode == 0, result.stderr
    for method in ("shuffle", "bsn", "shufflegate"):
        order = run.read_ranking(method).top("click", 8)
        assert (set(order[:4]), set(order[4:])) == (STRONG | PAIR, NOISE)


def test_two_processes_run_the_compared_methods_on_adam_tables(run, torchrun):
    methods = ["sfs", "lpfs", "autofield", "shark", "lasso"]
    adam = {"embedding_optimizer": "adam", "embedding_learning_rate": 0.002, "max_epochs": 1}
    train_rank = {"methods": methods, "settings": {"lpfs": {"steps": 300}}}
    train_rank["settings"]["autofield"] = {"steps": 300}
    model = SMALL_MODEL | adam | {"network": "wide_deep"}
    result = torchrun("rank", run, model=model, train_rank=train_rank)
    assert result.returncode == 0, result.stderr
    for method in methods:
        assert set(run.read_ranking(method).top("click", 4)) >= STRONG, method
