"""Starts Spark or borrows the caller's session, with the settings that our results rest on."""

import logging
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryFile
from threading import Thread, current_thread, main_thread

import pyspark
from filelock import FileLock
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from lofar_spark.errors import LofarError
from lofar_spark.sources.listing import Listing
from lofar_spark.sources.query import queries_kept
from lofar_spark.spark.local import has_few_rows, local_settings
from lofar_spark.storage import s3_endpoint

_DELTA_PACKAGES = {
    "3.5": "io.delta:delta-spark_2.12:3.3.3",
    "4.0": "io.delta:delta-spark_4.0_2.13:4.4.1",
    "4.1": "io.delta:delta-spark_4.1_2.13:4.4.1",
    "4.2": "io.delta:delta-spark_4.2_2.13:4.4.1",
}
_ICEBERG_PACKAGES = {
    "3.5": "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.12.0",
    "4.0": "org.apache.iceberg:iceberg-spark-runtime-4.0_2.13:1.12.0",
    "4.1": "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
}
_DELTA_CLASS = "io/delta/sql/DeltaSparkSessionExtension.class"
_S3A_CREDENTIALS = "fs.s3a.aws.credentials.provider"
DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_TIME_ZONE = "spark.sql.session.timeZone"
_QUERY_SETTINGS = {
    # It comes first, so that a refusal leaves the session as it was.
    _TIME_ZONE: "UTC",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    # Spark 3.5 would raise an error on a date that only its old parser reads.
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    # Under any lower limit, Spark 4 adds up the sizes of all columns after every row.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
}
SETTINGS = {
    "spark.app.name": "lofar",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Scoring frees and takes some megabytes for each feature. By default glibc hands them back
    # to the kernel each time, and faulting them in again costs as much as the scoring does.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_stopping: list[Thread] = []
_local_jvms: list[Popen[bytes]] = []


def delta_package() -> str:
    return _DELTA_PACKAGES[pyspark.__version__[:3]]


def iceberg_package() -> str | None:
    return _ICEBERG_PACKAGES.get(pyspark.__version__[:3])


@dataclass(frozen=True)
class Needs:
    """What a job needs of Spark. A connector is a download, so it is loaded only if it is used.

    `maybe_delta` is for a folder into which only Spark can look.
    """

    delta: bool = False
    maybe_delta: bool = False
    iceberg: bool = False
    s3: bool = False
    is_light: bool = False

    @classmethod
    def of(
        cls,
        listing: Listing,
        feeder: str = "auto",
        history: str | None = None,
        rows: int | None = None,
    ) -> "Needs":
        return cls(
            delta=listing.format == "delta" or history is not None,
            maybe_delta=listing.spark_only and listing.format == "parquet",
            iceberg=listing.format == "iceberg",
            s3=any(url.startswith(("s3://", "s3a://")) for url in (listing.name, history or "")),
            is_light=feeder != "spark" and has_few_rows(listing, rows),
        )

    def settings(self) -> dict[str, str]:
        settings = dict(DELTA_SETTINGS) if self.delta else {}
        if self.s3 and (endpoint := s3_endpoint()):
            settings["spark.hadoop.fs.s3a.endpoint"] = endpoint
            settings["spark.hadoop.fs.s3a.path.style.access"] = "true"
        return settings

    def packages(self) -> list[str]:
        packages = [delta_package()] if self.delta else []
        if self.iceberg and (iceberg := iceberg_package()):
            packages.append(iceberg)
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
        with query_settings(active), queries_kept():
            yield active
        return
    # PySpark logs each failed query as JSON, and we explain those ourselves.
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(name).disabled = True
    is_local, on_interrupt = False, signal.getsignal(signal.SIGINT)
    if master and master.startswith("sc://"):
        spark = SparkSession.builder.remote(master).getOrCreate()
    elif is_submitted():
        spark = _submitted(master, needs)
    else:
        spark = _launched(master or "local[*]", needs)
        is_local = (master or "local").partition("[")[0] == "local"
    if current_thread() is main_thread():
        # PySpark's own handler calls the JVM in the middle of another call, and prints a traceback.
        signal.signal(signal.SIGINT, on_interrupt)
    try:
        with query_settings(spark), queries_kept():
            yield spark
    finally:
        if is_local:
            # Stopping is mostly a sleep in PySpark. If we exit first, the JVM stops by itself.
            _stopping.append(Thread(target=_stop, args=(spark,), daemon=True))
            _stopping[-1].start()
        else:
            _stop(spark)


def query_settings(spark: SparkSession) -> AbstractContextManager[None]:
    """Makes queries mean the same in any session."""
    return _set_for_now(spark, _QUERY_SETTINGS)


def arrow_batches(spark: SparkSession, rows: int) -> AbstractContextManager[None]:
    """Sets how many rows Spark hands to Python at once."""
    return _set_for_now(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": str(rows)})


def setting(spark: SparkSession, key: str) -> str | None:
    """None if it is not set, or if a managed platform refuses to show it."""
    with suppress(PySparkException):
        return spark.conf.get(key, None)
    return None


@contextmanager
def _set_for_now(spark: SparkSession, settings: dict[str, str]) -> Iterator[None]:
    """A managed platform refuses most settings. Only the time zone could change a result."""
    before = {}
    for key, value in settings.items():
        own = setting(spark, key)
        try:
            spark.conf.set(key, value)
            before[key] = own
        except PySparkException:
            if key == _TIME_ZONE and own not in ("UTC", "Etc/UTC"):
                raise LofarError(f"Spark refuses to set {key}, which must be UTC.") from None
    try:
        yield
    finally:
        # After a crash there may be no JVM left, and the first error is the one to show.
        with suppress(Exception):
            for key, own in before.items():
                if own is None:
                    spark.conf.unset(key)
                else:
                    spark.conf.set(key, own)


def will_launch_locally(master: str | None) -> bool:
    is_local = (master or "local").partition("[")[0] == "local"
    return is_local and not (is_submitted() or SparkSession.getActiveSession())


def is_submitted() -> bool:
    """Whether this process is the driver that spark-submit started."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def end_local_jvm() -> int:
    """Ends the Java of this process's only session, and returns its exit status."""
    _stopping.pop().join()
    jvm = _local_jvms.pop()
    assert jvm.stdin is not None
    jvm.stdin.close()
    return jvm.wait()


def name_stage(spark: SparkSession, title: str) -> None:
    """Labels the jobs that follow in Spark's UI. Spark Connect has no such label."""
    if not is_connect(spark):
        spark.sparkContext.setJobDescription(f"lofar: {title}")


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def _stop(spark: SparkSession) -> None:
    # After a crash there may be no JVM left to stop, and the first error is the one to show.
    with suppress(Exception):
        spark.stop()


def _submitted(master: str | None, needs: Needs) -> SparkSession:
    """Under spark-submit, what the submitter set stands."""
    SparkContext._ensure_initialized()
    if needs.maybe_delta and SparkContext._jvm:
        loader = SparkContext._jvm.Thread.currentThread().getContextClassLoader()
        needs = replace(needs, delta=needs.delta or bool(loader.getResource(_DELTA_CLASS)))
    conf = _with_defaults(SparkConf(), SETTINGS | needs.settings())
    return SparkSession.builder.config(
        conf=conf.setMaster(master) if master else conf
    ).getOrCreate()


def _launched(master: str, needs: Needs) -> SparkSession:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise LofarError(
            "Spark needs Java 17, and there is none on the PATH or in JAVA_HOME.\n"
            "On Debian or Ubuntu: sudo apt-get install openjdk-17-jre-headless"
        )
    needs = replace(needs, delta=needs.delta or needs.maybe_delta)
    settings = SETTINGS | {"spark.master": master, "spark.ui.showConsoleProgress": "false"}
    if master.startswith("local"):
        settings |= local_settings(needs.is_light)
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
            # Of two Sparks that fill Ivy's cache at once, one finds half a download and fails.
            with FileLock(Path.home() / ".lofar-jars.lock") if packages else nullcontext():
                gateway = launch_gateway(conf, quiet)
            _local_jvms.append(gateway.proc)
            context = SparkContext(conf=conf, gateway=gateway)
        except Exception as error:
            jvm_log.seek(0)
            said = [line for line in jvm_log if line.strip() and not line.startswith("\tat ")]
            raise LofarError(f"Spark did not start: {error}\n{''.join(said[-8:])}") from None
    if needs.s3:
        _use_aws_credential_chain(context)
    return SparkSession(context)


def _use_aws_credential_chain(context: SparkContext) -> None:
    """S3A's default chain knows neither the profiles nor the web identities that PyArrow does."""
    hadoop = context._jsc.hadoopConfiguration()
    if list(hadoop.getPropertySources(_S3A_CREDENTIALS)) == ["core-default.xml"]:
        sdk = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
        if pyspark.__version__.startswith("3."):
            sdk = "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"
        keys = (
            f"org.apache.hadoop.fs.s3a.{k}AWSCredentialsProvider" for k in ("Temporary", "Simple")
        )
        hadoop.set(_S3A_CREDENTIALS, ",".join([*keys, sdk]))


def _with_defaults(conf: SparkConf, defaults: dict[str, str]) -> SparkConf:
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    return conf
