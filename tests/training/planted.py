"""Prepared runs over tables in memory. They start no Spark, and so need no Java."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lofar_spark.config.columns import PLAIN
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.config.rank import RankConfig
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import Provenance, Ranking
from lofar_spark.runs.record import Columns, FeederChoice, InputIdentity, LabelSummary, RunRecord
from lofar_spark.runs.sample import Role, Sample, SampleFacts
from lofar_spark.runs.shards import Shards
from lofar_training.config import ModelConfig
from lofar_training.task import Task

SMALL_MODEL = {"bottom": [8], "top": [32], "cross_rank": 8, "batch_size": 256, "patience": 2}


@dataclass
class TableFeeder:
    """Stands in for the store, with no Spark."""

    table: pa.Table

    def map(self, title, task, units):
        from lofar_spark.store.extraction import Extraction, Form

        def read(name):
            is_dense = name in getattr(task, "dense", ())
            form = Form.NUMBERS if is_dense else Form.LISTS
            sample = getattr(task, "columns", task).sample
            return Extraction((name,), form, PLAIN, sample).of(self.table[name])

        return [task(unit, read) for unit in units]


def roles_in_turn(rows):
    """Each ten rows: five fit, one score, two validation, two test."""
    ten = [Role.FIT] * 5 + [Role.SCORE] + [Role.VALIDATION] * 2 + [Role.TEST] * 2
    return np.resize(np.array(ten, np.int8), rows)


def prepared(
    folder,
    columns,
    labels,
    *,
    dense=(),
    roles=None,
    weights=None,
    tables=(),
    weighted=(),
    **settings,
):
    """`labels` are arrays of 1, 0 and -1 by name. Columns that are not dense are features."""
    # This loads PySpark, which the host of `make test-gpu` need not have.
    from lofar_spark.preparing.job import write_shards

    table, run = pa.table(columns), RunFolder.at(folder)
    rows = len(table)
    sample = Sample(
        facts=SampleFacts(input_rows=rows, unlabelled={}, cutoffs={}),
        labels={name: np.asarray(values, np.int8) for name, values in labels.items()},
        roles=roles_in_turn(rows) if roles is None else roles,
        fingerprints=np.arange(rows),
        weights=weights,
    )
    sample.write(run.sample_file("planted"))
    features = tuple(name for name in table.column_names if name not in dense)
    record = RunRecord(
        status="done",
        config=RankConfig(input="memory", out=str(run), label=tuple(labels)),
        input=InputIdentity(location="memory", format="arrow", fingerprint=""),
        sample_id="planted",
        input_rows=rows,
        sample_rows=rows,
        labels=tuple(
            LabelSummary(name=name, expression=name, rows={}, positives={}, unlabelled=0)
            for name in labels
        ),
        columns=Columns(features=features, dense=tuple(dense), skipped={}, weighted=weighted),
        tables=tables,
        feeder=FeederChoice(name="direct", reason="in memory"),
        versions={},
    )
    run.write_record(record)
    write_shards(PrepareConfig(run=str(run), **settings), nullcontext(TableFeeder(table)))
    return Shards.of(run)


STRONG = {"strong_id", "strong_list"}
PAIR = {"pair_left", "pair_right"}
NOISE = {"noise_few", "noise_many", "noise_list", "noise_row_id"}


def planted_logs(rows, seed=0):
    """Columns and a click label. The pair's IDs say nothing alone: only their parity does."""
    random = np.random.default_rng(seed)
    ids = {name: random.integers(0, 20, rows) for name in ("strong_id", "noise_few")}
    ids |= {name: random.integers(0, 4, rows) for name in sorted(PAIR)}
    ids |= {"noise_many": random.integers(0, 1000, rows), "noise_row_id": np.arange(rows)}
    lists = {name: random.integers(0, 20, (rows, 2)) for name in ("strong_list", "noise_list")}
    price = random.normal(size=rows)

    effects = np.linspace(-1.5, 1.5, 20)
    logits = effects[ids["strong_id"]] + 0.7 * effects[lists["strong_list"]].sum(axis=1)
    logits += np.where((ids["pair_left"] + ids["pair_right"]) % 2, 1, -1) + 0.5 * price - 1
    click = random.random(rows) < 1 / (1 + np.exp(-logits))
    return ids | {name: both.tolist() for name, both in lists.items()} | {"price": price}, click


def planted_run(folder):
    columns, click = planted_logs(50_000)
    return prepared(folder, columns, {"click": click}, dense=["price"], shard_rows=7_001)


def write_ranking(shards, method, order, first=0):
    rows = [{"feature": name, "score": first - place} for place, name in enumerate(order)]
    by_label = dict.fromkeys(shards.record.label_names, rows)
    shards.run.write_ranking(Ranking.in_order(Provenance(method=method), by_label))


def task_of(shards, workers, features=None, *, label="click", seed=0, **model):
    chosen = frozenset(shards.features if features is None else features)
    return Task(shards, workers, ModelConfig(**SMALL_MODEL | model), label, chosen, seed)
