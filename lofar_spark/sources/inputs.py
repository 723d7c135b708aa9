"""Opens any INPUT as a `Source`, and says what identifies its rows."""

from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.config.rank import QUERY, InputSettings
from lofar_spark.errors import InputError
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity
from lofar_spark.sources.conversion import converted
from lofar_spark.sources.hadoop_files import marker_through_spark, read_through_spark
from lofar_spark.sources.listing import CATALOG, DATAFRAME, Listing, list_input
from lofar_spark.sources.parquet_table import open_parquet_table
from lofar_spark.sources.query import queried
from lofar_spark.sources.source import Source, check_width, content_hash, refused_as
from lofar_spark.sources.tables.delta import open_delta
from lofar_spark.sources.tables.iceberg import open_iceberg
from lofar_spark.sources.tables.markers import DELTA, ICEBERG, SINK
from lofar_spark.sources.text.csv_files import READING_HINT
from lofar_spark.storage import Location

_VERSIONED = ("delta", "iceberg")


def open_input(
    spark: SparkSession,
    listing: Listing,
    settings: InputSettings,
    where: str | None,
    scratch: Location,
) -> tuple[Source, InputIdentity]:
    source, identity = open_source(spark, listing, settings, where, scratch)
    if settings.query or not identity:
        # A query may read other tables, so only its rows can identify them.
        version = identity and identity.version
        identity = _identity_by_rows(source, listing).model_copy(update={"version": version})
    return source, identity.model_copy(update={"spark_only": listing.spark_only})


def open_source(
    spark: SparkSession,
    listing: Listing,
    settings: InputSettings,
    where: str | None,
    scratch: Location,
) -> tuple[Source, InputIdentity | None]:
    """There is no identity where it would take a pass over the rows.

    Files that are not Parquet are converted, once, into `scratch`.
    """
    if listing.format == QUERY and settings.query:
        return queried(spark, settings.query, None).where(where), None
    with refused_as(f"{listing.name} cannot be read"):
        source, identity = _open(spark, listing, settings, where, scratch)
    check_width(len(source.schema), listing.name)
    if settings.query:
        source = queried(spark, settings.query, source)
    return source.where(where), identity


def _open(
    spark: SparkSession,
    listing: Listing,
    settings: InputSettings,
    where: str | None,
    scratch: Location,
) -> tuple[Source, InputIdentity | None]:
    kind, version = _kind(spark, listing), settings.table_version
    if kind == "delta":
        return open_delta(spark, listing, version, None if settings.query else where)
    if kind == "iceberg":
        return open_iceberg(spark, listing, version)
    if version is not None:
        raise InputError(
            f"--table-version needs a Delta table or an Iceberg one, and {listing.name} is neither."
        )
    if listing.format == CATALOG:
        return Source(spark.table(listing.name), "the input is a catalog table"), None
    if not listing.files:
        if (frame := read_through_spark(spark, listing, kind == SINK.kind)) is not None:
            return Source(frame, "only Spark opens the files"), None
        listing = _listed_by_python(settings)

    files = listing.files if listing.format == "parquet" else converted(listing, settings, scratch)
    source = open_parquet_table(spark, files)
    if listing.format in ("csv", "json"):
        floats = tuple(c.name for c in source.schema if c.dataType == T.DoubleType())
        hint = READING_HINT if listing.format == "csv" else ""
        source = replace(source, maybe_ids=floats, reading_hint=hint)
    return source, listing.identity


def open_frame(frame: DataFrame, where: str | None, is_kept: bool) -> tuple[Source, InputIdentity]:
    """Telling one DataFrame from another takes a pass over it, which only a kept run needs."""
    check_width(len(frame.columns), "the input")
    source = Source(frame, "the input is a DataFrame").where(where)
    if is_kept:
        return source, _identity_by_rows(source, Listing(DATAFRAME, DATAFRAME))
    return source, InputIdentity(location=DATAFRAME, format=DATAFRAME, fingerprint=uuid4().hex)


def catalog_rows(spark: SparkSession, listing: Listing, where: str | None) -> int | None:
    """How many rows a catalog table has now. None for any other input, or if it is gone."""
    if listing.format != CATALOG or not spark.catalog.tableExists(listing.name):
        return None
    return Source(spark.table(listing.name), "").where(where).frame.count()


def _kind(spark: SparkSession, listing: Listing) -> str:
    """The listing's format, or the kind of table that only Spark can tell it to be."""
    if listing.files or listing.format in _VERSIONED:
        return listing.format
    if listing.root is None:
        provider = _provider(spark, listing.name)
        return provider if provider in _VERSIONED and listing.has_versions else listing.format
    marker = marker_through_spark(spark, listing.root)
    # A managed platform refuses to show this setting.
    with suppress(PySparkException):
        if marker is DELTA and "Delta" in str(spark.conf.get("spark.sql.extensions", "")):
            return "delta"
    if marker in (DELTA, ICEBERG):
        option = "delta" if marker is DELTA else "iceberg"
        raise InputError(f"{listing.name} is a table, and not plain files. Give --format {option}.")
    return marker.kind if marker else listing.format


def _provider(spark: SparkSession, table: str) -> str:
    if not spark.catalog.tableExists(table):
        raise InputError(
            f"there is no file, folder or catalog table called {table}.\n"
            "To see a Hive metastore, Spark needs spark.sql.catalogImplementation=hive."
        )
    facts = spark.sql(f"DESCRIBE EXTENDED {table}").collect()
    return str({row[0]: row[1] for row in facts}.get("Provider", "")).lower()


def _listed_by_python(settings: InputSettings) -> Listing:
    try:
        return list_input(settings)
    except OSError as error:
        raise InputError(
            f"Spark alone cannot read {settings.input}, and Python cannot open it: {error}\n"
            "Python reads text, folders that are no partitions, Databricks' commit markers, and "
            "types that differ between files. Give it credentials, or make a Delta table."
        ) from None


def _identity_by_rows(source: Source, listing: Listing) -> InputIdentity:
    """There are no files to list, so the rows themselves say whether they have changed."""
    digest = source.frame.select(F.count("*"), F.sum(content_hash(source).cast("decimal(38, 0)")))
    rows, total = digest.collect()[0]
    fingerprint = part_key([str(rows), str(total)])
    return InputIdentity(
        location=listing.name, format=listing.format, fingerprint=fingerprint, rows=rows
    )
