"""Starts Spark and names its stages. No other module goes beyond the DataFrame API."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from lofar_spark.errors import LofarError
from lofar_spark.sources.listing import Listing
from lofar_spark.storage import s3_endpoint

_WORKER_DAEMON = "lofar_spark.ranking.worker_daemon"
_DELTA_PACKAGES = {
    "3.5": "io.delta:delta-spark_2.12:3.3.3",
    "4.0": "io.delta:delta-spark_4.0_2.13:4.4.1",
    "4.1": "io.delta:delta-spark_4.1_2.13:4.4.1",
    "4.2": "io.delta:delta-spark_4.2_2.13:4.4.1",
}
DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
SETTINGS = {
    "spark.app.name": "lofar",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Scoring frees and takes some megabytes for each feature. By default glibc hands them back
    # to the kernel each time, and faulting them in again costs as much as the scoring does.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_SMALL_INPUT_BYTES = 10 * 10**9
_stopping: list[Thread] = []


def delta_package() -> str:
    return _DELTA_PACKAGES[pyspark.__version__[:3]]


@dataclass(frozen=True)
class Needs:
    """What a job needs of Spark. A connector is loaded only if it is used, since it is a download.

    `is_light` says that the JVM will do little more than start, and leave the work to Python.
    """

    delta: bool = False
    s3: bool = False
    is_light: bool = False

    @classmethod
    def of(cls, listing: Listing, feeder: str = "auto", history: str | None = None) -> "Needs":
        size = sum(file.size for file in listing.files.values())
        return cls(
            delta=listing.format == "delta" or history is not None,
            s3=any(url.startswith(("s3://", "s3a://")) for url in (listing.name, history or "")),
            is_light=0 < size < _SMALL_INPUT_BYTES and feeder != "spark",
        )

    def settings(self) -> dict[str, str]:
        settings = dict(DELTA_SETTINGS) if self.delta else {}
        if self.s3 and (endpoint := s3_endpoint()):
            settings["spark.hadoop.fs.s3a.endpoint"] = endpoint
            settings["spark.hadoop.fs.s3a.path.style.access"] = "true"
        return settings

    def packages(self) -> list[str]:
        packages = [delta_package()] if self.delta else []
        if self.s3:
            home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)
            hadoop = next(home.glob("jars/hadoop-client-api-*.jar")).stem.rpartition("-")[2]
            packages.append(f"org.apache.hadoop:hadoop-aws:{hadoop}")
        return packages


@contextmanager
def spark_session(master: str | None, needs: Needs) -> Iterator[SparkSession]:
    """Uses the session that is already running, if there is one, and then leaves it running."""
    while _stopping:
        _stopping.pop().join()
    if active := SparkSession.getActiveSession():
        yield active
        return
    # PySpark logs each failed query as JSON, and we explain those ourselves.
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(name).disabled = True
    is_local = False
    if master and master.startswith("sc://"):
        spark = SparkSession.builder.remote(master).getOrCreate()
    elif "PYSPARK_GATEWAY_PORT" in os.environ:
        spark = _submitted(master, needs)
    else:
        spark = _launched(master or "local[*]", needs)
        is_local = (master or "local").partition("[")[0] == "local"
    try:
        yield spark
    finally:
        if is_local:
            # Stopping is mostly a sleep in PySpark. If we exit first, the JVM stops by itself.
            _stopping.append(Thread(target=_stop, args=(spark,), daemon=True))
            _stopping[-1].start()
        else:
            _stop(spark)


def class_archive() -> Path:
    """Where `warm_up` stores Java's classes. Java ignores an archive of other jars or Javas."""
    return Path(os.environ.get("LOFAR_CLASS_ARCHIVE") or Path(sys.prefix, "lofar.jsa")).absolute()


@contextmanager
def recording_classes(archive: Path) -> Iterator[None]:
    """Around a process's only use of Spark. Java writes the archive as it exits."""
    others = os.environ.get("SPARK_SUBMIT_OPTS", "")
    os.environ["SPARK_SUBMIT_OPTS"] = f'{others} "-XX:ArchiveClassesAtExit={archive}"'
    yield
    _stopping.pop().join()
    assert SparkContext._gateway is not None
    jvm = SparkContext._gateway.proc
    jvm.stdin.close()
    if jvm.wait() or not archive.exists():
        raise LofarError(
            "Java stored no classes. It cannot if a folder with files in it, such as Spark's "
            "conf, is on the class path.\nAll else works without them."
        )


def start_workers_early(spark: SparkSession) -> None:
    """A local Spark's workers take seconds to load, and can do so while the driver plans."""

    def touch_a_worker() -> None:
        # The real work will meet any failure again, and report it.
        with suppress(Exception):
            one_group = spark.range(0, 1, 1, 1).groupBy("id")
            one_group.applyInPandas(lambda group: group, "id long").collect()

    if spark.conf.get("spark.python.daemon.module", "") == _WORKER_DAEMON:
        Thread(target=touch_a_worker, daemon=True).start()


def name_stage(spark: SparkSession, title: str) -> None:
    """Labels the jobs that follow in Spark's UI. Spark Connect has no such label."""
    if not type(spark).__module__.startswith("pyspark.sql.connect"):
        spark.sparkContext.setJobDescription(f"lofar: {title}")


def _stop(spark: SparkSession) -> None:
    # After a crash there may be no JVM left to stop, and the first error is the one to show.
    with suppress(Exception):
        spark.stop()


def _submitted(master: str | None, needs: Needs) -> SparkSession:
    """Under spark-submit, what the submitter set stands."""
    SparkContext._ensure_initialized()
    conf = _with_defaults(SparkConf(), SETTINGS | needs.settings())
    return SparkSession.builder.config(
        conf=conf.setMaster(master) if master else conf
    ).getOrCreate()


def _launched(master: str, needs: Needs) -> SparkSession:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise LofarError(
            "Spark needs Java 17 or later, and there is none on the PATH or in JAVA_HOME.\n"
            "On Debian or Ubuntu: sudo apt-get install openjdk-17-jre-headless"
        )
    settings = SETTINGS | {"spark.master": master, "spark.ui.showConsoleProgress": "false"}
    if master.startswith("local"):
        settings |= _local_settings(needs)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    settings |= needs.settings()
    if packages := needs.packages():
        settings["spark.jars.packages"] = ",".join(packages)
    # Workers must be this Python, also when its environment has not been activated.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)

    conf = _with_defaults(SparkConf(loadDefaults=False), settings)
    with TemporaryFile("w+") as jvm_log:
        quiet = {} if os.environ.get("LOFAR_SPARK_LOG") else {"stderr": jvm_log, "stdout": jvm_log}
        try:
            context = SparkContext(conf=conf, gateway=launch_gateway(conf, quiet))
        except Exception as error:
            jvm_log.seek(0)
            said = [line for line in jvm_log if line.strip() and not line.startswith("\tat ")]
            raise LofarError(f"Spark did not start: {error}\n{''.join(said[-8:])}") from None
    return SparkSession(context)


def _local_settings(needs: Needs) -> dict[str, str]:
    jvm = "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseParallelGC -XX:+UseTransparentHugePages"
    if needs.is_light:
        # Spark's own start is not worth the optimising compiler's time, and a small young
        # generation is used again where a large one would be faulted in page by page.
        jvm += " -XX:TieredStopAtLevel=1 -Xmn128m"
    if class_archive().is_file():
        jvm += f' "-XX:SharedArchiveFile={class_archive()}"'
    return {
        "spark.ui.enabled": "false",
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY", "3g"),
        "spark.driver.maxResultSize": "0",
        # A larger result is stored, and then fetched over a socket from this same process.
        "spark.task.maxDirectResultSize": "100m",
        "spark.driver.defaultJavaOptions": jvm,
        "spark.python.daemon.module": _WORKER_DAEMON,
        "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
        "spark.databricks.delta.snapshotPartitions": "2",
        # Asking the local disk about a file is quicker than the job that would spread the asking.
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
    }


def _with_defaults(conf: SparkConf, defaults: dict[str, str]) -> SparkConf:
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    return conf
