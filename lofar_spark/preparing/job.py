"""`lofar prepare`: writes a run's sample, and any rows added to it, as training shards."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cache

import numpy as np
import pyarrow as pa

from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.errors import Problems
from lofar_spark.metrics import Ints
from lofar_spark.preparing.added_rows import AddedRows, added_key
from lofar_spark.preparing.damage import DamageCheck
from lofar_spark.preparing.encoding_task import EncodingTask
from lofar_spark.preparing.match_task import MatchTask, matched_pairs
from lofar_spark.runs.column_files import is_whole, write_column
from lofar_spark.runs.current import Results, current_rankings
from lofar_spark.runs.fingerprints import SHARD_INPUTS, Fingerprint, Input, vocabulary_groups
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.manifest import Manifest, RowOrder, column_file, columns_id, rows_key
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.sample import Sample, SampleRef, Split
from lofar_spark.store.column import Unit
from lofar_spark.store.reopening import reopened
from lofar_spark.store.snapshot import Snapshot
from lofar_spark.store.store import Store, Task

_ORDER_VERSION = 1


def prepare(config: PrepareConfig) -> Manifest:
    run = RunFolder.at(config.run)
    return write_shards(config, reopened(run, config.master, needs_source=bool(config.rows)))


def write_shards(config: PrepareConfig, feeding: AbstractContextManager[Store]) -> Manifest:
    """Encodes the columns that are missing or damaged. Spark starts only once it is needed."""
    run = RunFolder.at(config.run)
    record = run.read_record()
    with run.exclusive("prepare"), ExitStack() as stack:
        store = cache(lambda: stack.enter_context(feeding))
        sample = SampleRef(run.sample_file(record.sample_id))
        order = _write_order(run, record, sample.load(), config.shard_rows)
        key = added_key(record, sample.load(), config)
        can_start = key or Snapshot.read(run, record.sample_id)
        damage = DamageCheck((lambda: store().spark) if can_start else None)
        selection = Results(run, record).selection.current
        # Under --refresh, a row of its own must not tell that an ID is going to come again.
        min_count = 1 if record.config.refresh else config.min_count
        task = EncodingTask(
            run=run,
            sample=sample,
            order=order,
            rows_key=rows_key(order, key),
            list_settings=Input.LISTS.values_in(record),
            dense=frozenset(record.columns.dense),
            weighted=frozenset(record.columns.weighted),
            settings=record.config,
            min_count=min_count,
            has_added_rows=key is not None,
            needs_vocabularies=bool(selection and selection.shrink),
        )
        added = None
        if key and config.rows:
            added = AddedRows(key, config.rows, config.shard_rows, task, store, damage)
        manifest = _encode(task, record, store, damage, added)
        manifest.write(run)
    return manifest


def _encode(
    task: EncodingTask,
    record: RunRecord,
    store: Callable[[], Store],
    damage: DamageCheck,
    added: AddedRows | None,
) -> Manifest:
    """The sampled rows come first, since they decide the scalings and which pairs are matched."""
    groups, dense = vocabulary_groups(record), list(zip(sorted(record.columns.dense)))
    units, rankings = [*groups, *dense], current_rankings(task.run, record)
    missing, not_added = task.missing(units, damage), added.missing(task, units) if added else []
    if added:
        added.write_vocabularies({*missing, *not_added})
    _encode_sample(task, missing, store)

    columns = tuple(task.dense_columns.read(map(task.key, dense)).values())
    tables = tuple(task.tables.read(map(task.key, groups)).values())
    matches, pairs = MatchTask(task), matched_pairs(tables, rankings.values())
    _encode_sample(matches, matches.missing(pairs, damage), store)

    mixed, layouts = None, {}
    if added:
        mixed = added.write_labels()
        added.write_columns(mixed, task, not_added)
        added.write_columns(mixed, matches, added.missing(matches, pairs))
        layouts = added.layouts.read([*map(task.key, units), *map(matches.key, pairs)])
    return Manifest(
        columns_id=columns_id(record, groups, sorted(record.columns.dense)),
        fingerprint=Fingerprint.of(record, SHARD_INPUTS, "shards"),
        order=task.order,
        tables=tables,
        dense=columns,
        matches=tuple(map(matches.record, pairs)),
        mixed=mixed,
        layouts=layouts,
    )


def _encode_sample(
    task: Task[str | None], units: Sequence[Unit], store: Callable[[], Store]
) -> None:
    if units:
        problems = Problems()
        for problem in filter(None, store().map("Encoding the sampled rows", task, units)):
            problems.add(problem)
        problems.raise_any()


def _write_order(run: RunFolder, record: RunRecord, sample: Sample, shard_rows: int) -> RowOrder:
    """Shuffles each split's rows, cuts them into shards, and stores that order."""
    shards: list[Ints] = []
    numbers = {}
    for index, split in enumerate(Split):
        # Each split draws for itself: nothing about test rows may move a training row.
        rows = np.random.default_rng([record.config.seed, index]).permutation(split.rows(sample))
        if sample.facts.periods and sample.times is not None:
            rows = rows[np.argsort(sample.facts.periods.of(sample.times[rows]), kind="stable")]
        pieces = np.array_split(rows, -(-len(rows) // shard_rows)) if len(rows) else []
        numbers[split] = tuple(range(len(shards), len(shards) + len(pieces)))
        shards += pieces

    # The order itself is hashed, so columns written under different orders never mix.
    digest = hashlib.sha256(np.concatenate(shards).tobytes()).hexdigest()
    key = part_key(_ORDER_VERSION, record.sample_id, digest, numbers)
    order = RowOrder(key=key, shards=numbers)
    if not is_whole(column_file(run, key), order.count):
        write_column(column_file(run, key), pa.int32(), map(pa.array, shards))
    return order
