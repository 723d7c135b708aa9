"""Finds a folder that the executors share."""

from collections.abc import Iterator
from contextlib import suppress
from uuid import uuid4

from pyspark.sql import SparkSession

from lofar_spark.errors import InputError
from lofar_spark.spark.session import is_connect, setting
from lofar_spark.spark.spread import spread, task_count
from lofar_spark.storage import Location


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


def _spark_directories(spark: SparkSession) -> Iterator[str | None]:
    if not is_connect(spark):
        yield spark.sparkContext.getCheckpointDir()
    yield setting(spark, "spark.checkpoint.dir")
    yield setting(spark, "spark.sql.warehouse.dir")


def _can_use(probe: Location) -> bool:
    with suppress(InputError, OSError):
        if (probe / "driver").exists():
            (probe / uuid4().hex).write_bytes(b"")
            return True
    return False
