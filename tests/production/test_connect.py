"""Spark Connect, on a server that refuses most settings, with the files in a volume."""

import json
import shutil
import sys

import pytest

from tests.production.plans import PLAN, assert_same_plan
from tests.production.processes import (
    BIN,
    ROOT,
    completed,
    environment,
    free_port,
    is_listening,
    on_its_own_host,
    started,
    wait_until,
)
from tests.ranked_runs import small_logs, written

pytestmark = pytest.mark.slow

CLIENT = """
import json, sys
from pyspark.sql import SparkSession
from lofar_spark import InputError, LoFarSelector, rank_features

spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
frame = spark.read.parquet("/Volumes/small.parquet")
ranking = rank_features(frame, label="click", key="event", sample=2000, where="noise > 1")
found = {
    "scores": {row.feature: row.score for row in ranking.collect()},
    "kept": LoFarSelector(labelCol="click", budget=1).fit(frame).transform(frame).columns,
}
try:
    rank_features(frame, label="y=nothing > 0")
except InputError as error:
    found["error"] = str(error)
json.dump(found, open("/Volumes/found.json", "w"))
"""


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    return tmp_path_factory.mktemp("volume")


@pytest.fixture(scope="module")
def host(volume):
    return on_its_own_host({ROOT: ROOT, sys.prefix: sys.prefix, "/Volumes": volume})


@pytest.fixture(scope="module")
def server(host, tmp_path_factory):
    port, env = free_port(), environment(PYSPARK_PYTHON=sys.executable, PYTHONPATH=ROOT)
    command = [*host, sys.executable, "-m", "tests.production.serverless", port]
    with started(command, log := tmp_path_factory.mktemp("connect") / "log", env) as process:
        wait_until(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None, log.read_text()[-4000:]
        yield f"sc://127.0.0.1:{port}"


def test_the_api_gives_the_ranking_of_a_classic_session(server, host, volume, ranked, tmp_path):
    logs = written(small_logs(), volume / "small.parquet")
    completed([*host, sys.executable, "-c", CLIENT, server], tmp_path / "log")
    found = json.loads((volume / "found.json").read_text())
    assert found["scores"] == ranked(logs, key="event", sample=2000, where="noise > 1").scores()
    assert found["kept"] == ["click", "strong", "price"]
    assert "label 'y' cannot be computed" in found["error"]


def test_the_plan_is_the_local_one(server, host, volume, plan_logs, local_plan, tmp_path):
    shutil.copytree(plan_logs, volume / "logs")
    command = [*host, BIN / "lofar", "plan", "dbfs:/Volumes/logs", *PLAN, "--master", server]
    completed([*command, "--out", "/Volumes/run"], tmp_path / "log")
    assert_same_plan(lambda name: (volume / "run" / name).read_bytes(), local_plan)


def test_a_query_runs_although_its_rows_cannot_be_kept(server, host, volume, tmp_path):
    written(small_logs(), volume / "queried.parquet")
    command = [*host, BIN / "lofar", "rank", "/Volumes/queried.parquet", "--master", server]
    command += ["--query", "SELECT click, strong FROM input", "--label=click", "--methods=lofar"]
    assert "1 feature scored" in completed([*command, "--out", "/Volumes/q"], tmp_path / "log")
