"""`lofar prepare --rows`: the steps that mix background rows into the training shards.

Each step stores a block of columns at a time, so a killed job goes on from the finished blocks.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import pyarrow as pa

from lofar_spark.errors import InputError
from lofar_spark.preparing.damage import DamageCheck, Files
from lofar_spark.preparing.encoding import VOCABULARY_BATCHES
from lofar_spark.preparing.encoding_task import EncodingTask, column_in
from lofar_spark.preparing.row_choice import WEIGHT, RowChoice, label_field, trials_field
from lofar_spark.preparing.row_scan import RowScan
from lofar_spark.preparing.shuffling import Output, write_shuffled
from lofar_spark.preparing.source_vocabularies import write_vocabularies
from lofar_spark.progress import log
from lofar_spark.runs.mixed_rows import (
    Layout,
    MixedRows,
    label_column,
    mixed_folder,
    trials_of,
    weight_column,
)
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.sample import Sample
from lofar_spark.runs.shards import Split
from lofar_spark.sources.listing import CHANGED, InputChangedError
from lofar_spark.store.background_rows import BACKGROUND_VERSION, BackgroundRows
from lofar_spark.store.columns import ColumnStore, Read, Unit
from lofar_spark.store.pieces import Batch

MIXING_VERSION = 1
"""Raise it when a change would alter which rows are mixed in, their order or their weights."""

_KEY_BYTES = 16

Wanted = int | Literal["all"]
Encoded = Iterator[tuple[pa.Table, list[pa.Array]]]


class Encoding(Protocol):
    """How some units of the source's columns become columns of the shards."""

    @property
    def key(self) -> Callable[[Unit], str]: ...

    def outputs(self, unit: Unit) -> list[tuple[str, pa.DataType]]:
        """The key and the type of each column that the unit makes."""

    def sizes(self, units: Sequence[Unit]) -> Iterator[tuple[float, float]]:
        """For each unit, the bytes that its encoder holds, and those that it makes of a row."""

    def encoder(self, unit: Unit) -> Callable[[Read], list[pa.Array]]:
        """It is made once in each task, and gives the unit's columns for a batch of rows."""


def mixing_key(record: RunRecord, sample: Sample, wanted: Wanted, shard_rows: int) -> str | None:
    """Names the mixed rows. It is None, with a word on why, if there are no rows to add."""
    if not sample.unsampled_rows:
        log.info("The sample holds every row of the source, so --rows has none to add")
        return None
    if wanted != "all" and wanted <= (own := len(Split.TRAIN.rows(sample))):
        log.warning("--rows %d adds nothing to the sample's %d training rows.", wanted, own)
        return None
    if record.config.group and sample.group_hashes is None:
        raise InputError(
            "--rows cannot keep the held-out groups out of training: an earlier release drew this "
            "sample under --group, and stored no group_hashes.\nRank into a new folder with --out."
        )
    return part_key(MIXING_VERSION, BACKGROUND_VERSION, record.sample_id, wanted, shard_rows)


@dataclass(frozen=True)
class Mixing:
    """`store` starts Spark, and is called only if something is missing."""

    key: str
    wanted: Wanted
    shard_rows: int
    record: RunRecord
    task: EncodingTask
    store: Callable[[], ColumnStore]
    damage: DamageCheck

    def missing(self, encoding: Encoding, units: Sequence[Unit]) -> list[Unit]:
        """The units whose mixed columns are absent or damaged."""
        stored = self.layouts.read(map(encoding.key, units))
        files = {
            unit: self._files(stored[encoding.key(unit)], _outputs(encoding, [unit]))
            for unit in units
            if encoding.key(unit) in stored
        }
        broken = self.damage.broken(files)
        return [unit for unit in units if unit not in files or unit in broken]

    def write_vocabularies(self, units: Iterable[Unit]) -> None:
        """Counts the IDs of those of these tables that have no whole vocabulary."""
        tables = [unit for unit in dict.fromkeys(units) if unit[0] not in self.task.dense]
        files = {unit: [(self.task.vocabulary_file(unit), VOCABULARY_BATCHES)] for unit in tables}
        if missing := sorted(self.damage.broken(files)):
            for block in self._scan.blocks(dict.fromkeys(missing, 0)):
                log.info("Counting the IDs of %d tables in all training rows", len(block))
                write_vocabularies(self._scan, self.task, block)

    def write_labels(self) -> MixedRows:
        """Stores the rows' labels and weights, unless they are there."""
        parts, labels = self.task.run.parts("mixed-rows", MixedRows), self.record.label_names
        outputs = [Output(WEIGHT, weight_column(self.key), pa.float64())]
        for index, label in enumerate(labels):
            is_share = label in self.task.sample.load().values
            kind = pa.float64() if is_share else pa.int8()
            outputs.append(Output(label_field(index), label_column(self.key, label), kind))
            if is_share:
                outputs.append(Output(trials_field(index), trials_of(self.key, label), kind))
        stored = parts.read([self.key]).get(self.key)
        if stored and not self.damage.broken({self.key: self._files(stored.layout, outputs)}):
            return stored

        def encode(batches: Iterable[Batch]) -> Encoded:
            return ((batch.rows, [batch.rows[o.field] for o in outputs]) for batch in batches)

        own, added = len(Split.TRAIN.rows(self.task.sample.load())), self._background.index.any_rows
        expected = own + round(added * self._scan.choice.share)
        log.info("Mixing about %d training rows", expected)
        shards, size = -(-expected // self.shard_rows), expected * (_KEY_BYTES + 8 + len(labels))
        written = write_shuffled(self._scan, (), encode, outputs, shards, size)
        mixed = MixedRows(
            key=self.key,
            wanted=self.wanted,
            rows=written.rows,
            available=written.rows if self._scan.choice.share == 1 else own + added,
            labels={label: written.labels[index] for index, label in enumerate(labels)},
            layout=written.layout,
        )
        parts.write(self.key, mixed)
        return mixed

    def write_columns(self, mixed: MixedRows, encoding: Encoding, units: Sequence[Unit]) -> None:
        """It needs the records that the encoding of the sampled rows wrote for these units."""
        if not units:
            return
        sizes = dict(zip(units, encoding.sizes(units), strict=True))
        for block in self._scan.blocks({unit: held for unit, (held, _) in sizes.items()}):
            log.info("Encoding %d columns of all training rows", sum(map(len, block)))
            size = mixed.rows * (_KEY_BYTES + sum(sizes[unit][1] for unit in block))
            self._write_block(mixed, encoding, block, size)

    @property
    def layouts(self) -> Parts[Layout]:
        return self.task.run.parts("layouts", Layout)

    def _write_block(
        self, mixed: MixedRows, encoding: Encoding, units: Sequence[Unit], size: float
    ) -> None:
        outputs = _outputs(encoding, units)
        names = tuple(dict.fromkeys(name for unit in units for name in unit))

        def encode(batches: Iterable[Batch]) -> Encoded:
            encoders = list(map(encoding.encoder, units))
            for batch in batches:
                yield batch.rows, [c for encoder in encoders for c in encoder(column_in(batch))]

        for unit in units:
            self.layouts.file(encoding.key(unit)).delete()
        for output in outputs:
            mixed_folder(self.task.run, output.key).delete()
        written = write_shuffled(self._scan, names, encode, outputs, mixed.layout.shards, size)
        if (written.rows, written.layout.digest) != (mixed.rows, mixed.layout.digest):
            raise InputChangedError(CHANGED)
        for unit in units:
            self.layouts.write(encoding.key(unit), written.layout)

    def _files(self, layout: Layout, outputs: Sequence[Output]) -> Files:
        return [
            (layout.file(self.task.run, output.key, number), len(layout.shards_in(number)))
            for output in outputs
            for number in range(layout.files)
        ]

    @cached_property
    def _background(self) -> BackgroundRows:
        return BackgroundRows(self.task.run, self.record, self.store(), reads_all_files=True)

    @cached_property
    def _scan(self) -> RowScan:
        share = 1.0
        if self.wanted != "all":
            to_add = self.wanted - len(Split.TRAIN.rows(self.task.sample.load()))
            share = min(to_add / max(self._background.index.any_rows, 1), 1.0)
        labels, seed = tuple(self.record.label_names), self.record.config.seed
        return RowScan(self._background, RowChoice(self.task.sample, labels, seed, share))


def _outputs(encoding: Encoding, units: Sequence[Unit]) -> list[Output]:
    columns = (column for unit in units for column in encoding.outputs(unit))
    return [Output(f"column{place}", *column) for place, column in enumerate(columns)]
