"""spark-submit to a standalone master with two workers, whose Python has no packages at all."""

import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import pandas as pd
import psutil
import pytest

from lofar_spark.sources.generated import AdLogs
from lofar_spark.storage import Location
from tests.production.processes import (
    ROOT,
    SPARK_HOME,
    completed,
    environment,
    free_port,
    kill_tree,
    started,
    wait_until,
)
from tests.ranked_runs import Run, assert_same_ranking

pytestmark = pytest.mark.slow

ARCHIVE = ROOT / "dist" / "lofar-packages.tar.gz"
WITH_PACKAGES = ["--archives", f"{ARCHIVE}#lofar", "--conf", "spark.executorEnv.PYTHONPATH=lofar"]


@dataclass
class Cluster:
    master: str
    python: str
    workers: list

    def submit(self, options, *arguments):
        return [
            *(SPARK_HOME / "bin" / "spark-submit", "--master", self.master),
            *("--conf", f"spark.pyspark.python={self.python}"),
            *("--conf", "spark.pyspark.driver.python=" + self.python + "-driver"),
            *("--conf", "spark.scheduler.minRegisteredResourcesRatio=1"),
            *("--conf", "spark.sql.shuffle.partitions=20", "--conf", "spark.ui.enabled=false"),
            *("--total-executor-cores", 2),
            *(*options, ROOT / "jobs" / "rank.py", "--methods=lofar,coverage", *arguments),
            *("--label", "click", "--exclude", "conversion"),
        ]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert ARCHIVE.exists(), "run `make dist` first"
    folder = tmp_path_factory.mktemp("cluster")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    python = folder / "bare" / "bin" / "python"
    # The driver also runs the built package, and not the checkout.
    driver = python.with_name("python-driver")
    driver.write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{ROOT}/build/packages" exec {python} "$@"'
    )
    driver.chmod(0o755)

    port = free_port()
    master = f"spark://127.0.0.1:{port}"
    env = environment(
        SPARK_HOME=SPARK_HOME,
        SPARK_DAEMON_JAVA_OPTS="-Dspark.master.rest.enabled=false",
    )

    def daemon(name, kind, *arguments):
        command = [SPARK_HOME / "bin" / "spark-class", f"org.apache.spark.deploy.{kind}"]
        command += ["--host", "127.0.0.1", "--webui-port", free_port(), *arguments]
        return stack.enter_context(started(command, folder / f"{name}.log", env))

    with ExitStack() as stack:
        daemon("master", "master.Master", "--port", port)
        wait_until(lambda: "ALIVE" in (folder / "master.log").read_text())
        workers = [
            daemon(name, "worker.Worker", "-c", 1, "-m", "2g", "-d", folder / name, master)
            for name in ("one", "two")
        ]
        wait_until(lambda: (folder / "master.log").read_text().count("Registering worker") == 2)
        yield Cluster(master, str(python), workers)


def scorers(run):
    return {json.loads(file.read_text())["worker"] for file in run.stored_scores()}


def test_both_executors_score_and_losing_one_changes_nothing(
    cluster, wide_logs, wide_run, tmp_path
):
    run, log = Run(tmp_path / "run"), tmp_path / "log"
    command = cluster.submit(WITH_PACKAGES, wide_logs, "--out", run.path)
    with started(command, log, environment(SPARK_HOME=SPARK_HOME)) as driver:
        wait_until(lambda: driver.poll() is not None or len(scorers(run)) == 2)
        assert len(scorers(run)) == 2, log.read_text()[-4000:]
        children = psutil.Process(cluster.workers[0].pid).children()
        (executor,) = (child for child in children if child.name() == "java")
        kill_tree(executor.pid)
        assert len(run.stored_scores()) < 200
        assert driver.wait(600) == 0, log.read_text()[-4000:]
    assert "Lost executor" in log.read_text()
    assert_same_ranking(run, wide_run)


def test_joint_on_a_cluster_equals_local_mode(cluster, ranked, tmp_path):
    logs, run = tmp_path / "logs", Run(tmp_path / "run")
    AdLogs(rows=20_000, features=16).write(Location.parse(logs))
    command = cluster.submit(WITH_PACKAGES, logs, "--methods", "joint", "--out", run.path)
    completed(command, tmp_path / "log", environment(SPARK_HOME=SPARK_HOME))
    local = ranked(logs, exclude="conversion", methods="joint")
    pd.testing.assert_frame_equal(run.ranking("joint"), local.ranking("joint"))


def test_a_package_that_executors_lack_gets_one_clear_message(cluster, wide_logs, tmp_path):
    command = cluster.submit([], wide_logs, "--out", tmp_path / "run")
    output = completed(command, tmp_path / "log", environment(SPARK_HOME=SPARK_HOME), status=1)
    (message,) = (line for line in output.splitlines() if line.startswith("error:"))
    assert "an executor's Python lacks the package" in message
