"""`lofar prepare`: writes a run's sample as training shards."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa

from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.errors import Problems
from lofar_spark.metrics import Ints
from lofar_spark.preparing.encoding import ENCODING_VERSION
from lofar_spark.preparing.encoding_task import EncodingTask
from lofar_spark.progress import log
from lofar_spark.ranking.dense_leaks import dense_leak_warnings
from lofar_spark.runs.column_files import is_whole, write_column
from lofar_spark.runs.current import current_rankings
from lofar_spark.runs.fingerprints import vocabulary_groups
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.keys import ColumnKeys, order_key
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.sample import SampleRef, read_sample
from lofar_spark.runs.shards import (
    EncodedDense,
    Manifest,
    RowOrder,
    Split,
    column_file,
)
from lofar_spark.store.columns import ColumnStore
from lofar_spark.store.reopening import reopened


def prepare(config: PrepareConfig) -> Manifest:
    return write_shards(config, reopened(RunFolder.at(config.run), config.master))


def write_shards(config: PrepareConfig, feeding: AbstractContextManager[ColumnStore]) -> Manifest:
    """Encodes the columns that are missing or damaged. If there are none, Spark is not started."""
    run = RunFolder.at(config.run)
    record = run.read_record()
    groups, dense = vocabulary_groups(record), [(name,) for name in sorted(record.columns.dense)]
    with run.exclusive("prepare"):
        order = _write_order(run, record, config.shard_rows)
        task = EncodingTask(
            run=run,
            sample=SampleRef(run.sample_file(record.sample_id)),
            order=order,
            key=ColumnKeys.of(record, ENCODING_VERSION, order.key, config.min_count),
            dense=frozenset(record.columns.dense),
            separator=record.config.list_separator,
            cap=record.config.list_cap,
            min_count=config.min_count,
        )
        if missing := task.missing([*groups, *dense]):
            log.info("Encoding %d columns", sum(map(len, missing)))
            problems = Problems()
            with feeding as store:
                for problem in filter(None, store.map(task, missing)):
                    problems.add(problem)
            problems.raise_any()

        columns = tuple(task.dense_columns.read(map(task.key, dense)).values())
        tables = task.tables.read(map(task.key, groups)).values()
        manifest = Manifest.of(record, order, tables, columns, _leak_warnings(run, record, columns))
        manifest.write(run)
    return manifest


def _write_order(run: RunFolder, record: RunRecord, shard_rows: int) -> RowOrder:
    """Shuffles each split's rows, cuts them into shards, and stores that order."""
    sample = read_sample(run.sample_file(record.sample_id))
    shards: list[Ints] = []
    numbers = {}
    for index, split in enumerate(Split):
        # Each split draws for itself: nothing about test rows may move a training row.
        rows = np.random.default_rng([record.config.seed, index]).permutation(split.rows(sample))
        pieces = np.array_split(rows, -(-len(rows) // shard_rows)) if len(rows) else []
        numbers[split] = tuple(range(len(shards), len(shards) + len(pieces)))
        shards += pieces

    order = RowOrder(key=order_key(record, shards, numbers), shards=numbers)
    if not is_whole(column_file(run, order.key), order.count):
        write_column(column_file(run, order.key), pa.int32(), map(pa.array, shards))
    return order


def _leak_warnings(
    run: RunFolder, record: RunRecord, dense: Sequence[EncodedDense]
) -> Iterator[str]:
    ranking = current_rankings(run, record).get("lofar")
    scores = {
        label: ranking.of(label)["score"].dropna().tolist() if ranking else []
        for label in record.label_names
    }
    return dense_leak_warnings({column.name: column.alone for column in dense}, scores)
