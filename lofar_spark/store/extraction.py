"""The scan that copies the sampled rows of each column, in the sample's order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lofar_spark.columns.id_limit import check_id_count
from lofar_spark.columns.recipes import read_together
from lofar_spark.config.columns import PLAIN
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.metrics import Ints
from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.sample import Sample, SampleRef
from lofar_spark.sources.arrow_types import common_type, plain_type
from lofar_spark.sources.listing import CHANGED, InputChangedError
from lofar_spark.storage import Location
from lofar_spark.store.arrow_reader import ArrowReader, Wanted
from lofar_spark.store.chunks import folded, outline_of, places_in, unfolded
from lofar_spark.store.pieces import (
    PIECES,
    Batch,
    Failure,
    Pieces,
    as_binary,
    pack,
    read_parts,
    unpack,
)
from lofar_spark.store.tiles import TILE_BYTES, Block, Tile, cut_into_tiles

STORE_VERSION = 2
"""Raise it when a change would alter a stored column."""

_MAX_FILES_IN_A_TILE = 256
_MIN_PIECE_ROWS = 2048
"""Smaller pieces would make every later read slow."""


@dataclass(frozen=True)
class Extraction:
    """A piece has some rows' values, and their places in the sample.

    Lists are stored whole, so those that the `settings` will cut may pass the limit here.
    """

    sample: SampleRef
    folder: Location
    fingerprint: Fingerprint
    settings: ColumnSettings

    def file(self, name: str) -> Location:
        members = self.settings.columns.get(name, PLAIN).from_
        return self.folder / f"{self.fingerprint.key(name, *members)}.arrow"

    def is_capped(self, name: str) -> bool:
        return self.settings.format_of(name).cap is not None

    def tiles(self, reader: ArrowReader, tasks: int) -> list[Tile]:
        """Short runs of files are preferred to narrow blocks, which would open them again."""
        sample, row_bytes = self.sample.load(), reader.row_bytes
        rows = {name: len(table) for name, table in rows_by_file(sample).items()}
        size = len(sample) * sum(row_bytes.values())
        runs = tasks * math.ceil(max(size / TILE_BYTES, len(rows) / _MAX_FILES_IN_A_TILE) / tasks)
        longest = max(len(sample) / runs, *rows.values())
        groups = read_together(reader.recipes)
        return cut_into_tiles(rows, runs, {g: longest * row_bytes[g[0]] for g in groups}, tasks)

    def wanted(self, files: Sequence[str]) -> Wanted:
        rows = rows_by_file(self.sample.load())
        return ((name, rows[name]) for name in files)

    def identified(self, keys: pa.Table) -> pa.Table:
        """Rows that are alike in all that the sample holds get the first of their places."""
        known, first_places = _places_by_fingerprint(self.sample.load())
        fingerprints = keys["fingerprint"].to_numpy()
        found = np.minimum(np.searchsorted(known, fingerprints), len(known) - 1)
        if (known[found] != fingerprints).any():
            raise InputChangedError(CHANGED)
        return pa.table({"place": first_places[found]})

    def reduce(self, block: Block, batches: Iterable[Batch]) -> Iterator[list[Pieces]]:
        held: dict[str, Pieces] = {}
        size = 0
        for batch in batches:
            places = batch.rows["place"].to_numpy()
            for name, column in batch.columns.items():
                pieces = held.setdefault(name, [])
                if isinstance(column, Failure):
                    held[name] = column
                elif not isinstance(pieces, Failure):
                    pieces.append(pack(folded(_plain(column), places)))
                    size += pieces[-1].size
            if size >= TILE_BYTES:
                yield [held.pop(name, []) for name in block]
                size = 0
        if held:
            yield [held.get(name, []) for name in block]

    def merge(self, name: str, pieces: Iterable[pa.Buffer]) -> pa.Table:
        """Pieces that are alike, and in order already, are kept without being unpacked."""
        pieces = list(pieces)
        if not pieces:
            raise InputChangedError(CHANGED)
        places, values, kinds = zip(*map(outline_of, pieces), strict=True)
        self._check_size(name, sum(values))
        is_in_order = np.array_equal(np.concatenate(places), np.arange(len(self.sample.load())))
        if (
            is_in_order
            and len(set(kinds)) == 1
            and len(pieces) * _MIN_PIECE_ROWS <= len(self.sample.load())
        ):
            return pa.table({PIECES: as_binary(pieces)})
        return folded(self._unpacked(pieces))

    def read(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array(
            c for part in read_parts(self.file(name)) for c in unfolded(part).chunks
        )

    def column_of(self, name: str, pieces: Iterable[pa.Buffer]) -> pa.ChunkedArray:
        pieces = list(pieces)
        self._check_size(name, sum(outline_of(piece)[1] for piece in pieces))
        return self._unpacked(pieces)

    def _check_size(self, name: str, values: int) -> None:
        if not self.is_capped(name):
            check_id_count(values, len(self.sample.load()))

    def _unpacked(self, pieces: Iterable[pa.Buffer]) -> pa.ChunkedArray:
        return self.in_order([(places_in(table), unfolded(table)) for table in map(unpack, pieces)])

    def in_order(self, parts: Sequence[tuple[Ints, pa.ChunkedArray]]) -> pa.ChunkedArray:
        """One column from the places and values of its parts, whose types may differ."""
        if sum(len(places) for places, _ in parts) != len(self.sample.load()):
            raise InputChangedError(CHANGED)
        chunks = [chunk for _, values in parts for chunk in values.chunks]
        if len(kinds := {chunk.type for chunk in chunks}) > 1:
            kind = common_type(kinds)
            chunks = [chunk.cast(kind) for chunk in chunks]
        column, places = pa.chunked_array(chunks), np.concatenate([p for p, _ in parts])
        if (places[1:] >= places[:-1]).all():
            return column
        # Rows that share a place keep their sequence, which is the same for every column.
        order = np.sort(places.astype(np.int64) << 32 | np.arange(len(places))) & 0xFFFFFFFF
        return column.take(order)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dictionary would bring the values of rows that were not sampled."""
    return column.cast(plain_type(column.type)) if "dictionary" in str(column.type) else column


@lru_cache(maxsize=1)
def rows_by_file(sample: Sample) -> dict[str, pa.Table]:
    assert sample.files is not None
    assert sample.positions is not None
    places = np.argsort(sample.files.astype(np.int64) << 40 | sample.positions, kind="stable")
    rows = pa.table({"position": sample.positions[places], "place": places.astype(np.int32)})
    counts = np.bincount(sample.files, minlength=len(sample.facts.files))
    spans = zip(sample.facts.files, (counts.cumsum() - counts).tolist(), counts, strict=True)
    return {name: rows.slice(start, count) for name, start, count in spans if count}


@lru_cache(maxsize=1)
def _places_by_fingerprint(sample: Sample) -> tuple[Ints, Ints]:
    known, first_places = np.unique(sample.fingerprints, return_index=True)
    return known, first_places.astype(np.int32)
