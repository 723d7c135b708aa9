"""The sampled columns, and the way in which a task on an executor gets them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import SparkSession

from lofar_spark.columns.id_limit import MAX_IDS_PER_FEATURE, TooManyIdsError, check_id_count
from lofar_spark.errors import InputError
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sampling.row_groups import sampled_rows
from lofar_spark.spark.spread import spread, task_count
from lofar_spark.store.arrow_reader import FEW_FILES, ArrowReader
from lofar_spark.store.extraction import STORE_VERSION, Extraction
from lofar_spark.store.pieces import Failure
from lofar_spark.store.scans import Failures, Scanner
from lofar_spark.store.snapshot import LazySource
from lofar_spark.store.spark_reader import SparkReader
from lofar_spark.store.tiles import even_parts

R = TypeVar("R")

Unit = tuple[str, ...]
"""The columns that one call of a task needs."""
Read = Callable[[str], pa.ChunkedArray]
"""Gives a column's sampled rows, in the sample's order."""
Task = Callable[[Unit, Read], R]

# Below this, a copy takes a second or two, and frees the run from its source.
_ALWAYS_COPIED_BYTES = 64 << 20


def extraction_of(run: RunFolder, record: RunRecord, sample: SampleRef) -> Extraction:
    fingerprint = Fingerprint.of(record, [Input.SAMPLE], "columns", STORE_VERSION)
    return Extraction(sample, run.private("columns"), fingerprint, record.config)


def missing_columns(extraction: Extraction, names: Iterable[str]) -> Unit:
    stored = extraction.folder.files()
    return tuple(name for name in names if extraction.file(name).name not in stored)


@dataclass(frozen=True)
class ColumnStore:
    """One file for each column. `failures` holds those that could not be read in this job."""

    spark: SparkSession
    extraction: Extraction
    origin: LazySource
    is_direct: bool
    failures: Failures = field(default_factory=dict)

    @property
    def sample(self) -> SampleRef:
        return self.extraction.sample

    @property
    def points_at_source(self) -> bool:
        """Whether the source is the sample, in a few large files. A copy is then no quicker."""
        snapshot, sample = self.origin.snapshot, self.sample.load()
        files = snapshot.listing.files.values()
        return (
            self.is_direct
            and snapshot.listing.format == "parquet"
            and len(files) <= FEW_FILES
            and sum(file.size for file in files) > _ALWAYS_COPIED_BYTES
            and not sample.unsampled_rows
            and 2 * len(sample) >= (snapshot.max_rows or 0)
        )

    def worth_copying(self, names: Iterable[str]) -> list[str]:
        """A key of a map always is, or the whole map would be read for each."""
        missing = missing_columns(self.extraction, names)
        if not (missing and self.points_at_source):
            return list(missing)
        return [name for name in missing if self.origin.fields[name].key is not None]

    def fill(self, names: Iterable[str]) -> None:
        """Copies the columns that are not stored yet, in one scan of the source."""
        if not (missing := self._to_read(names)):
            return
        tiles = self.extraction.folder.parent / "tiles" / self.extraction.fingerprint.key(missing)
        scanner = Scanner(self.spark, self.extraction, tiles)
        if self.is_direct:
            reader = self._arrow_reader(missing)
            plan = self.extraction.tiles(reader, task_count(self.spark))
            self.failures.update(scanner.directly(reader, plan, "Storing the sampled columns"))
        else:
            spark_reader, check = self._spark_reader(), self.origin.snapshot.listing.check_unchanged
            blocks = spark_reader.blocks(missing)
            self.failures.update(scanner.through_spark(spark_reader, blocks, check))

    def map(self, task: Task[R], units: Sequence[Unit]) -> list[R]:
        """Runs the task on each unit, in parallel. Its small results come back in order."""
        if not units:
            return []
        names = list(dict.fromkeys(name for unit in units for name in unit))
        self.fill(self.worth_copying(names))
        unstored = self._to_read(names)
        reader = self._arrow_reader(unstored) if unstored else None
        read = _Columns(self.extraction, dict(self.failures), reader).read
        results = spread(self.spark, lambda unit: task(unit, read), units)
        if reader:
            self.origin.snapshot.listing.check_unchanged()
        return results

    def copies(self) -> Read:
        """A way for any task to read the columns that `fill` has copied."""
        return _Columns(self.extraction, dict(self.failures), None).read

    def arrow_reader(self, files: Iterable[str], names: Iterable[str]) -> ArrowReader:
        known, fields = self.origin.source.files, self.origin.fields
        assert known is not None
        return ArrowReader.of({f: known[f] for f in files}, {n: fields[n].recipe for n in names})

    def _to_read(self, names: Iterable[str]) -> Unit:
        """The columns that are not stored, less those that the footers show to be too long."""
        missing = missing_columns(self.extraction, (n for n in names if n not in self.failures))
        if not missing or not self.is_direct:
            return missing
        reader, rows = self._arrow_reader(missing), len(self.sample.load())
        # An ID takes 8 bytes or more, so this allows for files that are longer than those measured.
        if long := tuple(
            name
            for name in missing
            if reader.row_bytes[name] * rows > MAX_IDS_PER_FEATURE
            and self.origin.fields[name].is_stored
            and not self.extraction.is_capped(name)
        ):
            runs = even_parts(dict.fromkeys(reader.files, 1), task_count(self.spark))
            wanted = self.extraction.wanted
            counts = spread(self.spark, lambda run: reader.values_in_lists(long, wanted(run)), runs)
            for name in long:
                try:
                    check_id_count(sum(count[name] for count in counts), rows)
                except TooManyIdsError as error:
                    self.failures[name] = Failure.of(error)
        return tuple(name for name in missing if name not in self.failures)

    def _arrow_reader(self, names: Unit) -> ArrowReader:
        return self.arrow_reader(self.sample.load().facts.files, names)

    def _spark_reader(self) -> SparkReader:
        keys = self.origin.keys
        rows = sampled_rows(keys, self.sample.load().facts)
        row_columns = {"fingerprint": keys.fingerprint()}
        return SparkReader(rows, self.origin.fields, row_columns, keys.source.is_located)


@dataclass(frozen=True)
class _Columns:
    """A worker's view of the store. `source` reads the columns of which there is no copy."""

    extraction: Extraction
    failures: Failures
    source: ArrowReader | None

    def read(self, name: str) -> pa.ChunkedArray:
        if name in self.failures:
            raise InputError(self.failures[name].message)
        if self.source is None or name not in self.source.recipes:
            return self.extraction.read(name)
        parts = []
        for batch in self.source.batches_of_one(name, self.extraction.wanted([*self.source.files])):
            if isinstance(column := batch.columns[name], Failure):
                raise InputError(column.message)
            parts.append((batch.rows["place"].to_numpy(), column))
        return self.extraction.in_order(parts)
