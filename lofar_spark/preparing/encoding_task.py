"""What a worker does with one table's features, or one dense column, for `lofar prepare`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lofar_spark.columns.id_lists import dense_values, id_lists
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.id_space import IdSpace
from lofar_spark.estimator.lists import CodedLists, IdLists, encode
from lofar_spark.metrics import Floats, Ints
from lofar_spark.preparing.damage import DamageCheck
from lofar_spark.preparing.encoding import (
    ROW_LISTS,
    VOCABULARY_BATCHES,
    WEIGHT_LISTS,
    Vocabulary,
    distinct_ids,
    input_weights,
    scaled,
    scaling_of,
    stages_of,
    usual_weight,
)
from lofar_spark.preparing.row_choice import STAGE
from lofar_spark.runs.column_files import read_shard, write_column
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.keys import ColumnKeys
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.sample import Role, SampleRef
from lofar_spark.runs.shards import (
    EncodedDense,
    EncodedTable,
    RowOrder,
    Split,
    column_file,
    column_key,
    vocabulary_file,
    weights_key,
)
from lofar_spark.sources.listing import InputChangedError
from lofar_spark.storage import Location
from lofar_spark.store.columns import Read, Unit
from lofar_spark.store.pieces import Batch, Failure

_VOCABULARY_BYTES, _VALUE_BYTES = 16, 4


class _BadColumnError(InputError):
    """Fails one unit, and lets the others be written."""


@dataclass(frozen=True)
class EncodingTask:
    """Runs on executors. It writes a unit's columns, then the record that says they are whole.

    With `has_mixed_rows`, vocabularies are the stored ones, which count all the training rows.
    Earlier releases stored no others, so a lost one counts only if a plan `needs_vocabularies`.
    """

    run: RunFolder
    sample: SampleRef
    order: RowOrder
    key: ColumnKeys
    dense: frozenset[str]
    weighted: frozenset[str]
    settings: ColumnSettings
    min_count: int
    has_mixed_rows: bool = False
    needs_vocabularies: bool = False

    @property
    def tables(self) -> Parts[EncodedTable]:
        return self.run.parts("tables", EncodedTable)

    @property
    def dense_columns(self) -> Parts[EncodedDense]:
        return self.run.parts("dense", EncodedDense)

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
            if self.has_mixed_rows and unit[0] not in self.dense:
                own.append((self._newcomers_file(unit), 1))
        broken = damage.broken(files)
        return [unit for unit in units if unit not in files or unit in broken]

    def vocabulary_file(self, unit: Unit) -> Location:
        return vocabulary_file(self.run, self.key(unit))

    def raw_lists(self, name: str, read: Read) -> IdLists:
        with _naming(name):
            return id_lists(read(name), self.settings.format_of(name))

    def lists(self, name: str, read: Read) -> CodedLists:
        return encode(self.raw_lists(name, read))

    def numbers(self, name: str, read: Read) -> Floats:
        with _naming(name):
            return dense_values(read(name))

    def __call__(self, unit: Unit, read: Read) -> str | None:
        """Returns what is wrong with the unit's values, if anything is."""
        try:
            if unit[0] in self.dense:
                self._write_dense(unit[0], read)
            else:
                self._write_table(unit, read)
        except _BadColumnError as error:
            return str(error)
        return None

    def outputs(self, unit: Unit) -> list[tuple[str, pa.DataType]]:
        kind = pa.float32() if unit[0] in self.dense else ROW_LISTS
        weights = (weights_key(self.key(unit), name) for name in unit if name in self.weighted)
        columns = [(column_key(self.key(unit), name), kind) for name in unit]
        return columns + [(key, WEIGHT_LISTS) for key in weights]

    def sizes(self, units: Sequence[Unit]) -> Iterator[tuple[float, float]]:
        tables = self.tables.read(map(self.key, units))
        for unit in units:
            table = tables.get(self.key(unit))
            rows, ids = (table.rows, table.ids_in_a_row) if table else (0, 0)
            yield (
                _VOCABULARY_BYTES * rows,
                _VALUE_BYTES * (len(unit) + ids) * len(self.outputs(unit)) / len(unit),
            )

    def encoder(self, unit: Unit) -> Callable[[Read], list[pa.Array]]:
        if unit[0] in self.dense:
            (column,) = self.dense_columns.read([self.key(unit)]).values()
            return lambda read: [pa.array(scaled(self.numbers(column.name, read), column.scaling))]
        vocabulary = Vocabulary.read(self.vocabulary_file(unit))
        (table,) = self.tables.read([self.key(unit)]).values()
        newcomers = read_shard(self._newcomers_file(unit), 0).to_numpy()

        def encoded(read: Read) -> list[pa.Array]:
            raw = {name: self.raw_lists(name, read) for name in unit}
            rows = [np.arange(len(raw[unit[0]].offsets) - 1, dtype=np.int32)]
            stages = read(STAGE).to_numpy()
            ids = [vocabulary.encode(own.coded, rows[0], stages, newcomers) for own in raw.values()]
            return ids + [
                input_weights(raw[n], usual, rows)[0] for n, usual in table.weighted.items()
            ]

        return encoded

    def _file(self, unit: Unit, name: str) -> Location:
        return column_file(self.run, column_key(self.key(unit), name))

    def _newcomers_file(self, unit: Unit) -> Location:
        return vocabulary_file(self.run, part_key(self.key(unit), "newcomers"))

    def _write_table(self, unit: Unit, read: Read) -> None:
        sample, features = self.sample.load(), [self.lists(name, read) for name in unit]
        if self.has_mixed_rows:
            vocabulary = Vocabulary.read(self.vocabulary_file(unit))
        else:
            vocabulary = Vocabulary.of(features, Split.TRAIN.rows(sample), self.min_count)
            vocabulary.write(self.vocabulary_file(unit))
        shards = shard_rows(self.run, self.order)
        stages = stages_of(sample)
        newcomers = vocabulary.newcomers(features, sample.rows(Role.SCORE), self.min_count)
        write_column(self._newcomers_file(unit), pa.int64(), [pa.array(newcomers)])
        for name, lists in zip(unit, features, strict=True):
            encoded = (vocabulary.encode(lists, rows, stages[rows], newcomers) for rows in shards)
            write_column(self._file(unit, name), ROW_LISTS, encoded)
        train, weighted = Split.TRAIN.rows(sample), {}
        for name in filter(self.weighted.__contains__, unit):
            raw = self.raw_lists(name, read)
            weighted[name] = usual_weight(raw, train)
            file = column_file(self.run, weights_key(self.key(unit), name))
            write_column(file, WEIGHT_LISTS, input_weights(raw, weighted[name], shards))
        table = EncodedTable(
            weighted=weighted,
            spaces={
                name: IdSpace.of(lists.ids, lists.explode(train).codes, len(train))
                for name, lists in zip(unit, features, strict=True)
            },
            key=self.key(unit),
            features=unit,
            rows=vocabulary.unseen_row + 1,
            unseen_row=vocabulary.unseen_row,
            vocabulary=distinct_ids(features, sample.rows(Role.FIT)),
            ids_in_a_row=sum(len(lists.codes) for lists in features) / len(sample),
            seen={
                name: vocabulary.count_shares(lists, Split.VALIDATION.rows(sample))
                for name, lists in zip(unit, features, strict=True)
            },
        )
        self.tables.write(table.key, table)

    def _write_dense(self, name: str, read: Read) -> None:
        sample = self.sample.load()
        values = self.numbers(name, read)
        train = Split.TRAIN.rows(sample)
        scaling = scaling_of(values[train])
        inputs = scaled(values, scaling)
        shards = (pa.array(inputs[rows]) for rows in shard_rows(self.run, self.order))
        write_column(self._file((name,), name), pa.float32(), shards)

        column = EncodedDense(
            key=self.key((name,)),
            name=name,
            scaling=scaling,
            has_missing=bool(np.isnan(inputs[train]).any()),
        )
        self.dense_columns.write(column.key, column)


def column_in(batch: Batch) -> Read:
    """Reads from a batch of a scan as a task reads from the store."""

    def read(name: str) -> pa.ChunkedArray:
        if name == STAGE:
            return batch.rows[STAGE]
        if isinstance(column := batch.columns[name], Failure):
            raise InputError(column.message)
        return column

    return read


def shard_rows(run: RunFolder, order: RowOrder) -> list[Ints]:
    file = column_file(run, order.key)
    return [read_shard(file, n).to_numpy() for numbers in order.shards.values() for n in numbers]


@contextmanager
def _naming(column: str) -> Iterator[None]:
    try:
        yield
    except InputChangedError:
        raise
    except InputError as error:
        raise _BadColumnError(
            f"column {column!r} cannot be prepared: {error}\n"
            "To go on without it, run lofar rank again with --exclude."
        ) from None
