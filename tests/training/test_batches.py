from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_training.batches import PADDING, Batches
from lofar_training.workers import Workers
from tests.training.planted import prepared, task_of

ROWS = 300
CPU = torch.device("cpu")
LISTS = [[row % 7] * (1 + row % 3) for row in range(ROWS)]
CLICK = np.where(np.arange(ROWS) % 11 < 4, -1, np.arange(ROWS) % 3 == 0)
WEIGHTS = 1.0 + np.arange(ROWS) % 4


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    columns = {"lists": LISTS, "ones": np.arange(ROWS) % 9, "sign": (-1.0) ** np.arange(ROWS)}
    folder = tmp_path_factory.mktemp("batches")
    labels = {"click": CLICK}
    return prepared(folder, columns, labels, dense=["sign"], weights=WEIGHTS, shard_rows=37)


def batches_of(shards, rank=0, count=1, **options):
    return Batches(task_of(shards, Workers(CPU, rank, count), **options), Split.TRAIN)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(size=st.integers(1, 200), count=st.integers(1, 5))
def test_workers_get_every_labelled_row_once_with_its_own_inputs_in_equal_steps(
    shards, size, count
):
    passes = [list(batches_of(shards, rank, count).one_pass(size)) for rank in range(count)]
    assert len({tuple(len(batch.rows) for batch in own) for own in passes}) == 1

    train, seen = Split.TRAIN.rows(shards.sample, "click"), []
    for batch in (batch for own in passes for batch in own):
        lists, ones = (batch.sparse[key].to_dense() for key in batch.sparse.keys())  # noqa: SIM118
        for place, row in enumerate(batch.rows.tolist()):
            if row == PADDING:
                assert batch.weights[place] == 0
                continue
            seen.append(row)
            assert lists[place].tolist() == [value + 1 for value in LISTS[row]]
            assert ones[place].tolist() == [row % 9 + 1]
            assert batch.labels[place] == CLICK[row]
            assert batch.dense[place].sign() == (-1) ** row
            assert batch.weights[place] == pytest.approx(WEIGHTS[row] / WEIGHTS[train].mean())
    assert sorted(seen) == train.tolist()


def test_endless_batches_are_full_and_visit_all_rows_equally(shards):
    batches = batches_of(shards)
    rows = [batch.rows for batch in islice(batches.endless(10), len(batches))]
    assert {len(own) for own in rows} == {10}
    _, visits = np.unique(torch.cat(rows), return_counts=True)
    assert len(visits) == len(batches)
    assert 9 <= visits.min() <= visits.max() <= 11


def test_the_seed_sets_the_order_of_batches(shards):
    def order(seed):
        return [b.rows.tolist() for b in islice(batches_of(shards, seed=seed).endless(10), 10)]

    assert order(1) == order(1) != order(2)


def test_the_first_batch_reads_two_shards_at_most_and_only_the_chosen_features(shards, monkeypatch):
    reads, read = [], Shards.read
    monkeypatch.setattr(Shards, "read", lambda *call: reads.append(call[1:]) or read(*call))
    next(batches_of(shards, features=["ones"]).one_pass(5))
    assert len({shard for _, shard in reads}) <= 2 < len(shards.manifest.order.shards[Split.TRAIN])
    assert len({column for column, _ in reads}) == len(["row order", "sign", "ones"])
