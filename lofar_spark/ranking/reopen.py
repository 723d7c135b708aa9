"""Gives a later stage the same rows that a run ranked."""

from collections.abc import Iterator
from contextlib import contextmanager

from lofar_spark.columns.fields import Fields
from lofar_spark.ranking.binding import check_same_input, resumed
from lofar_spark.ranking.plan import make_feeder
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sources.inputs import open_input
from lofar_spark.sources.listing import list_input
from lofar_spark.spark.failures import explained
from lofar_spark.spark.session import Needs, name_stage, spark_session
from lofar_spark.store.feeders import Feeder


@contextmanager
def reopened(run: RunFolder, master: str | None) -> Iterator[Feeder]:
    """Refuses an input that has changed. A Delta table is read at the version that was ranked."""
    record = run.read_record()
    listing = list_input(record.config)
    config = resumed(run, record, record.config, listing)
    with explained(), spark_session(master, Needs.of(listing, record.feeder.name)) as spark:
        name_stage(spark, "Preparing training shards")
        source, identity = open_input(spark, listing, config, config.where, run.private("input"))
        check_same_input(run, record, identity)
        fields = Fields(source)
        keys = RowKeys.resolve(source, fields, config)
        yield make_feeder(record.feeder, keys, fields, SampleRef(run.sample_file(record.sample_id)))
        for file in listing.files.values():
            file.check_unchanged()
