"""An Iceberg table at one snapshot, by its path or its name in a catalog. Only Spark reads it."""

from pyspark.sql import DataFrame, SparkSession

from lofar_spark.errors import InputError
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity
from lofar_spark.sources.listing import Listing
from lofar_spark.sources.parquet_table import hadoop_url
from lofar_spark.sources.source import Source


def open_iceberg(
    spark: SparkSession, listing: Listing, snapshot: int | None
) -> tuple[Source, InputIdentity]:
    def metadata(table: str) -> DataFrame:
        if listing.root is None:
            return spark.table(f"{listing.name}.{table}")
        return spark.read.load(f"{hadoop_url(listing.root)}#{table}", "iceberg")

    if snapshot is None:
        main = metadata("refs").where("name = 'main'").collect()
        if not main:
            raise InputError(f"{listing.name} has no rows: nothing was ever committed to it.")
        snapshot = main[0]["snapshot_id"]
    if not metadata("snapshots").where(f"snapshot_id = {snapshot}").collect():
        raise InputError(f"{listing.name} has no snapshot {snapshot}. It may have expired.")

    if listing.root is None:
        # Before Spark 4, `table` would ignore the option.
        rows = spark.sql(f"SELECT * FROM {listing.name} VERSION AS OF {snapshot}")
    else:
        rows = spark.read.load(hadoop_url(listing.root), "iceberg", versionAsOf=str(snapshot))
    return Source(rows, "the input is an Iceberg table"), InputIdentity(
        location=listing.name, format="iceberg", fingerprint=part_key(snapshot), version=snapshot
    )
