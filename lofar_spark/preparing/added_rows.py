"""`lofar prepare --rows`: adds shards of the source's other rows to those of the sample."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.errors import InputError
from lofar_spark.preparing.damage import DamageCheck, Files
from lofar_spark.preparing.encoding import VOCABULARY_BATCHES, Vocabulary, occurrences
from lofar_spark.preparing.encoding_task import Encoding, EncodingTask, Output, columns_of
from lofar_spark.preparing.row_choice import STAGE, RowChoice
from lofar_spark.preparing.shuffling import Encode, Shuffling, Written
from lofar_spark.progress import log
from lofar_spark.runs.mixed_rows import BONDS, WEIGHT, Layout, MixedRows, Totals, added_column
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.sample import Role, Sample, Split, label_column, trials_column
from lofar_spark.sampling.background import ROLE
from lofar_spark.sampling.keys import CONTENT
from lofar_spark.scan.batches import ROW, Batch, Choose, Reader, Work
from lofar_spark.scan.runner import Group, run_groups
from lofar_spark.scan.spark_reader import SCAN_WIDTH
from lofar_spark.sources.listing import CHANGED, InputChangedError
from lofar_spark.spark.session import arrow_batches
from lofar_spark.spark.spread import collect, map_groups
from lofar_spark.store.background_rows import BACKGROUND_VERSION, BackgroundRows
from lofar_spark.store.column import Unit
from lofar_spark.store.store import Store

ADDING_VERSION = 2
"""Raise it when a change would alter which rows are added, their order or their weights."""


def added_key(record: RunRecord, sample: Sample, config: PrepareConfig) -> str | None:
    """Names the added rows. It is None, with a word on why, if those wanted are not there."""
    if not (wanted := config.rows):
        return None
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
    return part_key(ADDING_VERSION, BACKGROUND_VERSION, record.sample_id, wanted, config.shard_rows)


@dataclass(frozen=True)
class AddedRows:
    """`store` starts Spark, and is called only if something is missing."""

    key: str
    wanted: int | Literal["all"]
    shard_rows: int
    task: EncodingTask
    store: Callable[[], Store]
    damage: DamageCheck

    @property
    def layouts(self) -> Parts[Layout]:
        return self.task.run.parts("layouts", Layout)

    def missing(self, encoding: Encoding, units: Sequence[Unit]) -> list[Unit]:
        """The units whose added shards are absent or damaged."""
        stored = self.layouts.read(map(encoding.key, units))
        files = {
            unit: self._files(stored[encoding.key(unit)], encoding.outputs(unit))
            for unit in units
            if encoding.key(unit) in stored
        }
        broken = self.damage.broken(files)
        return [unit for unit in units if unit not in files or unit in broken]

    def write_vocabularies(self, units: Iterable[Unit]) -> None:
        """Counts these tables' IDs in all training rows. Spark sums them, so few are held."""
        task, tables = self.task, [unit for unit in units if unit[0] not in self.task.dense]
        files = {unit: [(task.vocabulary_file(unit), VOCABULARY_BATCHES)] for unit in tables}
        missing = sorted(self.damage.broken(files))
        for start in range(0, len(missing), SCAN_WIDTH):
            block, spark = missing[start : start + SCAN_WIDTH], self.store().spark
            log.info("Counting the IDs of %d tables in all training rows", len(block))
            reader = self._reader(block, self._choice.trained_on)
            work = Work([tuple(reader.recipes)], partial(_occurrences, task, block))
            counts = reader.scan(spark, [work], None, "unit int, id long, n long")
            totals = counts.groupBy("unit", "id").agg(F.sum("n").alias("n"))
            frequent = totals.where(F.col("n") >= task.min_count)
            with arrow_batches(spark, reader.batch_rows(block)):
                stored = collect(map_groups(frequent, "unit", partial(_vocabulary, task, block)))
            for unit in set(block).difference(stored):
                Vocabulary(*np.empty((2, 0), np.int64)).write(task.vocabulary_file(unit))

    def write_labels(self) -> MixedRows:
        """Stores the rows' labels and weights, unless they are there."""
        parts, sample = self.task.run.parts("mixed-rows", MixedRows), self.task.sample.load()
        kinds = {WEIGHT: pa.float64(), BONDS: pa.float64(), ROLE: pa.int8()}
        for label in sample.labels:
            if label in sample.values:
                kinds[label_column(label)] = kinds[trials_column(label)] = pa.float64()
            else:
                kinds[label_column(label)] = pa.int8()
        columns = [(added_column(self.key, name), kind) for name, kind in kinds.items()]
        stored = parts.read([self.key]).get(self.key)
        if stored and not self.damage.broken({self.key: self._files(stored.layout, columns)}):
            return stored

        own, others = len(Split.TRAIN.rows(sample)), round(self._available[0])
        shards = self._choice.shards
        layout = Layout.of(sum(shards), sum(shards) * self.shard_rows * 8 * len(kinds))
        encoder = partial(_of_keys, list(kinds))
        summarize = partial(_totals, list(sample.labels), list(kinds))
        shuffling = Shuffling((), encoder, columns, self.task.run, layout, summarize)
        group = Group(shuffling.write, [(self._reader([]), shuffling)], layout.files)
        title = "Adding about {:,} training, {:,} validation and {:,} test rows"
        (files,) = run_groups(self.store().spark, title.format(*self._wanted), [group])
        added = sum(file.summary[0] for file in files)
        sampled = {label: Totals.of_sample(sample, label, Split.TRAIN) for label in sample.labels}
        mixed = MixedRows(
            key=self.key,
            wanted=self.wanted,
            rows=own + added,
            available=own + (added if self._choice.shares[0] == 1 else others),
            labels={x: sum((f.summary[1][x] for f in files), sampled[x]) for x in sampled},
            layout=layout.with_digest(file.digest for file in files),
            holds_sample=False,
            held_out_shards=shards[1:],
        )
        parts.write(self.key, mixed)
        return mixed

    def write_columns(self, mixed: MixedRows, encoding: Encoding, units: Sequence[Unit]) -> None:
        """It needs the records that the encoding of the sampled rows wrote for these units."""
        if not units:
            return
        reader, groups, shards = self._reader(units), [], mixed.layout.shards

        def commit(unit: Unit, layout: Layout, files: list[Written]) -> None:
            layout = layout.with_digest(file.digest for file in files)
            if layout.digest != mixed.layout.digest:
                raise InputChangedError(CHANGED)
            self.layouts.write(encoding.key(unit), layout)

        for unit, (held, row_bytes) in zip(units, encoding.sizes(units), strict=True):
            self.layouts.file(encoding.key(unit)).delete()
            layout = Layout.of(shards, shards * self.shard_rows * row_bytes)
            encoder = partial(_of_columns, self.task, encoding, unit)
            outputs, on_written = encoding.outputs(unit), partial(commit, unit, layout)
            own = Shuffling(unit, encoder, outputs, self.task.run, layout, vocabulary_bytes=held)
            groups.append(Group(own.write, [(reader, own)], layout.files, on_written))
        run_groups(self.store().spark, "Encoding the added rows", groups)
        self.store().origin.snapshot.listing.check_unchanged()

    def _files(self, layout: Layout, outputs: Sequence[Output]) -> Files:
        return [
            (layout.file(self.task.run, key, number), len(layout.shards_in(number)))
            for key, _ in outputs
            for number in range(layout.files)
        ]

    def _reader(self, units: Sequence[Unit], choose: Choose | None = None) -> Reader:
        names, keys = chain(*units), ["fingerprint", self._choice.hashed]
        return self._background.reader(names, choose or self._choice.added, keys)

    @cached_property
    def _background(self) -> BackgroundRows:
        return self.store().background(reads_all_files=True)

    @cached_property
    def _available(self) -> list[float]:
        """About how many other rows the source has for training, validation and test."""
        rows, sample = self._background, self.task.sample.load()
        others = sample.unsampled_rows if rows.rule.held_out else 0
        _, score, *held_out = rows.rule.roles.shares * others
        return [rows.totals.any_rows + score * bool(sample.facts.periods), *held_out]

    @cached_property
    def _wanted(self) -> list[int]:
        own = len(Split.TRAIN.rows(self.task.sample.load()))
        held_out = self._background.rule.held_out or 0
        most = math.inf if self.wanted == "all" else self.wanted - own, held_out, held_out
        return [round(min(both)) for both in zip(most, self._available, strict=True)]

    @cached_property
    def _choice(self) -> RowChoice:
        rows = self._background
        train, validation, test = (
            wanted / max(round(available), 1)
            for wanted, available in zip(self._wanted, self._available, strict=True)
        )
        counts = [-(-wanted // self.shard_rows) for wanted in self._wanted]
        shards = max(counts[0], 1), counts[1], counts[2]
        hashed = "fingerprint" if rows.readers().keys.source.is_located else CONTENT
        shares = train if self._available[0] else 1.0, validation, test
        return RowChoice(rows.rule, hashed, rows.record.config.seed, shares, shards)


def _of_keys(names: Sequence[str]) -> Encode:
    return lambda batch: [pa.array(batch.keys[name]) for name in names]


def _of_columns(task: EncodingTask, encoding: Encoding, unit: Unit) -> Encode:
    encode = encoding.encoder(unit)
    return lambda batch: encode(columns_of(batch, task), batch.keys[STAGE])


def _totals(
    labels: Iterable[str], names: Sequence[str], table: pa.Table
) -> tuple[int, dict[str, Totals]]:
    """How many of these rows are for training, and each label's totals in those."""
    table = table.filter(np.asarray(table[names.index(ROLE)]) <= Role.SCORE)
    columns, totals = dict(zip(names, map(np.asarray, table.columns), strict=True)), {}
    for label in labels:
        weights = columns[WEIGHT] * columns.get(trials_column(label), 1)
        totals[label] = Totals.of(columns[label_column(label)], weights)
    return len(table), totals


def _occurrences(
    task: EncodingTask, units: Sequence[Unit], batches: Iterable[Batch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        read, rows = columns_of(batch, task), np.arange(len(batch.keys[ROW]), dtype=np.int32)
        for number, unit in enumerate(units):
            ids, counts = occurrences([read(name).lists.coded for name in unit], rows)
            numbers = np.full(len(ids), number, np.int32)
            yield pa.record_batch({"unit": numbers, "id": ids, "n": counts})


def _vocabulary(task: EncodingTask, units: Sequence[Unit], counts: pd.DataFrame) -> Unit:
    unit, in_order = units[int(counts["unit"].iloc[0])], counts.sort_values("id")
    vocabulary = Vocabulary(in_order["id"].to_numpy(), in_order["n"].to_numpy())
    vocabulary.write(task.vocabulary_file(unit))
    return unit
