"""The store: each column's coded lists and counts, and the way in which a task gets them.

Whatever a task needs and the store lacks is scanned for it, and comes by Spark's shuffle.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from pyspark.sql import SparkSession

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.id_limit import TooManyIdsError, check_id_count
from lofar_spark.errors import InputError
from lofar_spark.metrics import Ints
from lofar_spark.runs.arrays import Arrays, read_arrays
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.migrations.store import FormatTwoStore
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sampling.background import BackgroundRule
from lofar_spark.sampling.judging_rows import with_pooled_rows
from lofar_spark.sampling.readers import Readers
from lofar_spark.scan.analyzers import Analyzer
from lofar_spark.scan.batches import Failure, Reader
from lofar_spark.scan.runner import Group, Merged, run_groups
from lofar_spark.sources.listing import InputChangedError
from lofar_spark.storage import Location
from lofar_spark.store.background_rows import BackgroundRows
from lofar_spark.store.column import Column, Read, Unit
from lofar_spark.store.counts import Counting, counted_ids, with_counts
from lofar_spark.store.extraction import Extraction, Form
from lofar_spark.store.snapshot import LazySource

R = TypeVar("R")

Task = Callable[[Unit, Read], R]

_Source = Location | Analyzer[Any] | Callable[[], Column | Arrays] | Failure
"""Where a column or its counts come from: a file, a scan, a translation, or why there is none."""

STORE_VERSION = 3
"""Raise it when a change would alter a stored column."""

_TABLE_BYTES, _CELL_BYTES, _POOLED_BYTES, _PERIOD_BYTES = 56, 8, 112, 16


@dataclass(frozen=True)
class Store:
    """If it `is_shared`, the executors can see the run folder. If not, nothing is kept in it.

    `readers` opens the source.
    """

    spark: SparkSession
    run: RunFolder
    record: RunRecord
    sample: SampleRef
    origin: LazySource
    readers: Callable[[], Readers]
    is_shared: bool = True
    _id_counts: dict[str, int] = field(default_factory=dict)

    def map(
        self, title: str, task: Task[R], units: Sequence[Unit], rows: BackgroundRows | None = None
    ) -> list[R]:
        """Runs the task on each unit. With `rows`, its features come with their counts in those."""
        names = list(dict.fromkeys(name for unit in units for name in unit))
        counts = self._counts([n for n in names if n in self.record.columns.features], rows)
        columns, rule = self._columns(names), rows.rule if rows else None
        scans: dict[Analyzer[Any], Reader] = {}
        if due := [own for own in columns.values() if isinstance(own, Extraction)]:
            recipes = self.readers().recipes(own.columns[0] for own in due)
            scans |= dict.fromkeys(due, self.readers().of_sample(self.sample, recipes))
        if rows and (to_count := [own for own in counts.values() if isinstance(own, Counting)]):
            choose = partial(with_pooled_rows, rows.rule)
            reader = rows.reader((own.columns[0] for own in to_count), choose)
            scans |= dict.fromkeys(to_count, reader)

        def group(unit: Unit) -> Group[tuple[R, dict[str, int]]]:
            stored, counted = ({n: own[n] for n in unit if n in own} for own in (columns, counts))
            due = [x for x in (*stored.values(), *counted.values()) if isinstance(x, Analyzer)]
            finish = partial(_Sources(stored, counted, rule).finish, task, unit)
            return Group(finish, [(scans[analyzer], analyzer) for analyzer in due])

        results = []
        for ((result, sizes),) in run_groups(self.spark, title, list(map(group, units))):
            results.append(result)
            self._id_counts.update(sizes if self.is_shared else {})
        if scans:
            self.origin.snapshot.listing.check_unchanged()
        return results

    def stored(self, names: Iterable[str]) -> Read:
        """A way for any task to read these columns, which an earlier `map` has stored."""
        files = {name: file for name in names if (file := self._extraction(name).file)}
        return _Sources(files, {}).read

    def lacking(self, names: Iterable[str]) -> list[str]:
        stored = self.run.private("columns").files()
        files = ((name, self._extraction(name).file) for name in names)
        return [name for name, file in files if not (file and file.name in stored)]

    def background(self, folds: int | None = None, reads_all_files: bool = False) -> BackgroundRows:
        return BackgroundRows(
            self.run, self.record, self.sample, self.readers, folds, reads_all_files
        )

    @cached_property
    def _fields(self) -> Fields:
        return Fields(self.origin.described(self.spark), self.record.config)

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.record, [Input.SAMPLE], "columns", STORE_VERSION)

    def _extraction(self, name: str) -> Extraction:
        stored, format = self._fields[name], self.record.config.format_of(name)
        form = Form.of(stored.type, is_dense=name not in self.record.columns.features)
        members = [member.name for member in stored.members]
        key = self._fingerprint.key(name, members, form.name, form is Form.LISTS and format)
        file = self.run.private("columns") / key if self.is_shared else None
        return Extraction((name,), form, format, self.sample, file)

    def _columns(self, names: Sequence[str]) -> dict[str, _Source]:
        """Where each column comes from: its file, that of an earlier release, or a scan."""
        lacking, earlier = set(self.lacking(names)), FormatTwoStore(self.run, self.record)
        columns: dict[str, _Source] = {}
        for name in names:
            extraction = self._extraction(name)
            if extraction.file and name not in lacking:
                columns[name] = extraction.file
            elif values := earlier.column(name):
                columns[name] = partial(_translated, extraction, values)
            else:
                columns[name] = self._too_long(name) or extraction
        return columns

    def _too_long(self, name: str) -> Failure | None:
        """Refuses by the footers a feature that no group could hold."""
        rows = len(self.sample.load())
        try:
            check_id_count((self.readers().mean_length(name) - 1) * rows, rows)
        except TooManyIdsError as error:
            return Failure.of(error)
        return None

    def _counts(self, names: Sequence[str], rows: BackgroundRows | None) -> dict[str, Any]:
        """Where each feature's counts come from. Its sampled IDs must be known before the scan."""
        if rows is None:
            return {}
        folder, earlier = self.run.private("counts"), FormatTwoStore(self.run, self.record)
        stored, extractions = folder.files(), {name: self._extraction(name) for name in names}
        files = {
            n: own.file and folder / rows.fingerprint.key(own.file.name)
            for n, own in extractions.items()
        }
        counts: dict[str, Any] = {
            name: file if file and file.name in stored else earlier.counts(name, rows.fingerprint)
            for name, file in files.items()
        }
        due = [name for name in names if not counts[name]]
        unknown = [name for name in due if name not in self._id_counts]
        ids = self.map(
            "Finding the IDs to count", partial(_ids, self.is_shared), list(zip(unknown))
        )
        found = dict(zip(unknown, ids, strict=True))
        fractions = bool(self.record.columns.weighted or self.sample.load().values)
        cells = len(self.record.labels) * (1 + 2 * rows.rule.parts)
        each = _TABLE_BYTES + _CELL_BYTES * cells * (
            1 + 2 * bool(self.record.config.weight) + 2 * fractions
        )
        each += _POOLED_BYTES * len(self.record.labels)
        for name in due:
            extraction, own = extractions[name], found.get(name, np.empty(0, np.int64))
            if isinstance(own, Failure):
                counts[name] = own
                continue
            size, format = each * self._id_counts.get(name, len(own)), extraction.format
            if self.record.config.refresh:
                occurrences = len(self.sample.load()) * max(self.readers().mean_length(name), 1)
                size += _PERIOD_BYTES * (1 + len(self.record.labels)) * round(occurrences)
            counts[name] = Counting(
                (name,), format, rows.rule, extraction.file or own, files[name], size
            )
        return counts


@dataclass(frozen=True)
class _Sources:
    columns: Mapping[str, _Source]
    counts: Mapping[str, _Source]
    rule: BackgroundRule | None = None

    def read(self, name: str, merged: Merged | None = None) -> Column:
        column = _from(self.columns[name], merged)
        column = column if isinstance(column, Column) else Column(column)
        if self.rule and name in self.counts:
            return with_counts(column, _from(self.counts[name], merged), self.rule)
        return column

    def finish(self, task: Task[R], unit: Unit, _: int, merged: Merged) -> tuple[R, dict[str, int]]:
        """Beside the task's result, it says how many distinct IDs each column has at most."""
        sizes = {}

        def read(name: str) -> Column:
            column = self.read(name, merged)
            sizes[name] = len(column.arrays.get("ids", column.arrays.get("numbers", ())))
            return column

        return task(unit, read), sizes


def _from(source: _Source, merged: Merged | None) -> Any:
    match source:
        case Location():
            return read_arrays(source)
        case Analyzer():
            assert merged
            return merged(source)
        case Failure(message):
            raise InputError(message)
    return source()


def _translated(extraction: Extraction, values: Callable[[], Any]) -> Column:
    return extraction.of(values())


def _ids(is_stored: bool, unit: Unit, read: Read) -> Ints | Failure:
    """The IDs to count go back through the driver only if no folder has them."""
    try:
        ids = counted_ids(read(*unit))
    except InputChangedError:
        raise
    except InputError as error:
        return Failure.of(error)
    return ids[:0] if is_stored else ids
