import numpy as np
import pytest
import torch
from torchrec import KeyedJaggedTensor

from lofar_spark.config.tables import Table
from lofar_spark.errors import LofarError
from lofar_training import embeddings as module
from lofar_training.adam_embeddings import AdamEmbeddings
from lofar_training.embeddings import Embeddings
from tests.training.planted import prepared, task_of

TABLES = (
    Table(name="a.b", rows=100, dim=6, pooling="mean", features=("a", "c")),
    Table(name="other", rows=100, dim=8, pooling="sum", features=("b",)),
    Table(name="last", rows=100, dim=4, pooling="mean", features=("d",)),
)
KEYS = [f"feature_{index}" for index in range(4)]
both_kinds = pytest.mark.parametrize("kind", [Embeddings, AdamEmbeddings])


@pytest.fixture(scope="module")
def task(tmp_path_factory, workers):
    columns, labels = dict.fromkeys("abcd", np.arange(70) % 7), {"click": np.arange(70) % 3 == 0}
    shards = prepared(tmp_path_factory.mktemp("tables"), columns, labels, tables=TABLES)
    return task_of(shards, workers)


def one_row(task, lists, keys=KEYS):
    values = torch.tensor([value for own in lists for value in own], dtype=torch.int32)
    lengths = torch.tensor([len(own) for own in lists], dtype=torch.int32)
    return KeyedJaggedTensor(keys, values, lengths=lengths).to(task.workers.device)


@both_kinds
def test_tables_are_shared_pooled_and_sized_as_the_user_lists_them(task, kind):
    embeddings = kind(task)
    assert task.features == ("a", "c", "b", "d")
    weights = embeddings.local_weights()
    expected = torch.zeros(1, 4, 8, device=task.workers.device)
    expected[0, 0, :6] = weights[0][[1, 2], :6].mean(0)
    expected[0, 1, :6] = weights[0][3, :6]
    expected[0, 2, :8] = weights[1][[4, 4, 5]].sum(0)
    expected[0, 3, :4] = weights[2][[6, 7], :4].mean(0)
    torch.testing.assert_close(
        embeddings(one_row(task, [[1, 2], [3], [4, 4, 5], [6, 7]])), expected
    )


def test_a_table_starts_the_same_whatever_lies_beside_it(task):
    alone = Embeddings(task_of(task.shards, task.workers, ["d"]))
    assert torch.equal(alone.local_weights()[0], Embeddings(task).local_weights()[2])


@both_kinds
def test_a_batch_with_its_keys_in_another_order_is_refused(task, kind):
    embeddings = kind(task)
    embeddings(one_row(task, [[1]] * 4))
    with pytest.raises(ValueError, match="order"):
        embeddings(one_row(task, [[1]] * 4, KEYS[::-1]))


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's assertion would end the process")
@both_kinds
def test_an_id_past_the_end_of_its_table_is_refused(task, kind):
    embeddings, rows = kind(task), task.tables[0][0].rows
    embeddings(one_row(task, [[rows - 1], [1], [1], [1]]))
    with pytest.raises(RuntimeError):
        embeddings(one_row(task, [[rows], [1], [1], [1]]))


@pytest.mark.parametrize("gradient", [1.0, 100.0])
def test_tables_take_adagrad_steps_whose_size_ignores_that_of_the_gradient(task, gradient):
    embeddings = Embeddings(task)
    before = embeddings.local_weights()[1].clone()
    (embeddings(one_row(task, [[1]] * 4)).sum() * gradient).backward()
    moved = before - embeddings.local_weights()[1]
    assert moved[1].tolist() == pytest.approx([task.model.embedding_learning_rate] * 8, rel=1e-3)
    assert not moved[2:].any()


def test_adam_tables_step_the_rows_of_a_batch_and_no_others(task):
    embeddings = AdamEmbeddings(task)
    before = embeddings.local_weights()[1].clone()
    embeddings(one_row(task, [[1], [1], [2, 2, 3], [1]])).sum().backward()
    moved = (before - embeddings.local_weights()[1]) / task.model.embedding_learning_rate
    torch.testing.assert_close(moved[2:4], torch.ones_like(moved[2:4]))
    assert moved.count_nonzero() == 16


def test_tables_that_fall_back_to_plain_sgd_are_refused(task, monkeypatch):
    monkeypatch.setattr(module, "OPTIMIZER", torch.optim.SGD)
    with pytest.raises(RuntimeError, match="SGD"):
        Embeddings(task)


def test_the_tables_and_their_optimizer_must_fit_in_the_memory_that_is_free(
    tmp_path, workers, monkeypatch
):
    """A million rows of 4 floats take 16 MB, and Adagrad 4 MB. TorchRec holds back a little."""
    labels = {"click": np.arange(70) % 3 == 0}
    task = task_of(prepared(tmp_path, {"a": np.arange(70) % 7}, labels), workers)
    ((encoded, table),) = task.tables
    large = encoded.model_copy(update={"rows": 10**6}), table.model_copy(update={"dim": 4})
    monkeypatch.setattr(type(task), "tables", [large])
    task.__dict__.pop("tables", None)
    monkeypatch.setattr(type(workers), "available_bytes", lambda _: 19_500_000)
    with pytest.raises(LofarError, match=r"0\.0195 GB are free"):
        Embeddings(task)
    monkeypatch.setattr(type(workers), "available_bytes", lambda _: 30_000_000)
    assert Embeddings(task).local_weights()[0].shape == (10**6, 4)
