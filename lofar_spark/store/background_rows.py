"""The narrow scan that finds the background rows, and the two readers' ways to get at them.

Only Spark can evaluate a label or `--where`. So for the direct reader it writes down each row's
class once, and the wide scans then find the rows by their positions.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import FORMAT_VERSION, Record, RunRecord
from lofar_spark.sampling.background import (
    BARRED,
    BackgroundRule,
    class_column,
    files_to_learn_from,
)
from lofar_spark.sampling.row_groups import file_name
from lofar_spark.sampling.strata import Strata
from lofar_spark.sources.source import FILE, POSITION
from lofar_spark.spark.session import long_batches
from lofar_spark.spark.spread import collect, map_partitions
from lofar_spark.storage import Location
from lofar_spark.store.arrow_reader import ArrowReader, Wanted
from lofar_spark.store.columns import ColumnStore
from lofar_spark.store.extraction import rows_by_file
from lofar_spark.store.pieces import pack, read_packed
from lofar_spark.store.spark_reader import SparkReader, buffered

BACKGROUND_VERSION = 1
"""Raise it when a change would alter which rows are background, or what is counted in them."""


class Stretch(Record):
    """Some usable rows of one file, from the position `start` on."""

    file: str
    start: int
    rows: int


class BackgroundIndex(Record):
    """`rows` counts each label's background. `files` are those to read, or None for all.

    `any_rows` counts the rows that are background for some label.
    """

    format_version: int = FORMAT_VERSION
    rows: dict[str, int]
    usable_rows: int
    unread_rows: int
    files: tuple[str, ...] | None
    stretches: tuple[Stretch, ...]
    any_rows: int


@dataclass(frozen=True)
class RowClasses:
    """A worker's view of the rows: their `position`, their class for each label, their weight."""

    rule: BackgroundRule
    folder: Location
    stretches: Sequence[Stretch] = ()

    def file(self, stretch: Stretch) -> Location:
        return self.folder / f"{part_key(stretch)}.arrow"

    def wanted(self, files: Sequence[str]) -> Wanted:
        chosen = set(files)
        for stretch in self.stretches:
            if stretch.file in chosen:
                rows = read_packed(self.file(stretch))
                positions = rows["step"].to_numpy().cumsum()
                yield stretch.file, rows.drop_columns("step").append_column("position", [positions])


@dataclass(frozen=True)
class BackgroundRows:
    """`folds` is for counts that are kept by fold. `reads_all_files` lifts `--learn-from N`."""

    run: RunFolder
    record: RunRecord
    store: ColumnStore
    folds: int | None = None
    reads_all_files: bool = False

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.record, [Input.SAMPLE], BACKGROUND_VERSION, self.folds)

    @cached_property
    def index(self) -> BackgroundIndex:
        key = self._key
        return self.run.parts("background", BackgroundIndex).read([key]).get(key) or self._scan()

    def for_arrow(self, names: Iterable[str]) -> tuple[ArrowReader, RowClasses, dict[str, int]]:
        """The direct reader of these columns, the rows for it, and how many each file has."""
        stretches, stored = self.index.stretches, self.classes.folder.files()
        if any(self.classes.file(stretch).name not in stored for stretch in stretches):
            stretches = self._scan().stretches
        rows: Counter[str] = Counter()
        for stretch in stretches:
            rows[stretch.file] += stretch.rows
        classes = replace(self.classes, stretches=stretches)
        return self.store.arrow_reader(rows, names), classes, rows

    def for_spark(self) -> SparkReader:
        origin = self.store.origin
        frame, is_located = self._frame(self.index.files), origin.source.is_located
        return SparkReader(frame, origin.fields, origin.keys.columns(), is_located)

    @property
    def _key(self) -> str:
        if self.reads_all_files and isinstance(self.record.config.learn_from, int):
            return self.fingerprint.key(self.store.is_direct, "all files")
        return self.fingerprint.key(self.store.is_direct)

    @cached_property
    def classes(self) -> RowClasses:
        strata, config = Strata(self.record.label_names), self.record.config
        rule = BackgroundRule(self.store.sample, strata, config.split is not None, self.folds)
        return RowClasses(rule, self.run.private("background") / self._key)

    def _frame(self, files: Sequence[str] | None) -> DataFrame:
        keys = self.store.origin.keys
        frame = keys.source.frame.where(keys.usable())
        return frame if files is None else frame.where(file_name().isin(list(files)))

    def _scan(self) -> BackgroundIndex:
        keys = self.store.origin.keys
        limit = None if self.reads_all_files else self.record.config.learn_from
        files, unread = files_to_learn_from(keys, limit) if isinstance(limit, int) else (None, {})
        columns = keys.columns()
        if self.store.is_direct:
            columns |= {"file": F.col(FILE), "position": F.col(POSITION)}
            if not keys.key:
                del columns["identity"]
        query = self._frame(files).select([column.alias(name) for name, column in columns.items()])
        with long_batches(self.store.spark):
            found = collect(map_partitions(query, partial(_classified, self.classes)))
        self.store.origin.snapshot.listing.check_unchanged()

        sampled = rows_by_file(self.store.sample.load()) if unread else {}
        stretches = sorted((stretch for stretch, _ in found), key=lambda s: (s.file, s.start))
        index = BackgroundIndex(
            rows={name: sum(rows[name] for _, rows in found) for name in self.record.label_names},
            any_rows=sum(rows[None] for _, rows in found),
            usable_rows=sum(stretch.rows for stretch in stretches),
            unread_rows=sum(rows - len(sampled.get(file, ())) for file, rows in unread.items()),
            files=tuple(files) if files and unread else None,
            stretches=tuple(stretches) if self.store.is_direct else (),
        )
        self.run.parts("background", BackgroundIndex).write(self._key, index)
        return index


def _classified(
    classes: RowClasses, partition: Iterable[pa.RecordBatch]
) -> Iterator[tuple[Stretch, Mapping[str | None, int]]]:
    """Yields each stretch of rows with its background rows by label, and under None for any."""
    rule = classes.rule
    for table in buffered(partition):
        if "file" not in table.column_names:
            yield Stretch(file="", start=0, rows=len(table)), _counts(rule, rule.classify(table))
            continue
        for file, keys in _by_file(table):
            positions, is_sampled = keys["position"].to_numpy(), None
            if "identity" not in keys.column_names:
                sampled = rows_by_file(rule.sample.load()).get(file)
                is_sampled = np.isin(positions, sampled["position"] if sampled else [])
            rows = rule.classify(keys, is_sampled)
            stretch = Stretch(file=file, start=positions[0], rows=len(rows))
            # Steps between positions are nearly all 1, and so take no room once compressed.
            steps = np.diff(positions, prepend=0)
            classes.file(stretch).write_bytes(pack(rows.append_column("step", [steps])))
            yield stretch, _counts(rule, rows)


def _by_file(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Cuts the rows wherever the file changes, or the positions in it go back."""
    files, positions = table["file"], table["position"].to_numpy()
    is_cut = pc.not_equal(files[1:], files[:-1]).to_numpy() | (positions[1:] < positions[:-1])
    for start, stop in pairwise([0, *(np.flatnonzero(is_cut) + 1).tolist(), len(table)]):
        yield unquote(files[start].as_py()), table.slice(start, stop - start).drop_columns("file")


def _counts(rule: BackgroundRule, rows: pa.Table) -> dict[str | None, int]:
    allowed: dict[str | None, np.ndarray] = {
        label: rows[class_column(label)].to_numpy() != BARRED for label in rule.strata.labels
    }
    allowed[None] = np.logical_or.reduce(list(allowed.values()))
    return {label: int(np.count_nonzero(own)) for label, own in allowed.items()}
