"""Folders on a cluster: finds one that executors share, and closes one to other accounts."""

from collections.abc import Iterator
from contextlib import suppress
from uuid import uuid4

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from lofar_spark.errors import InputError
from lofar_spark.spark.session import is_connect
from lofar_spark.spark.spread import spread, task_count
from lofar_spark.storage import Location

_OWNER_AND_GROUP = 0o770


def shares_our_disk(spark: SparkSession) -> bool:
    """Whether the executors are sure to see this process's temporary files."""
    return not is_connect(spark) and str(spark.sparkContext.master).startswith("local")


def shared_scratch(spark: SparkSession) -> Location | None:
    """A new folder below Spark's checkpoint or warehouse directory, if all tasks can use it."""
    for directory in filter(None, _spark_directories(spark)):
        with suppress(InputError, OSError):
            folder = Location.parse(directory) / f"_lofar-{uuid4().hex}"
            (folder / "probe" / "driver").write_bytes(b"")
            if all(spread(spark, _can_use, [folder / "probe"] * task_count(spark))):
                (folder / "probe").delete()
                return folder
            folder.delete()
    return None


def close_to_others(spark: SparkSession, folder: Location) -> None:
    """On HDFS, only Hadoop's own client can set a mode. A new folder has its parent's group."""
    if folder.url.startswith("hdfs:") and not is_connect(spark):
        context = spark.sparkContext
        assert context._jvm is not None
        hadoop = context._jvm.org.apache.hadoop.fs
        path = hadoop.Path(folder.url)
        files = path.getFileSystem(context._jsc.hadoopConfiguration())
        files.mkdirs(path)
        mode = files.getFileStatus(path).getPermission().toShort() & _OWNER_AND_GROUP
        files.setPermission(path, hadoop.permission.FsPermission(f"{mode:o}"))


def _spark_directories(spark: SparkSession) -> Iterator[str | None]:
    if not is_connect(spark):
        yield spark.sparkContext.getCheckpointDir()
    for setting in ("spark.checkpoint.dir", "spark.sql.warehouse.dir"):
        # A managed platform may refuse to show a setting.
        with suppress(PySparkException):
            yield spark.conf.get(setting, None)


def _can_use(probe: Location) -> bool:
    with suppress(InputError, OSError):
        if (probe / "driver").exists():
            (probe / uuid4().hex).write_bytes(b"")
            return True
    return False
