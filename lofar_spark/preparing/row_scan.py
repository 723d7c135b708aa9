"""Scans the training rows of the source, through either reader, into a DataFrame."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lofar_spark.metrics import Ints
from lofar_spark.preparing.encoding_task import column_in
from lofar_spark.preparing.row_choice import NOT_SAMPLED, RowChoice
from lofar_spark.runs.sample import Sample
from lofar_spark.sources.source import FILE, POSITION, content_hash
from lofar_spark.spark.spread import task_count
from lofar_spark.store.arrow_reader import Wanted
from lofar_spark.store.background_rows import BackgroundRows, RowClasses
from lofar_spark.store.columns import Unit
from lofar_spark.store.extraction import rows_by_file
from lofar_spark.store.pieces import Batch
from lofar_spark.store.spark_reader import SCAN_WIDTH
from lofar_spark.store.tiles import TILE_BYTES, Block, even_parts

Work = Callable[[Iterable[Batch]], Iterable[pa.RecordBatch]]
"""Runs once for each task. A batch has all the block's columns, beside `RowChoice`'s."""

# A task loads its vocabularies once, which is little beside decoding this many rows.
_ROWS_IN_A_TASK = 8_000_000


@dataclass(frozen=True)
class RowScan:
    background: BackgroundRows
    choice: RowChoice

    def frame(self, block: Block, work: Work, schema: str) -> DataFrame:
        """What `work` makes of the chosen rows. A task takes a run of files."""
        is_direct = self.background.store.is_direct
        return (self._directly if is_direct else self._through_spark)(block, work, schema)

    def blocks(self, held_bytes: Mapping[Unit, float]) -> Iterator[list[Unit]]:
        """Groups the units that one scan reads. A source that is not in files may be costly."""
        origin = self.background.store.origin
        block: list[Unit] = []
        for unit, size in held_bytes.items():
            stored = {origin.fields[name].path for own in (*block, unit) for name in own}
            is_wide = origin.source.is_located and len(stored) > SCAN_WIDTH
            if block and (is_wide or size + sum(held_bytes[u] for u in block) > TILE_BYTES):
                yield block
                block = []
            block.append(unit)
        if block:
            yield block

    def check_unchanged(self) -> None:
        self.background.store.origin.snapshot.listing.check_unchanged()

    def _directly(self, block: Block, work: Work, schema: str) -> DataFrame:
        spark, choice = self.background.store.spark, self.choice
        reader, classes, rows = self.background.for_arrow(block)
        runs = even_parts(rows, max(task_count(spark), sum(rows.values()) // _ROWS_IN_A_TASK))

        def scan(partition: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            files = [f for batch in partition for n in batch.column(0).to_pylist() for f in runs[n]]
            wanted = _wanted(choice, classes, files)
            if block:
                yield from work(_with_all_columns(reader.batches(block, wanted), block))
            else:
                yield from work(Batch(own, {}) for _, own in wanted)

        return spark.range(0, len(runs), 1, len(runs)).mapInArrow(scan, schema)

    def _through_spark(self, block: Block, work: Work, schema: str) -> DataFrame:
        reader, keys = self.background.for_spark(), self.background.store.origin.keys
        rule, choice, names = self.background.classes.rule, self.choice, list(reader.row_columns)
        columns = {**reader.row_columns, "fingerprint": keys.fingerprint()}
        if keys.source.is_located:
            columns |= {"file": F.col(FILE), "position": F.col(POSITION)}
        else:
            columns["content"] = content_hash(keys.source)
        query, batches_of = replace(reader, row_columns=columns).scan(block)

        def chosen(batch: Batch) -> Batch:
            places = _places(choice.sample.load(), batch.rows["fingerprint"].to_numpy())
            classes = rule.classify(batch.rows.select(names))
            indexes, rows = choice.chosen(classes, places, _hashes(choice, batch.rows))
            return Batch(rows, {name: column_in(batch)(name).take(indexes) for name in block})

        def scan(partition: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield from work(batch for batch in map(chosen, batches_of(partition)) if batch.rows)

        return query.mapInArrow(scan, schema)


def _wanted(choice: RowChoice, classes: RowClasses, files: Sequence[str]) -> Wanted:
    sampled = rows_by_file(choice.sample.load())
    for file, rows in classes.wanted(files):
        positions, places = rows["position"].to_numpy(), np.full(len(rows), NOT_SAMPLED)
        if own := sampled.get(file):
            places = _looked_up(positions, own["position"].to_numpy(), own["place"].to_numpy())
        indexes, chosen = choice.chosen(rows, places, choice.file_hash(file) + positions)
        if len(indexes):
            yield file, chosen.append_column("position", [positions[indexes]])


def _with_all_columns(batches: Iterable[Batch], block: Block) -> Iterator[Batch]:
    """The direct reader gives a large row group a few columns at a time."""
    held = Batch(pa.table({}), {})
    for batch in batches:
        held = Batch(batch.rows, {**held.columns, **batch.columns})
        if len(held.columns) == len(block):
            yield held
            held = Batch(pa.table({}), {})


def _hashes(choice: RowChoice, rows: pa.Table) -> Ints:
    if "content" in rows.column_names:
        return np.asarray(rows["content"].to_numpy())
    files = rows["file"].combine_chunks().dictionary_encode()
    of_file = np.array([choice.file_hash(unquote(name)) for name in files.dictionary.to_pylist()])
    return np.asarray(of_file[files.indices.to_numpy()] + rows["position"].to_numpy())


def _places(sample: Sample, fingerprints: Ints) -> Ints:
    return _looked_up(fingerprints, *_by_fingerprint(sample))


@lru_cache(maxsize=1)
def _by_fingerprint(sample: Sample) -> tuple[Ints, Ints]:
    known, places = np.unique(sample.fingerprints, return_index=True)
    return known, places


def _looked_up(values: Ints, known: Ints, places: Ints) -> Ints:
    found = np.minimum(np.searchsorted(known, values), len(known) - 1)
    return np.where(known[found] == values, places[found], NOT_SAMPLED)
