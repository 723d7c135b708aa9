"""The keys of every row of some Parquet files, for the direct reader.

Only Spark can evaluate a label or `--where`. It does so in one narrow scan, and every later scan
finds the rows by their positions.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lofar_spark.runs.arrays import Arrays, narrowed, read_arrays, write_arrays
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.arrow_reader import Span
from lofar_spark.scan.batches import ROW, Batch, joined, taken
from lofar_spark.scan.runner import analyze
from lofar_spark.scan.spark_reader import SparkReader
from lofar_spark.sources.source import FILE, POSITION, column_at
from lofar_spark.storage import Location

_ROWS_IN_A_SPAN = 1_000_000
_STEPS = "steps"


class RowIndex(Record):
    """`hashes` has, for each hash of a row's place, what that is after the name of each file."""

    format_version: int = FORMAT_VERSION
    spans: tuple[Span, ...]
    hashes: dict[str, dict[str, int]]


@dataclass(frozen=True)
class IndexedKeys:
    """Gives those of a span's keys that are among the `names`."""

    folder: Location
    index: RowIndex
    names: Collection[str]

    def __call__(self, span: Span) -> Arrays:
        keys = read_arrays(self.folder / part_key(span), [_STEPS, *self.names])
        keys[ROW] = keys.pop(_STEPS).cumsum(dtype=np.int64)
        keys[ROW] += span.start
        for name in self.index.hashes.keys() & self.names:
            # Imported here, since the driver has no use for the compiler.
            from lofar_spark.columns.hashing import spark_xxhash64

            keys[name] = spark_xxhash64(keys[ROW], self.index.hashes[name][span.file])
        return keys | ({POSITION: keys[ROW]} if POSITION in self.names else {})


def row_index(
    frame: DataFrame, keys: Mapping[str, Column], hashes: Mapping[str, Column], folder: Location
) -> RowIndex:
    """Reads the index in this folder, or makes it.

    `hashes` are of `FILE`. A row's own goes on from there with its position, and is not stored.
    """
    parts = Parts(folder, RowIndex)
    stored, files = parts.read(["index"]).get("index"), folder.files()
    if stored and all(part_key(span) in files for span in stored.spans):
        return stored
    spark, places = frame.sparkSession, {FILE: F.col(FILE), POSITION: F.col(POSITION)}
    (spans,) = analyze(
        spark, SparkReader(frame, {**keys, **places}, dict, {}, column_at), _Spans(folder)
    )
    names = F.lit("\n".join({span.file for span in spans}))
    of_files = spark.range(0, 1, 1, 1).select(F.explode(F.split(names, "\n")).alias(FILE))
    rows = of_files.select(FILE, *(own.alias(name) for name, own in hashes.items())).collect()
    index = RowIndex(spans=spans, hashes={n: {row[0]: row[n] for row in rows} for n in hashes})
    parts.write("index", index)
    return index


@dataclass(eq=False)
class _Spans(Analyzer[list[Span]]):
    """Writes the keys as they come, in a file for each run of rising positions."""

    columns = ()
    folder: Location
    file: str = ""
    held: list[Arrays] = field(default_factory=list)

    def start(self) -> "_Spans":
        return replace(self, held=[])

    def add(self, batch: Batch) -> Iterator[Piece]:
        if batch.file != self.file or sum(len(own[ROW]) for own in self.held) >= _ROWS_IN_A_SPAN:
            yield from self.end()
        self.file = str(batch.file)
        self.held.append(batch.keys)

    def end(self) -> Iterator[Piece]:
        if not self.held:
            return
        keys, self.held = joined(self.held), []
        positions = keys.pop(POSITION)
        del keys[ROW]
        # Steps between positions are nearly all 1, and so take no room once compressed.
        steps = np.diff(positions, prepend=positions[0])
        for start, stop in pairwise([0, *np.flatnonzero(steps < 0).tolist(), len(steps)]):
            span = Span(file=self.file, start=positions[start], rows=stop - start)
            steps[start] = 0
            own = taken(keys | {_STEPS: steps}, slice(start, stop))
            small = {n: narrowed(v) for n, v in own.items() if v.dtype == int and v.min() >= 0}
            write_arrays(self.folder / part_key(span), own | small)
            yield 0, span

    def merge(self, pieces: Iterator[Span]) -> list[Span]:
        return sorted(pieces, key=lambda span: (span.file, span.start))
