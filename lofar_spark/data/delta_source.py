"""A Delta table at one version, by its path or its name in the catalog."""

import re
from functools import partial
from urllib.parse import unquote

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from lofar_spark.data.listing import Listing, StoredFile
from lofar_spark.data.parquet_columns import DataFile, open_parquet
from lofar_spark.data.parquet_source import hadoop_url
from lofar_spark.data.source import FILE, Source, column_at, location_columns, quoted
from lofar_spark.errors import InputError
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity
from lofar_spark.storage import Location


def open_delta(
    spark: SparkSession, listing: Listing, version: int | None
) -> tuple[Source, InputIdentity]:
    table = listing.name if listing.root is None else f"delta.{quoted(hadoop_url(listing.root))}"
    detail = spark.sql(f"DESCRIBE DETAIL {table}").collect()[0]
    latest = spark.sql(f"DESCRIBE HISTORY {table} LIMIT 1").collect()[0]["version"]
    version = latest if version is None else version
    if version > latest:
        raise InputError(f"{listing.name} has no version {version}: its latest is {latest}.")

    reader = spark.read.format("delta").option("versionAsOf", version)
    rows = reader.table(table) if listing.root is None else reader.load(hadoop_url(listing.root))
    partition_columns = list(detail["partitionColumns"])
    obstacle = _obstacle_to_direct_reading(detail, rows)
    source = Source(
        frame=rows.select("*", *location_columns(len(partition_columns) + 1)),
        reason=obstacle or "the Delta table's files are plain Parquet",
        files=None if obstacle else partial(_live_files, partition_columns),
    )
    fingerprint = part_key(detail["id"], version)
    return source, InputIdentity(
        location=listing.name, format="delta", fingerprint=fingerprint, version=version
    )


def _obstacle_to_direct_reading(detail: Row, rows: DataFrame) -> str | None:
    if "deletionVectors" in detail["tableFeatures"]:
        return "the Delta table may have deletion vectors"
    if detail["properties"].get("delta.columnMapping.mode", "none") != "none":
        return "the Delta table has column mapping"
    if not _location(detail["location"]).is_reachable:
        return "only Hadoop can reach the Delta table's files"
    # The detail describes the latest version, and an earlier one may have had column mapping.
    for url in rows.inputFiles()[:1]:
        with open_parquet(StoredFile(_location(url), 0, None)) as parquet:
            if not set(parquet.schema_arrow.names) <= set(rows.columns):
                return "the Delta table's files name their columns differently"
    return None


def _live_files(partition_columns: list[str], frame: DataFrame) -> dict[str, DataFile]:
    """The files that hold these rows. They never change, so their size and time are not kept."""
    partition = [column_at((name,)) for name in partition_columns]
    found = frame.select(FILE, F.col("_metadata.file_path"), *partition).distinct().collect()
    return {
        unquote(name): DataFile(
            StoredFile(_location(url), 0, None), dict(zip(partition_columns, values, strict=True))
        )
        for name, url, *values in found
    }


def _location(url: str) -> Location:
    return Location(re.sub("^file:(//)?", "", unquote(url)))
