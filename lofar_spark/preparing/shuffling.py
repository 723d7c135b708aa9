"""The analyzer that encodes rows and shuffles them into shards.

A row's hash gives its shard and its place there. So columns that are written by different scans
line up, whatever the reader and the tiles, and each shard is a fair draw from the source.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from lofar_spark.preparing.encoding_task import Output
from lofar_spark.preparing.row_choice import ORDER
from lofar_spark.runs.column_files import write_column
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.mixed_rows import Layout
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.batches import Batch, Block
from lofar_spark.scan.runner import Merged

_PIECE_BYTES, _MAX_HELD_BYTES = 256 << 10, 32 << 20

Encode = Callable[[Batch], list[pa.Array]]


@dataclass(frozen=True)
class Written:
    """One file of each output. `digest` sums its rows' hashes."""

    digest: int
    summary: Any


@dataclass(eq=False)
class Shuffling(Analyzer[pa.Table]):
    """Each task calls `encoder` once. A part of the result is one file of the `layout`."""

    columns: Block
    encoder: Callable[[], Encode]
    outputs: Sequence[Output]
    run: RunFolder
    layout: Layout
    summarize: Callable[[pa.Table], Any] = len
    vocabulary_bytes: float = 0
    encode: Encode | None = None
    held: list[pa.Table] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._limit = min(_PIECE_BYTES * self.layout.files, _MAX_HELD_BYTES)
        self.held_bytes = self.vocabulary_bytes + self._limit

    def start(self) -> "Shuffling":
        return replace(self, encode=self.encoder(), held=[])

    def add(self, batch: Batch) -> Iterator[Piece]:
        assert self.encode
        self.held.append(self._table(self.encode(batch), batch.keys[ORDER]))
        if sum(table.nbytes for table in self.held) >= self._limit:
            yield from self.end()

    def end(self) -> Iterator[Piece]:
        if not self.held:
            return
        table, self.held = pa.concat_tables(self.held).combine_chunks(), []
        files = table[ORDER].to_numpy() % self.layout.shards // self.layout.shards_per_file
        by_file = np.argsort(files, kind="stable")
        bounds = np.searchsorted(files[by_file], range(self.layout.files + 1))
        for number, (start, stop) in enumerate(pairwise(bounds)):
            if start < stop:
                yield number, table.take(by_file[start:stop])

    def merge(self, pieces: Iterator[pa.Table]) -> pa.Table:
        empty = self._table([pa.array([], kind) for _, kind in self.outputs], np.empty(0, np.int64))
        table = pa.concat_tables([empty, *pieces]).combine_chunks()
        order = table[ORDER].to_numpy()
        return table.take(np.lexsort((order, order % self.layout.shards)))

    def write(self, number: int, merged: Merged) -> Written:
        table: pa.Table = merged(self)
        order, shards = table[ORDER].to_numpy(), self.layout.shards_in(number)
        bounds = np.searchsorted(order % self.layout.shards, [*shards, shards.stop])
        for (key, kind), values in zip(self.outputs, table.columns, strict=False):
            parts = (pa.concat_arrays(values[a:b].chunks) for a, b in pairwise(bounds))
            write_column(self.layout.file(self.run, key, number), kind, parts)
        return Written(int(order.sum()), self.summarize(table.drop_columns(ORDER)))

    def _table(self, columns: Sequence[pa.Array], order: np.ndarray) -> pa.Table:
        outputs = zip(self.outputs, columns, strict=True)
        return pa.table({key: own.cast(kind) for (key, kind), own in outputs} | {ORDER: order})
