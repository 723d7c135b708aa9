"""A retrain takes a selection's plan as it stands."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchrec.distributed.planner import Topology

from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError, LofarError
from lofar_spark.runs.manifest import vocabulary_file
from lofar_spark.runs.plans import Resize
from lofar_spark.runs.sample import Split
from lofar_training.methods.shufflegate import ShuffleGatePerDimension
from lofar_training.trainer import Trainer
from tests.histories import holding
from tests.made_runs import select
from tests.searches import drawn, signs
from tests.training.planted import prepared, task_of, write_ranking

ROWS = 20_000
TABLES = (
    Table(name="user", rows=1_000_000, features=("user",)),
    Table(name="item", rows=400_000, features=("history", "item")),
)


def shop(folder, rows=ROWS):
    """A tenth of the users are in nine rows of ten."""
    random = np.random.default_rng(0)
    user = np.where(
        random.random(rows) < 0.9, *random.integers([[0], [20]], [[20], [200]], (2, rows))
    )
    history, holds = holding(item := random.integers(1, 500, rows), 4, 500, 0)
    columns = {"user": user + 1_000, "history": history, "item": item}
    return prepared(folder, columns, {"click": drawn(signs(user) + 3.0 * holds - 1)}, tables=TABLES)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("shop"))


def planned(shards, workers, features, hot=1.0, width=1.0, value=4.0, **model):
    resize = Resize(features=features, hot_share=hot, width_share=width, bytes_per_value=value)
    return Trainer(replace(task_of(shards, workers, features, **model), resizes=(resize,)))


def test_the_hottest_share_of_the_ids_keep_their_rows_and_the_rest_share_eight(shards, workers):
    trainer = planned(shards, workers, ("user",), hot=0.1)
    row_map = trainer.task.row_maps["user"]
    assert sorted(row_map.hot_ids[:-1][row_map.new_rows[:-1] >= 8]) == list(range(1_000, 1_020))
    assert row_map.new_rows[-1] == 28, "unseen IDs keep a row apart"
    assert len(trainer.model.embeddings.local_weights()[0]) == 29
    assert trainer.fit() < planned(shards, workers, ("user",), hot=0.01).fit() - 0.05


def test_a_table_with_hardly_a_row_keeps_no_match(shards, workers):
    whole, cut = (
        planned(shards, workers, ("history", "item"), hot, max_epochs=1) for hot in (1, 0.01)
    )
    assert whole.fit() < 0.92
    assert cut.fit() > 0.98


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_a_narrow_table_of_half_precision_is_just_that(shards, workers, optimizer):
    trainer = planned(
        shards, workers, ("user",), 1, 0.25, 2, max_epochs=1, embedding_optimizer=optimizer
    )
    assert trainer.fit() < 0.93
    weights = trainer.model.embeddings.local_weights()[0]
    assert torch.equal(weights, weights.half().to(weights.dtype))
    vectors = trainer.model.embed(next(trainer.validation.one_pass(64)))
    assert vectors.any(dim=0).view(-1).tolist() == [True] * 4 + [False] * 12


def test_selections_are_told_apart_and_have_their_own_bytes(tmp_path, lofar_train, capsys):
    shards, expected = shop(tmp_path / "run", 3_000), {}
    write_ranking(shards, "shuffle", ["user", "item", "history"], first=3)
    for limit in ("15%", "50%"):
        selection = select(shards.run, max_bytes=limit, shrink=True)
        selection.write(shards.run.root / f"{limit}.json")
        expected[f"--max-bytes {limit} --shrink"] = selection.bytes_kept
        assert (
            lofar_train("retrain", shards.run, "--selection", tmp_path / f"run/{limit}.json") == 0
        )

    rows = [row for row in shards.run.read_retrains().to_pylist() if row["selection"]]
    assert {r["selection"].partition(" #")[0]: r["embedding_bytes"] for r in rows} == expected
    assert rows[0]["ne"] != rows[1]["ne"]
    assert all(0.8 < row["calibration"] < 1.2 for row in rows)
    assert "--max-bytes 15% --shrink #" in capsys.readouterr().out


def test_a_lost_vocabulary_asks_for_prepare(tmp_path, workers):
    shards = shop(tmp_path, 1_000)
    for table in shards.manifest.tables:
        vocabulary_file(shards.run, table.key).delete()
    with pytest.raises(InputError, match="lofar prepare"):
        planned(shards, workers, ("user",), hot=0.5)


def test_gates_on_dimensions_leave_a_signal_few_and_noise_none(planted, workers):
    task = task_of(planted, workers, ["strong_id", "noise_few"])
    widths = ShuffleGatePerDimension(steps=600, penalty=0.1).score(task).notes["widths"]
    assert 1 <= widths["strong_id"][0] <= 8
    assert widths["noise_few"] == (0, 16)


def test_the_command_stores_widths_as_a_ranking_of_their_own(small, lofar_train):
    assert lofar_train("rank", small.run, "--per", "dimension") == 2
    flags, quick = (
        ["--methods", "shufflegate", "--per", "dimension"],
        {"shufflegate": {"steps": 20}},
    )
    assert lofar_train("rank", small.run, *flags, train_rank={"settings": quick}) == 0
    notes = small.run.read_ranking("shufflegate_dim").provenance.notes
    assert set(notes["cvr"]["widths"]) == set(small.features)


def test_tables_that_do_not_fit_say_what_to_do(shards, workers, monkeypatch):
    tiny = Topology(world_size=1, compute_device="cpu", ddr_cap=1_000)
    monkeypatch.setattr("lofar_training.embeddings.Topology", lambda **_: tiny)
    with pytest.raises(LofarError, match=r"(?s)'item' alone takes.*Lower model.dim"):
        Trainer(task_of(shards, workers))


def test_a_finished_model_is_freed_before_the_next_is_built(shards, workers):
    trainer = Trainer(task_of(shards, workers, max_epochs=0.1))
    trainer.fit()
    trainer.predict(Split.TEST)
    tables = weakref.ref(trainer.model.embeddings.tables.module)
    del trainer
    Trainer(task_of(shards, workers))
    assert tables() is None
