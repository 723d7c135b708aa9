"""The source as it was when the sample was drawn, so that a later command need not look at it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from pydantic import ValidationError
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from lofar_spark.columns.fields import Fields
from lofar_spark.config.rank import RankSettings
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sampling.readers import Readers
from lofar_spark.sources.listing import Listing
from lofar_spark.sources.source import Source
from lofar_spark.storage import Location


class Snapshot(Record):
    """The listing, and all of a `Source` that it takes to check settings against it."""

    format_version: int = FORMAT_VERSION
    listing: Listing
    columns: str
    is_parquet: bool
    reason: str
    max_rows: int | None
    unreadable: dict[str, str]
    reading_hint: str
    maybe_ids: tuple[str, ...] = ()

    @classmethod
    def of(cls, listing: Listing, source: Source) -> "Snapshot":
        facts = {name: getattr(source, name) for name in _SOURCE_FACTS}
        columns = source.frame.schema.json()
        return cls(listing=listing, columns=columns, is_parquet=source.files is not None, **facts)

    @classmethod
    def read(cls, run: RunFolder, sample_id: str) -> "Snapshot | None":
        """None if it is damaged, or if the run is of format 1. The source then has to say it."""
        try:
            return cls.model_validate_json(_file(run, sample_id).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write(self, run: RunFolder, sample_id: str) -> None:
        _file(run, sample_id).write_bytes(self.model_dump_json().encode())


_SOURCE_FACTS = ("reason", "max_rows", "unreadable", "reading_hint", "maybe_ids")


def _file(run: RunFolder, sample_id: str) -> Location:
    return run.private(f"source-{sample_id}.json")


@dataclass(frozen=True)
class LazySource:
    """The source, opened only when the store turns out to lack something."""

    snapshot: Snapshot
    open: Callable[[], Source]
    is_open: bool = False

    @classmethod
    def opened(cls, listing: Listing, source: Source) -> "LazySource":
        return cls(Snapshot.of(listing, source), lambda: source, is_open=True)

    def described(self, spark: SparkSession) -> Source:
        """A source with the right columns, against which settings can be checked."""
        if self.is_open:
            return self.source
        then = self.snapshot
        frame = spark.createDataFrame([], T.StructType.fromJson(json.loads(then.columns)))
        facts = {name: getattr(then, name) for name in _SOURCE_FACTS}
        return Source(frame, files={} if then.is_parquet else None, **facts)

    @cached_property
    def source(self) -> Source:
        return self.open()

    def readers(self, run: RunFolder, settings: RankSettings, feeder: str) -> Readers:
        fields = Fields(self.source, settings)
        keys = RowKeys.resolve(self.source, fields, settings)
        return Readers(keys, fields, feeder == "direct", run.private("rows"))
