"""Plans and runs the scans that fill the store with background counts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lofar_spark.columns.recipes import read_together
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.spark.spread import task_count
from lofar_spark.store.background_rows import BackgroundRows
from lofar_spark.store.counting import Counting
from lofar_spark.store.pieces import Failure
from lofar_spark.store.scans import Failures, Scanner
from lofar_spark.store.tiles import TILE_BYTES, cut_into_tiles, even_parts

# A tile loads its IDs and writes their counts once. Over this many samples' rows, that is little.
_SAMPLES_IN_A_TILE = 20
# Idle tasks are filled with more runs, as long as more blocks would open this many files again.
_FILES_WORTH_A_RUN = 32
_TABLE_BYTES, _CELL_BYTES = 56, 8


def counting_of(rows: BackgroundRows) -> Counting:
    fingerprint = Fingerprint.of(rows.record, [Input.SAMPLE, Input.LISTS], rows.fingerprint)
    return Counting(rows.classes, rows.run.private("counts"), fingerprint, rows.record.config)


def count_background(rows: BackgroundRows, features: Sequence[str]) -> Failures:
    """Counts the features that have no stored counts, and returns those that failed."""
    counting = counting_of(rows)
    stored = counting.folder.files().keys()
    missing = [
        f for f in features if not {counting.file(f).name, counting.ids_file(f).name} <= stored
    ]
    if not missing:
        return {}
    found = dict(zip(missing, rows.store.map(counting.write_ids, list(zip(missing))), strict=True))
    failures = {name: result for name, result in found.items() if isinstance(result, Failure)}
    has_fractions = bool(rows.record.columns.weighted or rows.store.sample.load().values)
    cells = len(rows.record.labels) * (1 + 2 * counting.classes.rule.parts)
    each = _TABLE_BYTES + _CELL_BYTES * cells * (
        1 + 2 * bool(rows.record.config.weight) + 2 * has_fractions
    )
    if held_bytes := {name: ids * each for name, ids in found.items() if isinstance(ids, int)}:
        failures |= (_directly if rows.store.is_direct else _through_spark)(rows, held_bytes)
    return failures


def _runs(rows: BackgroundRows) -> int:
    return max(rows.index.usable_rows // (_SAMPLES_IN_A_TILE * rows.record.sample_rows), 1)


def _scanner(rows: BackgroundRows, counting: Counting, names: Sequence[str]) -> Scanner:
    tiles = rows.run.private("tiles") / counting.fingerprint.key(names)
    return Scanner(rows.store.spark, counting, tiles)


def _of_keys(rows: BackgroundRows, held_bytes: Mapping[str, int]) -> dict[str, int]:
    fields = rows.store.origin.fields
    return {name: size for name, size in held_bytes.items() if fields[name].key is not None}


def _directly(rows: BackgroundRows, held_bytes: Mapping[str, int]) -> Failures:
    reader, classes, file_rows = rows.for_arrow(held_bytes)
    tasks = task_count(rows.store.spark)
    runs = max(_runs(rows), min(tasks, len(file_rows) // _FILES_WORTH_A_RUN))
    groups = {names: held_bytes[names[0]] for names in read_together(reader.recipes)}
    if any(len(names) > 1 for names in groups):
        # A map cannot be cut into blocks, so only more runs can fill the tasks.
        runs = max(runs, tasks)
    tiles = cut_into_tiles(file_rows, runs, groups, tasks)
    counting = replace(counting_of(rows), classes=classes, key_bytes=_of_keys(rows, held_bytes))
    scanner = _scanner(rows, counting, list(held_bytes))
    return scanner.directly(reader, tiles, "Counting IDs in the other rows")


def _through_spark(rows: BackgroundRows, held_bytes: Mapping[str, int]) -> Failures:
    """Each block is a job of its own, so that a scan that is killed keeps the finished blocks."""
    reader, failures = rows.for_spark(), Failures()
    partitions = max(_runs(rows), task_count(rows.store.spark))
    check = rows.store.origin.snapshot.listing.check_unchanged
    counting = replace(counting_of(rows), key_bytes=_of_keys(rows, held_bytes))
    for names in reader.blocks(tuple(held_bytes)):
        sizes = {name: held_bytes[name] for name in names if name not in counting.key_bytes}
        keys = tuple(name for name in names if name not in sizes)
        blocks = even_parts(sizes, math.ceil(sum(sizes.values()) / TILE_BYTES))
        for block in filter(None, [keys, *blocks]):
            scanner = _scanner(rows, counting, block)
            failures |= scanner.through_spark(reader, [block], check, partitions)
    return failures
