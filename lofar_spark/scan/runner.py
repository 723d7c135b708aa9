"""Runs analyzers over tiles of the source, and brings their pieces together by Spark's shuffle.

A tile is a run of rows and a block of columns. Shuffle output dies with the driver, so the groups
are run a block at a time, and each stores its result before the next block starts.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any, Generic, TypeVar

import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lofar_spark.columns.recipes import read_together
from lofar_spark.scan.analyzers import Analyzer, fed, merged, packed, unpacked
from lofar_spark.scan.arrow_reader import ArrowReader
from lofar_spark.scan.batches import Batch, Block, Reader, Work
from lofar_spark.scan.tiles import BATCH_BYTES, even_parts, tile_bytes
from lofar_spark.sources.source import union
from lofar_spark.spark.session import arrow_batches
from lofar_spark.spark.spread import task_count
from lofar_spark.spark.stages import shown_progress

R = TypeVar("R")

Merged = Callable[[Analyzer[Any]], Any]
"""Gives the result of one of a group's analyzers. It raises the error of a column that failed."""

_PIECES = "group int, part int, analyzer int, sequence long, piece binary"
_SCHEMA = pa.schema(
    [(name, pa.int32()) for name in ("group", "part", "analyzer")]
    + [("sequence", pa.int64()), ("piece", pa.binary())]
)
COLUMNS_IN_A_BLOCK = 160
_GROUP_BYTES = 4 << 30
"""What a group may get from all tiles. Counters are mostly zeros, and shrink to far under 2 GB."""


@dataclass(frozen=True)
class Group(Generic[R]):
    """`finish` runs in a grouped pandas UDF, once for each of the `parts` of the `scans`' results.

    `commit` then gets what it returned, on the driver.
    """

    finish: Callable[[int, Merged], R]
    scans: Sequence[tuple[Reader, Analyzer[Any]]] = ()
    parts: int = 1
    commit: Callable[[list[R]], object] = len


def analyze(spark: SparkSession, reader: Reader, *analyzers: Analyzer[Any]) -> list[Any]:
    """Feeds the analyzers from one pass, and merges their pieces on the driver."""
    with arrow_batches(spark, reader.batch_rows(own.columns for own in analyzers)):
        frame = _pieces(spark, reader, dict(enumerate(analyzers)), [0] * len(analyzers))
        rows = sorted(frame.collect(), key=lambda row: row["sequence"])
    return [
        merged(analyzer, (unpacked(row["piece"]) for row in rows if row["analyzer"] == number))
        for number, analyzer in enumerate(analyzers)
    ]


def run_groups(spark: SparkSession, title: str, groups: Sequence[Group[R]]) -> list[list[R]]:
    """The small result of each part of each group."""
    results: list[list[R]] = []
    if not groups:
        return results
    with shown_progress(spark, title, len(groups)) as started:
        for block in _blocks(groups, max(COLUMNS_IN_A_BLOCK, task_count(spark))):
            started(len(block))
            for group, parts in zip(block, _run_block(spark, block), strict=True):
                group.commit(parts)
                results.append(parts)
    return results


def _blocks(groups: Sequence[Group[R]], width: int) -> list[Sequence[Group[R]]]:
    """Keeps together what is read together, and all that a source must compute at once."""

    def source_of(group: Group[R]) -> object:
        for reader, analyzer in group.scans:
            recipe = reader.recipes[analyzer.columns[0]] if analyzer.columns else None
            return recipe and reader.width and recipe.paths
        return None

    runs = [list(own) for _, own in groupby(groups, source_of)]
    parts = even_parts(dict.fromkeys(range(len(runs)), 1), math.ceil(len(runs) / width))
    return [list(chain(*(runs[index] for index in part))) for part in parts]


def _run_block(spark: SparkSession, groups: Sequence[Group[R]]) -> list[list[R]]:
    scans = [(index, *scan) for index, group in enumerate(groups) for scan in group.scans]
    analyzers, owners = [own for _, _, own in scans], [index for index, _, _ in scans]
    in_place = {
        number: reader
        for number, (_, reader, _) in enumerate(scans)
        if isinstance(reader, ArrowReader) and reader.by_column
    }
    frames, batch_rows = [_every_part(spark, groups)], []
    for reader in {id(reader): reader for _, reader, _ in scans}.values():
        own = {n: scan[2] for n, scan in enumerate(scans) if scan[1] is reader}
        if own.keys().isdisjoint(in_place):
            frames.append(_pieces(spark, reader, own, owners))
            batch_rows.append(reader.batch_rows(analyzer.columns for analyzer in own.values()))
    finishes = [group.finish for group in groups]

    def finish(rows: pd.DataFrame) -> pd.DataFrame:
        index, part = int(rows["group"].iloc[0]), int(rows["part"].iloc[0])
        numbers = {analyzers[n]: n for n, owner in enumerate(owners) if owner == index}

        def result_of(analyzer: Analyzer[Any]) -> Any:
            if reader := in_place.get(numbers[analyzer]):
                batches = reader.batches([analyzer.columns], reader.spans)
                return merged(analyzer, (piece for _, _, piece in fed({0: analyzer}, batches)))
            own = rows[rows["analyzer"] == numbers[analyzer]].sort_values("sequence")
            return merged(analyzer, map(unpacked, own["piece"]))

        result = index, part, finishes[index](part, result_of)
        return pd.DataFrame({"result": [pickle.dumps(result)]})

    # Without a set number, Spark would merge the small partitions and work in series.
    partitions = min(task_count(spark), sum(group.parts for group in groups))
    shuffled = union(frames).repartition(partitions, "group", "part")
    with arrow_batches(spark, min(batch_rows, default=10_000)):
        found = shuffled.groupBy("group", "part").applyInPandas(finish, "result binary").collect()
    results = sorted((pickle.loads(row["result"]) for row in found), key=lambda own: own[:2])
    return [[own[2] for own in parts] for _, parts in groupby(results, lambda own: own[0])]


def _every_part(spark: SparkSession, groups: Sequence[Group[Any]]) -> DataFrame:
    """A row with no piece for each part, so that one to which no tile sends anything runs too."""
    counts = ",".join(str(group.parts) for group in groups)
    by_group = spark.range(0, 1, 1, 1).selectExpr(f"posexplode(array({counts})) AS (group, parts)")
    return by_group.select("group", F.explode(F.expr("sequence(0, parts - 1)")).alias("part"))


def _pieces(
    spark: SparkSession,
    reader: Reader,
    analyzers: Mapping[int, Analyzer[Any]],
    owners: Sequence[int],
) -> DataFrame:
    """Cuts the columns into as few blocks as fill the tasks and keep each within its memory."""
    bundles = _bundles(reader, analyzers)
    held = {names: sum(analyzers[n].held_bytes for n in own) for names, own in bundles.items()}
    tasks = task_count(spark)
    runs = reader.runs(tasks)
    if largest := max(own.end_bytes for own in analyzers.values()):
        runs = max(min(runs, int(_GROUP_BYTES / largest)), 1)
    count = max(tasks / runs, len(bundles) / reader.width) if reader.width else 1
    budget, works = tile_bytes(spark), []
    for block in even_parts(held, math.ceil(max(count, sum(held.values()) / budget))):
        sizes = {n: analyzers[n].held_bytes for names in block for n in bundles[names]}
        # The keys of one map may need more than one task's memory, and it is then read again.
        for numbers in even_parts(sizes, round(sum(sizes.values()) / budget / 2 + 0.5)):
            own = {number: analyzers[number] for number in numbers}
            works.append(Work(list(_bundles(reader, own)), partial(_sent, own, owners)))
    return reader.scan(spark, works, runs if largest else None, _PIECES)


def _bundles(reader: Reader, analyzers: Mapping[int, Analyzer[Any]]) -> dict[Block, list[int]]:
    """The columns that must come in one batch, with the analyzers that read them."""
    recipes = {name: reader.recipes[name] for own in analyzers.values() for name in own.columns}
    bundle_of = {name: names for names in read_together(recipes) for name in names}
    for analyzer in analyzers.values():
        names = tuple(dict.fromkeys(chain(*(bundle_of[name] for name in analyzer.columns))))
        bundle_of |= dict.fromkeys(names, names) if len(analyzer.columns) > 1 else {}
    bundles: dict[Block, list[int]] = {}
    for number, analyzer in analyzers.items():
        names = bundle_of[analyzer.columns[0]] if analyzer.columns else ()
        bundles.setdefault(names, []).append(number)
    return bundles


def _sent(
    analyzers: Mapping[int, Analyzer[Any]], owners: Sequence[int], batches: Iterable[Batch]
) -> Iterator[pa.RecordBatch]:
    """A piece's `sequence` keeps the order of the source's partitions, and of their rows."""
    context = TaskContext.get()
    first, rows, size = context.partitionId() << 32 if context else 0, [], 0
    for sequence, (number, part, piece) in enumerate(fed(analyzers, batches), first):
        rows.append((owners[number], part, number, sequence, packed(piece)))
        if (size := size + len(rows[-1][-1])) >= BATCH_BYTES:
            yield pa.record_batch(list(zip(*rows, strict=True)), _SCHEMA)
            rows, size = [], 0
    if rows:
        yield pa.record_batch(list(zip(*rows, strict=True)), _SCHEMA)
