"""Gets back to the rows that a run ranked, after the source has moved on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from pyspark.sql import SparkSession

from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import InputError
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import InputIdentity, RunRecord
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sources.inputs import open_input
from lofar_spark.sources.listing import CATALOG, DATAFRAME, Listing, list_input
from lofar_spark.sources.source import Source
from lofar_spark.spark.failures import explained
from lofar_spark.spark.session import Needs, name_stage, spark_session
from lofar_spark.store.snapshot import LazySource, Snapshot
from lofar_spark.store.store import Store


@contextmanager
def reopened(run: RunFolder, master: str | None, needs_source: bool = False) -> Iterator[Store]:
    """Starts Spark for a later command. It loads no connector if the store has every column."""
    record = run.read_record()
    snapshot = Snapshot.read(run, record.sample_id)
    listing = snapshot.listing if snapshot else listing_as_sampled(record, record.config)
    columns = len(record.columns.features) + len(record.columns.dense)
    unstored = len(run.private("columns").files()) < columns
    needs = Needs(is_light=True)
    if needs_source or unstored or not snapshot:
        needs = Needs.of(listing, record.feeder.name)
    with explained(), spark_session(master, needs) as spark:
        name_stage(spark, "Preparing training shards")
        origin = lazy_source(spark, run, record, record.config, listing, snapshot)
        readers = cache(partial(origin.readers, run, record.config, record.feeder.name))
        sample = SampleRef(run.sample_file(record.sample_id))
        try:
            yield Store(spark, run, record, sample, origin, readers)
        finally:
            forget_converted_input(run, record.config)


def forget_converted_input(run: RunFolder, config: RankConfig) -> None:
    """The Parquet copy of a text input holds the excluded columns that a setting reads."""
    if config.exclude:
        run.private("input").delete()


def lazy_source(
    spark: SparkSession,
    run: RunFolder,
    record: RunRecord,
    config: RankConfig,
    listing: Listing,
    snapshot: Snapshot | None,
) -> LazySource:
    """The source of a run that has its sample. With no snapshot it has to be opened at once."""

    def open_source() -> Source:
        if listing.format == DATAFRAME:
            raise InputError(
                f"{run} lacks some of what it needs from the DataFrame that it ranked.\n"
                "Give that DataFrame to Run.rank or Run.plan again, with this folder as `out`."
            )
        try:
            listing.check_unchanged()
        except InputError as error:
            raise InputError(
                f"{run} has not stored all that this needs, and cannot read it now: {error}\n"
                "Put the file back, or rank into a new folder with --out."
            ) from None
        source, identity = open_input(spark, listing, config, config.where, run.private("input"))
        check_same_input(run, record, identity)
        return source

    if snapshot:
        return LazySource(snapshot, open_source)
    return LazySource.opened(listing, open_source())


def listing_as_sampled(record: RunRecord, config: RankConfig) -> Listing:
    """For a run with no stored listing: leaves out the files that have been added since."""
    now = list_input(config, "spark" if record.input.spark_only else "direct")
    # Format 1 knew an Iceberg table by its rows, as it did any other table of a catalog.
    now = replace(now, has_versions=record.input.format != CATALOG)
    by_age: Sequence[str] = sorted(now.files, key=lambda path: now.files[path].mtime_ns or 0)
    oldest = set(by_age[: record.input.files])
    then = replace(now, files={path: file for path, file in now.files.items() if path in oldest})
    return then if then.identity.fingerprint == record.input.fingerprint else now


def check_same_input(run: RunFolder, record: RunRecord, identity: InputIdentity) -> None:
    before = record.input
    if before.fingerprint == identity.fingerprint:
        return
    if before.location != identity.location:
        raise other_rows(run, f"the input was {before.location}, and is now {identity.location}")
    if before.version != identity.version:
        raise other_rows(run, f"table_version was {before.version}, and is now {identity.version}")
    raise input_changed(run, record)


def input_changed(run: RunFolder, record: RunRecord) -> InputError:
    return other_rows(run, f"the input, {record.input.location}, has changed since it was sampled")


def other_rows(run: RunFolder, change: str) -> InputError:
    return InputError(
        f"{run} holds a run on other rows: {change}.\nRank into a new folder with --out."
    )
