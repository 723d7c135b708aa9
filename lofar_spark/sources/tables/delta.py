"""A Delta table at one version, by its path or its name in the catalog."""

from collections.abc import Sequence
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.errors import InputError
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity
from lofar_spark.sources.listing import Listing, StoredFile
from lofar_spark.sources.parquet_files import DataFile
from lofar_spark.sources.parquet_table import hadoop_url, without_globs
from lofar_spark.sources.source import (
    FILE,
    Source,
    column_at,
    file_metadata,
    location_columns,
    quoted,
    union,
)
from lofar_spark.sources.tables.markers import DELTA
from lofar_spark.storage import Location

_ACTIONS = (
    "protocol struct<minReaderVersion: int, readerFeatures: array<string>>, "
    "metaData struct<partitionColumns: array<string>, configuration: map<string, string>>"
)
_OBSTACLES = {
    "deletionVectors": "the Delta table may have deletion vectors",
    "typeWidening": "the Delta table may have widened types",
}


def delta_name(location: Location) -> str:
    """What SQL calls the Delta table at this place."""
    return f"delta.{quoted(hadoop_url(location))}"


def open_delta(
    spark: SparkSession, listing: Listing, version: int | None, where: str | None
) -> tuple[Source, InputIdentity]:
    """The caller applies `where`. Here it only keeps other partitions' files from being listed."""
    table = listing.name if listing.root is None else delta_name(listing.root)
    detail = spark.sql(f"DESCRIBE DETAIL {table}").collect()[0]
    latest = spark.sql(f"DESCRIBE HISTORY {table} LIMIT 1").collect()[0]["version"]
    version = latest if version is None else version
    if version > latest:
        raise InputError(f"{listing.name} has no version {version}: its latest is {latest}.")

    reader = spark.read.format("delta").option("versionAsOf", version)
    rows = reader.table(table) if listing.root is None else reader.load(hadoop_url(listing.root))
    location = _stored(detail["location"]).location
    fingerprint = part_key(detail["id"], version)
    if not location.is_reachable or (listing.spark_only and not location.is_local):
        obstacle = "only Spark opens the Delta table's files"
    else:
        detail = detail if version == latest else _detail_at(spark, hadoop_url(location), version)
        obstacle = _obstacle(detail)
    source = Source(rows, obstacle)
    if not obstacle:
        source = _through_its_files(source.where(where), detail["partitionColumns"])
    elif "row_index" in rows.select(f"{file_metadata(rows)}.*").columns:
        located = location_columns(rows, len(detail["partitionColumns"]) + 1)
        source = Source(rows.select("*", *located), obstacle)
    return source, InputIdentity(
        location=listing.name, format="delta", fingerprint=fingerprint, version=version
    )


def _detail_at(spark: SparkSession, url: str, version: int) -> Row:
    """`DESCRIBE DETAIL` knows only the latest version, so this reads the log up to an older one."""
    name, scans = F.col("_metadata.file_name"), []
    for kind in ("json", "parquet"):
        try:
            files = f"{without_globs(url)}/{DELTA.folder}/[0-9]*.{kind}"
            actions = spark.read.load(files, kind, _ACTIONS)
        except AnalysisException:  # A young table has no checkpoint.
            continue
        actions = actions.where(~name.contains("compacted") & (name < f"{version + 1:020}"))
        scans.append(actions.select("*", name.alias("file")))
    changes = union(scans).where("protocol IS NOT NULL OR metaData IS NOT NULL")
    newest_first = sorted(changes.collect(), key=lambda row: row["file"], reverse=True)
    protocol = next(row["protocol"] for row in newest_first if row["protocol"])
    metadata = next(row["metaData"] for row in newest_first if row["metaData"])
    return Row(
        tableFeatures=protocol["readerFeatures"] or (),
        properties=metadata["configuration"] or {},
        partitionColumns=metadata["partitionColumns"] or (),
    )


def _obstacle(detail: Row) -> str:
    """Why the table's files cannot be read as plain Parquet, if they cannot."""
    if detail["properties"].get("delta.columnMapping.mode", "none") != "none":
        return "the Delta table has column mapping"
    features = (name.removesuffix("-preview") for name in detail["tableFeatures"])
    return next((_OBSTACLES[name] for name in features if name in _OBSTACLES), "")


def _through_its_files(table: Source, partition_names: Sequence[str]) -> Source:
    """Delta says which files are live, but gives no row's position in them. Parquet does."""
    depth = len(partition_names) + 1
    partitions = table.frame.select(
        F.col(f"{file_metadata(table.frame)}.file_path").alias("__lofar_url"),
        location_columns(table.frame, depth)[0],
        *(column_at((name,)) for name in partition_names),
    )
    live = partitions.distinct().collect()
    if not live:
        return table
    files = {
        unquote(name): DataFile(_stored(url), dict(zip(partition_names, values, strict=True)))
        for url, name, *values in live
    }
    spark = table.frame.sparkSession
    in_files = T.StructType([c for c in table.schema if c.name not in partition_names])
    urls = (without_globs(hadoop_url(file.stored.location)) for file in files.values())
    rows = spark.read.schema(in_files).parquet(*urls, recursiveFileLookup=True)
    rows = rows.select("*", *location_columns(rows, depth))
    if partition_names:
        values = spark.createDataFrame(live, partitions.schema).drop("__lofar_url")
        rows = rows.join(values.hint("broadcast"), FILE)
    return Source(rows, "the Delta table's files are plain Parquet", files)


def _stored(url: str) -> StoredFile:
    """Delta never changes a file, so there is no size or time to check."""
    return StoredFile(Location.of_url(unquote(url)), 0, None)
