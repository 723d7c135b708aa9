"""Opens any INPUT as a `Source`, and says what identifies its rows."""

from dataclasses import replace
from uuid import uuid4

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lofar_spark.config.rank import InputSettings
from lofar_spark.errors import InputError
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity
from lofar_spark.sources.conversion import converted
from lofar_spark.sources.delta import open_delta
from lofar_spark.sources.listing import CATALOG, DATAFRAME, Listing
from lofar_spark.sources.parquet_table import ParquetTable
from lofar_spark.sources.source import Source, check_width, content_hash, spark_message
from lofar_spark.sources.text.csv_files import READING_HINT
from lofar_spark.storage import Location


def open_input(
    spark: SparkSession,
    listing: Listing,
    settings: InputSettings,
    where: str | None,
    scratch: Location,
) -> tuple[Source, InputIdentity]:
    """Files that are not Parquet are converted, once, into `scratch`."""
    try:
        if _is_delta(spark, listing):
            return open_delta(spark, listing, settings.table_version, where)
        if settings.table_version is not None:
            raise InputError(f"--table-version needs a Delta table, and {listing.name} is not one.")
        if not listing.files:
            return _open_through_spark(spark, listing, where)
    except AnalysisException as error:
        raise InputError(f"{listing.name} cannot be read: {spark_message(error)}") from None

    files = listing.files if listing.format == "parquet" else converted(listing, settings, scratch)
    source = replace(
        ParquetTable.of(files).source(spark),
        was_text=listing.format in ("csv", "json"),
        reading_hint=READING_HINT if listing.format == "csv" else "",
    )
    return source.where(where), listing.identity


def open_frame(frame: DataFrame, where: str | None, is_kept: bool) -> tuple[Source, InputIdentity]:
    """Telling one DataFrame from another takes a pass over it, which only a kept run needs."""
    source = _frame_source(frame, "the input is a DataFrame").where(where)
    if is_kept:
        return _identified_by_rows(source, Listing(DATAFRAME, DATAFRAME))
    return source, InputIdentity(location=DATAFRAME, format=DATAFRAME, fingerprint=uuid4().hex)


def catalog_rows(spark: SparkSession, listing: Listing, where: str | None) -> int | None:
    """How many rows a catalog table has now. None for any other input, or if it is gone."""
    if listing.format != CATALOG or not spark.catalog.tableExists(listing.name):
        return None
    return Source(spark.table(listing.name), "").where(where).frame.count()


def _frame_source(frame: DataFrame, reason: str) -> Source:
    check_width(len(frame.columns), "the input")
    return Source(frame, reason)


def _is_delta(spark: SparkSession, listing: Listing) -> bool:
    if listing.format != CATALOG:
        return listing.format == "delta"
    if not spark.catalog.tableExists(listing.name):
        raise InputError(
            f"there is no file, folder or catalog table called {listing.name}.\n"
            "To see a Hive metastore, Spark needs spark.sql.catalogImplementation=hive."
        )
    facts = spark.sql(f"DESCRIBE EXTENDED {listing.name}").collect()
    return any(row[0] == "Provider" and row[1].lower() == "delta" for row in facts)


def _open_through_spark(
    spark: SparkSession, listing: Listing, where: str | None
) -> tuple[Source, InputIdentity]:
    if listing.format == CATALOG:
        source = _frame_source(spark.table(listing.name), "the input is a catalog table")
    elif listing.format in ("parquet", "orc"):
        frame = spark.read.load(listing.name, listing.format, mergeSchema=True)
        if _has_delta_log(spark, listing.name):
            raise InputError(f"{listing.name} is a Delta table. Give --format delta.")
        source = _frame_source(frame, "only Hadoop can reach the files")
    else:
        raise InputError(f"Python cannot open {listing.name}. Register it as a Spark table.")

    return _identified_by_rows(source.where(where), listing)


def _identified_by_rows(source: Source, listing: Listing) -> tuple[Source, InputIdentity]:
    """There are no files to list, so the rows themselves say whether they have changed."""
    digest = source.frame.select(F.count("*"), F.sum(content_hash(source).cast("decimal(38, 0)")))
    rows, total = digest.collect()[0]
    fingerprint = part_key([str(rows), str(total)])
    return source, InputIdentity(
        location=listing.name, format=listing.format, fingerprint=fingerprint, rows=rows
    )


def _has_delta_log(spark: SparkSession, url: str) -> bool:
    try:
        return bool(spark.read.text(f"{url}/_delta_log/*.json").inputFiles())
    except AnalysisException:
        return False
