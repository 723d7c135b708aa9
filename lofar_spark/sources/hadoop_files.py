"""Parquet and ORC that only Spark touches, as only it may have the driver or the credentials."""

import os
from contextlib import suppress
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from lofar_spark.errors import InputError
from lofar_spark.sources.listing import Listing, format_of
from lofar_spark.sources.parquet_table import hadoop_url, without_globs
from lofar_spark.sources.tables.commits import WRITE_ID
from lofar_spark.sources.tables.markers import Marker, marker_of, refuse_part_of_table
from lofar_spark.storage import Location


def marker_through_spark(spark: SparkSession, root: Location) -> Marker | None:
    """What kind of table this is, if any. A part of one, or a folder of several, is refused."""

    def is_in(marker: Marker, folder: Location) -> bool:
        return _exists(spark, _pattern(folder / marker.folder / marker.pattern))

    refuse_part_of_table(root, root, is_in)
    marker = marker_of(root, is_in)
    if marker and (marker.needs_catalog or "*" in root.url):
        raise marker.refusal(root, root)
    if not marker and (inner := marker_of(root / "*", is_in)):
        raise inner.refusal(root, root / "*")
    return marker


def read_through_spark(spark: SparkSession, listing: Listing, is_sink: bool) -> DataFrame | None:
    """None if Python can reach the files, and Spark alone would not read just the right ones."""
    assert listing.root is not None
    if not listing.root.is_reachable:
        if listing.format not in ("parquet", "orc"):
            raise InputError(f"Python cannot open {listing.name}. Register it as a Spark table.")
        if _has_commit_markers(spark, _files(spark, listing.name)):
            raise InputError(
                f"Databricks wrote {listing.name}, and only its own Spark knows which of the files "
                "are committed.\nRun the job there, or have it write the rows as a Delta table."
            )
        return spark.read.load(listing.name, listing.format, mergeSchema=True)

    files = _files(spark, url := _pattern(listing.root))
    kinds = {format_of(file) or listing.format for file in files}
    if kinds not in ({"parquet"}, {"orc"}) or _has_commit_markers(spark, files):
        return None
    # Spark fails on types that differ between files, and passes over folders that are no partition.
    with suppress(PySparkException, Py4JJavaError):
        frame = spark.read.load(url, kinds.pop(), mergeSchema=True)
        if is_sink or len(frame.inputFiles()) == len(files):
            return frame
    return None


def _has_commit_markers(spark: SparkSession, files: list[str]) -> bool:
    """Whether Databricks has marked files as uncommitted or removed, which another Spark reads."""
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return False
    folders = {without_globs(unquote(own[1])) for own in map(WRITE_ID.match, files) if own}
    return any(_exists(spark, f"{folder}_{{started,committed}}_*") for folder in folders)


def _exists(spark: SparkSession, pattern: str) -> bool:
    """Spark lists no hidden file, but it refuses a path that matches nothing, or is forbidden."""
    with suppress(PySparkException, Py4JJavaError):
        _files(spark, pattern)
        return True
    return False


def _files(spark: SparkSession, pattern: str) -> list[str]:
    return spark.read.load(pattern, "binaryFile", recursiveFileLookup=True).inputFiles()


def _pattern(location: Location) -> str:
    return "*".join(map(without_globs, hadoop_url(location).split("*")))
