"""spark-submit to a standalone master, with the logs and the run folder on MinIO.

Each worker has a file system of its own, without the driver's disk or its Python packages.
"""

from contextlib import ExitStack
from itertools import count

import pytest

from lofar_spark.spark.session import Needs
from tests.production.plans import PLAN, PLAN_JOB, WITH_PACKAGES, assert_same_plan
from tests.production.processes import (
    BIN,
    SPARK_HOME,
    completed,
    environment,
    free_port,
    kill_tree,
    on_its_own_host,
    started,
    wait_until,
)
from tests.production.s3_server import environment_for, s3_server

pytestmark = pytest.mark.slow

STAGES = (
    "Drawing the sample",
    "Storing the sampled columns",
    "Looking for repeated rows",
    "Finding the rows to learn from",
    "Scoring features",
    "Searching for the joint ranking",
    "judging on all rows",
)


class Cluster:
    def __init__(self, stack, folder, python):
        self._stack, self._folder, self._python, self._names = stack, folder, python, count()
        self.s3 = stack.enter_context(s3_server(folder / "minio.log"))
        self.env = environment_for(self.s3, SPARK_HOME=SPARK_HOME)
        port = free_port()
        self.master = f"spark://127.0.0.1:{port}"
        self._daemon([SPARK_HOME / "bin" / "spark-class"], "master.Master", "--port", port)
        wait_until(lambda: "ALIVE" in (folder / "0.log").read_text())
        self._workers = [self._worker(), self._worker()]

    def _daemon(self, launcher, kind, *arguments, **env):
        command = [*launcher, f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1"]
        command += ["--webui-port", free_port(), *arguments]
        env = self.env | env | {"SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false"}
        log = self._folder / f"{next(self._names)}.log"
        return self._stack.enter_context(started(command, log, env))

    def _worker(self):
        bare = self._python.parents[1]
        host = on_its_own_host({"/spark": SPARK_HOME, bare: bare})
        options = "-c", 1, "-m", "2g", "-d", "/tmp/work", self.master
        launcher = [*host, "/spark/bin/spark-class"]
        return self._daemon(launcher, "worker.Worker", *options, SPARK_HOME="/spark")

    def replace_a_worker(self):
        """Kills the older worker with its executor, and so loses all that was on its disk."""
        kill_tree(self._workers.pop(0).pid)
        self._workers.append(self._worker())

    def submit(self, options, run):
        settings = {
            "spark.pyspark.python": self._python,
            "spark.pyspark.driver.python": f"{self._python}-driver",
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            # The workers share an address, so Spark would take them to share a disk.
            "spark.shuffle.readHostLocalDisk": "false",
            "spark.sql.shuffle.partitions": 4,
            "spark.ui.enabled": "false",
        }
        return [
            *(SPARK_HOME / "bin" / "spark-submit", "--master", self.master),
            *(f"--conf={key}={value}" for key, value in settings.items()),
            *("--total-executor-cores", 2, "--packages", *Needs(s3=True).packages()),
            *(*options, PLAN_JOB, "s3://ads/logs", *PLAN, "--out", f"s3://ads/{run}"),
        ]

    def read(self, key):
        return self.s3.get_object(Bucket="ads", Key=key)["Body"].read()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bare_python, plan_logs):
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        cluster = Cluster(stack, folder, bare_python)
        for file in plan_logs.glob("*.parquet"):
            cluster.s3.upload_file(file, "ads", f"logs/{file.name}")
        # This fetches S3's connector under our lock, which spark-submit would not take.
        completed([BIN / "lofar", "inspect", "s3://ads/logs"], folder / "log", cluster.env)
        yield cluster


def test_a_worker_sees_neither_the_checkout_nor_our_files(tmp_path):
    looks = [*on_its_own_host({}), "sh", "-c", f"ls -d /usr {BIN} {PLAN_JOB} {tmp_path} 2>&-"]
    assert completed(looks, tmp_path / "log", environment(), status=2).split() == ["/usr"]


@pytest.mark.parametrize(
    "stages",
    [("Scoring features",), pytest.param(STAGES, marks=pytest.mark.long)],
    ids=["scoring", "each"],
)
def test_the_plan_is_the_local_one_although_workers_die(cluster, local_plan, tmp_path, stages):
    run, log = f"run-{len(stages)}", tmp_path / "log"
    with started(cluster.submit(WITH_PACKAGES, run), log, cluster.env) as driver:
        for stage in stages:
            wait_until(lambda own=stage: own in log.read_text() or driver.poll() is not None, 900)
            assert driver.poll() is None, f"{stage}: {log.read_text()[-4000:]}"
            cluster.replace_a_worker()
        assert driver.wait(900) == 0, log.read_text()[-4000:]
    assert "Lost executor" in log.read_text()
    assert_same_plan(lambda name: cluster.read(f"{run}/{name}"), local_plan)


def test_a_package_that_executors_lack_gets_one_clear_message(cluster, tmp_path):
    output = completed(cluster.submit([], "lacking"), tmp_path / "log", cluster.env, status=1)
    (message,) = (line for line in output.splitlines() if line.startswith("error:"))
    assert "an executor's Python lacks the package" in message
