"""Runs a scan's tiles, and then gathers each column's pieces into one file of the store.

Tiles are written to the run folder and not shuffled. Their bytes then never pass through the JVM,
and a scan that was killed goes on from the tiles that it finished.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol
from uuid import uuid4

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from lofar_spark.columns.id_limit import TooManyIdsError
from lofar_spark.progress import watched
from lofar_spark.runs.parts import part_key
from lofar_spark.sources.listing import CHANGED, InputChangedError
from lofar_spark.sources.source import union
from lofar_spark.spark.spread import collect, map_partitions, spread, task_count
from lofar_spark.storage import Location
from lofar_spark.store.arrow_reader import ArrowReader, Wanted
from lofar_spark.store.pieces import Batch, Failure, Pieces, pack, read_tile, write_tile
from lofar_spark.store.spark_reader import SparkReader
from lofar_spark.store.tiles import TILE_BYTES, Block, Tile, even_parts

Failures = dict[str, Failure]
Written = list[tuple[Block, Location]]


class Scan(Protocol):
    """What is made of the rows, whichever reader brings them. Its methods run on workers."""

    def file(self, name: str) -> Location:
        """Where the result for this column belongs."""

    def wanted(self, files: Sequence[str]) -> Wanted:
        """For the direct reader: the rows to read."""

    def identified(self, keys: pa.Table) -> pa.Table:
        """For Spark's reader: the same facts as `wanted` gives, from the rows' key columns."""

    def reduce(self, block: Block, batches: Iterable[Batch]) -> Iterable[list[Pieces]]:
        """Each column's pieces. It may yield several times, to bound what it holds."""

    def merge(self, name: str, pieces: Iterable[pa.Buffer]) -> pa.Table:
        """One column's result, from the pieces of all tiles."""


@dataclass(frozen=True)
class Scanner:
    """`folder` holds the tiles until they are gathered."""

    spark: SparkSession
    scan: Scan
    folder: Location

    def directly(self, reader: ArrowReader, tiles: Sequence[Tile], title: str) -> Failures:
        scan, files = self.scan, {tile: self.folder / part_key(tile, "rounds") for tile in tiles}
        finished = self.folder.files()

        def scan_tile(tile: Tile) -> None:
            """Each round is a file. An empty one with the tile's name says that all are there."""
            batches = reader.batches(tile.block, scan.wanted(tile.files))
            for number, pieces in enumerate(scan.reduce(tile.block, batches)):
                write_tile(files[tile].parent / f"{files[tile].name}.{number}", pieces)
                del pieces
            files[tile].write_bytes(b"")

        missing = [tile for tile in tiles if files[tile].name not in finished]
        with watched(title, {files[tile].name: "tiles" for tile in missing}, self.folder.files):
            spread(self.spark, scan_tile, missing)
        rounds = (name.partition(".") for name in self.folder.files())
        place_of = {file.name: place for place, file in enumerate(files.values())}
        in_order = sorted(
            (place_of[key], int(n), key) for key, _, n in rounds if key in place_of and n
        )
        return self._gather(
            [(tiles[at].block, self.folder / f"{key}.{n}") for at, n, key in in_order]
        )

    def through_spark(
        self,
        reader: SparkReader,
        blocks: Sequence[Block],
        check_input: Callable[[], None],
        partitions: int | None = None,
    ) -> Failures:
        """Spark may cut partitions anew, so only the tiles of tasks that it accepts count."""
        scans = [self._partition_scan(reader, block, partitions) for block in blocks]
        written = collect(union(scans))
        check_input()
        if {block for block, _ in written} != set(blocks):
            raise InputChangedError(CHANGED)
        return self._gather(written)

    def _partition_scan(
        self, reader: SparkReader, block: Block, partitions: int | None
    ) -> DataFrame:
        scan, folder = self.scan, self.folder
        query, batches_of = reader.scan(block)

        def scan_partition(partition: Iterable[pa.RecordBatch]) -> Iterator[tuple[Block, Location]]:
            batches = (Batch(scan.identified(b.rows), b.columns) for b in batches_of(partition))
            for pieces in scan.reduce(block, batches):
                write_tile(file := folder / uuid4().hex, pieces)
                yield block, file

        return map_partitions(query.coalesce(partitions) if partitions else query, scan_partition)

    def _gather(self, written: Written) -> Failures:
        """A task takes some columns of one block, and opens each of that block's tiles once."""
        by_block: dict[Block, list[Location]] = {}
        for block, file in written:
            by_block.setdefault(block, []).append(file)
        sizes, units = self.folder.files(), []
        for block, files in by_block.items():
            stored = sum(sizes[file.name].size for file in files if file.name in sizes)
            count = math.ceil(max(stored / TILE_BYTES, task_count(self.spark) / len(by_block)))
            units += [(block, p) for p in even_parts(dict.fromkeys(range(len(block)), 1), count)]

        scan = self.scan
        found = spread(self.spark, lambda unit: _gather(scan, by_block[unit[0]], *unit), units)
        self.folder.delete()
        return {name: failure for failures in found for name, failure in failures.items()}


def _joined(width: int, rounds: Iterable[list[Pieces]]) -> list[Pieces]:
    return [_flattened(pieces) for pieces in zip(*rounds, [[]] * width, strict=True)]


def _flattened(of_one_column: Sequence[Pieces]) -> Pieces:
    whole: list[pa.Buffer] = []
    for pieces in of_one_column:
        if isinstance(pieces, Failure):
            return pieces
        whole += pieces
    return whole


def _gather(scan: Scan, tiles: list[Location], block: Block, places: Sequence[int]) -> Failures:
    try:
        with ThreadPoolExecutor(1 if tiles[0].is_local else 16) as pool:
            by_tile = list(pool.map(lambda tile: read_tile(tile, places), tiles))
    except FileNotFoundError:
        # An object store has no lock, so the same scan may have finished in another job.
        if all(scan.file(block[place]).exists() for place in places):
            return {}
        raise
    failures = {}
    for place, pieces in zip(places, _joined(len(places), by_tile), strict=True):
        if isinstance(pieces, Failure):
            failures[block[place]] = pieces
        elif isinstance(result := _merged(scan, block[place], pieces), Failure):
            failures[block[place]] = result
        else:
            scan.file(block[place]).write_bytes(result)
    return failures


def _merged(scan: Scan, name: str, pieces: list[pa.Buffer]) -> "pa.Buffer | Failure":
    try:
        return pack(scan.merge(name, pieces))
    except (pa.ArrowException, MemoryError, TooManyIdsError) as error:
        return Failure.of(error)
