"""Tuning for a Spark that `lofar` starts on this machine. None of it reaches a cluster."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from lofar_spark.sources.listing import Listing
from lofar_spark.sources.parquet_files import open_parquet
from lofar_spark.spark.spread import spread

_WORKER_DAEMON = "lofar_spark.spark.worker_daemon"
# Past this many, Java's optimising compiler earns back its time in the narrow scans.
_FEW_ROWS = 5_000_000
_BYTES_IN_A_LINE = 200


def has_few_rows(listing: Listing, known_rows: int | None) -> bool:
    """Unless they are known, it judges by the largest file's footer, or for text by the size."""
    if known_rows is not None:
        return known_rows < _FEW_ROWS
    size = sum(file.size for file in listing.files.values())
    if not size or listing.format != "parquet":
        return 0 < size < _FEW_ROWS * _BYTES_IN_A_LINE
    largest = max(listing.files.values(), key=lambda file: file.size)
    # A damaged file is named later, when all the footers are read.
    with suppress(OSError, pa.ArrowException), open_parquet(largest) as parquet:
        return bool(parquet.metadata.num_rows * size / largest.size < _FEW_ROWS)
    return True


def local_settings(is_light: bool) -> dict[str, str]:
    """`is_light` says that the JVM will do little more than start, and leave the work to Python."""
    jvm = "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseParallelGC -XX:+UseTransparentHugePages"
    if is_light:
        # Spark's own start is not worth the optimising compiler's time, and a small young
        # generation is used again where a large one would be faulted in page by page.
        jvm += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -Xmn128m"
    if has_class_archive():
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


def class_archive() -> Path:
    """Where Java's classes are stored. Java ignores an archive of other jars or Javas."""
    return Path(os.environ.get("LOFAR_CLASS_ARCHIVE") or Path(sys.prefix, "lofar.jsa")).absolute()


def has_class_archive() -> bool:
    return class_archive().is_file() and class_archive().stat().st_size > 0


def start_workers_early(spark: SparkSession) -> None:
    """Python workers take seconds to load, and can do so while the driver plans."""

    def touch_a_worker() -> None:
        # The real work will meet any failure again, and report it.
        with suppress(Exception):
            spread(spark, str, [0])

    # A managed platform refuses to show this setting, and is not ours to warm up.
    with suppress(PySparkException):
        if spark.conf.get("spark.python.daemon.module", "") == _WORKER_DAEMON:
            Thread(target=touch_a_worker, daemon=True).start()
