"""What a worker does with one table's features, or one dense column, for `lofar prepare`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import pyarrow as pa

from lofar_spark.columns.id_lists import dense_values, id_lists
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.id_space import IdSpace
from lofar_spark.metrics import Ints
from lofar_spark.preparing.damage import DamageCheck
from lofar_spark.preparing.encoding import (
    ENCODING_VERSION,
    VOCABULARY_BATCHES,
    Vocabulary,
    distinct_ids,
    input_weights,
    learned_rows,
    scaled,
    scaling_of,
    stages_of,
    usual_weight,
)
from lofar_spark.runs.column_files import read_shard, write_column
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.manifest import (
    EncodedDense,
    EncodedTable,
    RowOrder,
    column_file,
    column_key,
    vocabulary_file,
    weights_key,
)
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.sample import Role, SampleRef, Split
from lofar_spark.scan.batches import Batch
from lofar_spark.sources.listing import InputChangedError
from lofar_spark.storage import Location
from lofar_spark.store.column import Column, Read, Unit

_ROW_LISTS, _WEIGHT_LISTS = pa.list_(pa.int32()), pa.list_(pa.float32())
_VOCABULARY_BYTES, _VALUE_BYTES = 16, 4

Output = tuple[str, pa.DataType]
"""The key and the type of a column of the shards."""
Encode = Callable[[Read, Ints], list[pa.Array]]
"""Gives a unit's outputs for some rows, from their columns and their `Stage`."""


class Encoding(Protocol):
    """How some units of the source's columns become columns of the shards."""

    def key(self, unit: Unit) -> str: ...

    def outputs(self, unit: Unit) -> list[Output]: ...

    def sizes(self, units: Sequence[Unit]) -> Iterator[tuple[float, float]]:
        """For each unit, the bytes that its encoder holds, and those that it makes of a row."""

    def encoder(self, unit: Unit) -> Encode: ...


@dataclass(frozen=True)
class EncodingTask:
    """Runs on executors. It writes a unit's columns, then the record that says they are whole.

    With `has_added_rows`, vocabularies are the stored ones, which count all the training rows.
    Earlier releases stored no others, so a lost one counts only if a plan `needs_vocabularies`.
    """

    run: RunFolder
    sample: SampleRef
    order: RowOrder
    rows_key: str
    list_settings: tuple[object, ...]
    dense: frozenset[str]
    weighted: frozenset[str]
    settings: ColumnSettings
    min_count: int
    has_added_rows: bool = False
    needs_vocabularies: bool = False

    @property
    def tables(self) -> Parts[EncodedTable]:
        return self.run.parts("tables", EncodedTable)

    @property
    def dense_columns(self) -> Parts[EncodedDense]:
        return self.run.parts("dense", EncodedDense)

    def key(self, unit: Unit) -> str:
        settings = "dense" if unit[0] in self.dense else (*self.list_settings, self.min_count)
        return part_key(ENCODING_VERSION, self.rows_key, unit, settings)

    def missing(self, units: Sequence[Unit], damage: DamageCheck) -> list[Unit]:
        """The units whose record or columns are absent or damaged."""
        keys = [self.key(unit) for unit in units]
        recorded = self.tables.read(keys).keys() | self.dense_columns.read(keys).keys()
        files = {
            unit: [(column_file(self.run, key), self.order.count) for key, _ in self.outputs(unit)]
            for unit in units
            if self.key(unit) in recorded
        }
        for unit, own in files.items():
            if self.needs_vocabularies and unit[0] not in self.dense:
                own.append((self.vocabulary_file(unit), VOCABULARY_BATCHES))
            if self.has_added_rows and unit[0] not in self.dense:
                own.append((self._newcomers_file(unit), 1))
        broken = damage.broken(files)
        return [unit for unit in units if unit not in files or unit in broken]

    def vocabulary_file(self, unit: Unit) -> Location:
        return vocabulary_file(self.run, self.key(unit))

    def __call__(self, unit: Unit, read: Read) -> str | None:
        """Returns what is wrong with the unit's values, if anything is."""
        try:
            read = _named(cache(read))
            if unit[0] in self.dense:
                self._write_dense(unit[0], read)
            else:
                self._write_table(unit, read)
        except InputChangedError:
            raise
        except InputError as error:
            return str(error)
        return None

    def write(self, outputs: Sequence[Output], encode: Encode, read: Read) -> None:
        """Writes the sample's shards of these outputs."""
        file, count = column_file(self.run, self.order.key), self.order.count
        shards = [read_shard(file, number) for number in range(count)]
        columns = encode(read, stages_of(self.sample.load()))
        for (key, kind), values in zip(outputs, columns, strict=True):
            write_column(column_file(self.run, key), kind, map(values.take, shards))

    def outputs(self, unit: Unit) -> list[Output]:
        kind = pa.float32() if unit[0] in self.dense else _ROW_LISTS
        weights = (weights_key(self.key(unit), name) for name in unit if name in self.weighted)
        columns = [(column_key(self.key(unit), name), kind) for name in unit]
        return columns + [(key, _WEIGHT_LISTS) for key in weights]

    def sizes(self, units: Sequence[Unit]) -> Iterator[tuple[float, float]]:
        tables = self.tables.read(map(self.key, units))
        for unit in units:
            table = tables.get(self.key(unit))
            rows, ids = (table.rows, table.ids_in_a_row) if table else (0, 0)
            values = (len(unit) + ids) * len(self.outputs(unit)) / len(unit)
            yield _VOCABULARY_BYTES * rows, _VALUE_BYTES * values

    def encoder(self, unit: Unit) -> Encode:
        if unit[0] in self.dense:
            return _scaling(*self.dense_columns.read([self.key(unit)]).values())
        newcomers = read_shard(self._newcomers_file(unit), 0).to_numpy()
        (table,) = self.tables.read([self.key(unit)]).values()
        return _lookup(table, Vocabulary.read(self.vocabulary_file(unit)), newcomers)

    def _newcomers_file(self, unit: Unit) -> Location:
        return vocabulary_file(self.run, part_key(self.key(unit), "newcomers"))

    def _write_table(self, unit: Unit, read: Read) -> None:
        sample, features = self.sample.load(), {name: read(name).lists.coded for name in unit}
        train, coded = Split.TRAIN.rows(sample), list(features.values())
        if self.has_added_rows:
            vocabulary = Vocabulary.read(self.vocabulary_file(unit))
        else:
            vocabulary = Vocabulary.of(coded, learned_rows(sample), self.min_count)
            vocabulary.write(self.vocabulary_file(unit))
        newcomers = vocabulary.newcomers(coded, sample.rows(Role.SCORE), self.min_count)
        write_column(self._newcomers_file(unit), pa.int64(), [pa.array(newcomers)])
        table = EncodedTable(
            key=self.key(unit),
            features=unit,
            rows=vocabulary.unseen_row + 1,
            unseen_row=vocabulary.unseen_row,
            vocabulary=distinct_ids(coded, sample.rows(Role.FIT)),
            ids_in_a_row=sum(len(lists.codes) for lists in coded) / len(sample),
            weighted={n: usual_weight(read(n).lists, train) for n in unit if n in self.weighted},
            spaces={
                name: IdSpace.of(lists.ids, lists.explode(train).codes, len(train))
                for name, lists in features.items()
            },
            seen={
                name: vocabulary.count_shares(lists, Split.VALIDATION.rows(sample))
                for name, lists in features.items()
            },
        )
        self.write(self.outputs(unit), _lookup(table, vocabulary, newcomers), read)
        self.tables.write(table.key, table)

    def _write_dense(self, name: str, read: Read) -> None:
        values = read(name).numbers[Split.TRAIN.rows(self.sample.load())]
        has_missing = not np.isfinite(values).all()
        key, scaling = self.key((name,)), scaling_of(values)
        column = EncodedDense(key=key, name=name, scaling=scaling, has_missing=has_missing)
        self.write(self.outputs((name,)), _scaling(column), read)
        self.dense_columns.write(key, column)


def _scaling(column: EncodedDense) -> Encode:
    return lambda read, _: [pa.array(scaled(read(column.name).numbers, column.scaling))]


def _lookup(table: EncodedTable, vocabulary: Vocabulary, newcomers: Ints) -> Encode:
    def encode(read: Read, stages: Ints) -> list[pa.Array]:
        lists = {name: read(name).lists for name in table.features}
        rows = [vocabulary.encode(own.coded, stages, newcomers) for own in lists.values()]
        return rows + [input_weights(lists[n], usual) for n, usual in table.weighted.items()]

    return encode


def columns_of(batch: Batch, task: EncodingTask) -> Read:
    """Reads from a batch of a scan as a task reads from the store."""

    def read(name: str) -> Column:
        if name in task.dense:
            return Column({"numbers": dense_values(batch.column(name))})
        return Column.of_lists(id_lists(batch.column(name), task.settings.format_of(name)))

    return _named(read)


def _named(read: Read) -> Read:
    def named(name: str) -> Column:
        try:
            return read(name)
        except InputChangedError:
            raise
        except InputError as error:
            raise InputError(
                f"column {name!r} cannot be prepared: {error}\n"
                "To go on without it, run lofar rank again with --exclude."
            ) from None

    return named
