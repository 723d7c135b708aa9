import os

import numpy as np
import pytest
import torch
import yaml

from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.shards import Shards
from lofar_training.cli import main
from lofar_training.workers import started
from tests.training.planted import (
    NOISE,
    PAIR,
    SMALL_MODEL,
    STRONG,
    planted_logs,
    planted_run,
    prepared,
    write_ranking,
)


@pytest.fixture(scope="module")
def workers():
    torch.set_num_threads(1)
    with started() as workers:
        yield workers


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """Shared by many tests, so none may write to it. `make test-gpu` prepares it beforehand."""
    if folder := os.environ.get("LOFAR_TEST_PLANTED"):
        return Shards.of(RunFolder.at(folder))
    return planted_run(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def small(tmp_path):
    """Two labels, one of them on a part of the rows, and a ranking that knows the truth."""
    columns, click = planted_logs(3_000)
    labels = {"click": click, "cvr": np.where(np.arange(3_000) % 3, ~click, -1)}
    shards = prepared(tmp_path / "run", columns, labels, dense=["price"], shard_rows=500)
    write_ranking(shards, "lofar", [*sorted(STRONG), *sorted(PAIR), *sorted(NOISE)])
    return shards


@pytest.fixture
def lofar_train(tmp_path, workers):
    """Runs the command with a quick model and any other config sections. Returns its status."""

    def run(*arguments, **sections):
        file = tmp_path / "config.yaml"
        file.write_text(yaml.safe_dump({"model": SMALL_MODEL | {"max_epochs": 1}} | sections))
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments), "--config", str(file)])
        return ended.value.code

    return run


@pytest.fixture(scope="module")
def training():
    from tests.training.own_model import batches_of, own_logs

    return batches_of(*own_logs(100_000))


@pytest.fixture(scope="module")
def held_out():
    from tests.training.own_model import batches_of, own_logs

    return batches_of(*own_logs(20_000, seed=5))
