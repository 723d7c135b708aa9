import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from lofar_spark.config.tables import DEFAULT_DIM, Table
from lofar_spark.runs.sample import Split
from lofar_training.config import Budget
from lofar_training.trainer import Trainer
from tests.training.planted import STRONG, planted_logs, prepared, task_of, write_ranking


@pytest.fixture
def fits(monkeypatch):
    """The label, features and seed of every model that is trained."""
    calls, fit = [], Trainer.fit

    def counted(trainer):
        calls.append((trainer.task.label, trainer.task.chosen, trainer.task.seed))
        return fit(trainer)

    monkeypatch.setattr(Trainer, "fit", counted)
    return calls


def selection_of(*keep):
    """A selection whose tables are those of the kept features, whether or not the run has them."""
    tables = [{"name": name, "rows": 9, "features": [name]} for name in keep]
    head = {"format_version": 3, "method": "lofar", "goal": {"budget": 3}, "ranking_id": ""}
    lists = {"keep": keep, "drop": ["x"], "undecided": [], "tables": tables}
    return json.dumps(
        head | lists | {"bytes_kept": 1, "bytes_total": 1, "labels": {}, "reasons": {}}
    )


def retrains(shards):
    return pd.read_parquet(f"{shards.run}/retrains.parquet")


@pytest.mark.parametrize(
    ("text", "features", "count"),
    [("200", 475, 200), ("21%", 475, 100), ("7%", 100, 7), ("0.1%", 8, 1), ("12.5%", 8, 1)],
)
def test_a_budget_is_a_count_or_a_share_rounded_up(text, features, count):
    assert Budget.parse(text).count(features) == count


@pytest.mark.slow
def test_a_sweep_has_a_row_for_each_label_ranking_budget_and_seed(small, lofar_train):
    assert lofar_train("retrain", small.run, "--budgets", "2,50%", "--repeats", 2) == 0
    frame = retrains(small)
    sets = [("dense_only", 0), ("all_features", 8)]
    sets += [(method, budget) for method in ("lofar", "random") for budget in (2, 4)]
    expected = [(label, *s, seed) for label in ("click", "cvr") for s in sets for seed in (0, 1)]
    slots = frame[["label", "method", "budget", "seed"]].itertuples(index=False, name=None)
    assert sorted(slots) == sorted(expected)
    assert not frame.drop(columns="selection").isna().any(axis=None)
    assert (
        len({tuple(f) for f in frame.query("method == 'random' and budget == 4")["features"]}) == 2
    )


def test_a_ranking_of_what_to_add_is_never_pruned_from(small, lofar_train, capsys):
    write_ranking(small, "incremental", small.features)
    assert lofar_train("retrain", small.run, "--budgets", 8) == 0
    assert set(retrains(small)["method"]) == {"dense_only", "all_features", "lofar", "random"}
    assert lofar_train("retrain", small.run, "--budgets", 2, "--methods", "incremental") == 2
    assert lofar_train("rank", small.run, "--candidates", "incremental:2") == 2
    assert capsys.readouterr().err.count("only what is worth adding") == 2


def test_the_figures_are_those_of_the_test_rows(small, lofar_train, workers):
    lofar_train("retrain", small.run, "--budgets", 2, "--methods", "lofar")
    row = retrains(small).query("label == 'cvr' and method == 'lofar'").iloc[0]

    def predicted(features):
        trainer = Trainer(task_of(small, workers, features, label="cvr", max_epochs=1))
        return trainer.fit(), trainer.predict(Split.TEST)

    (validation_ne, own), (_, dense), (_, full) = map(predicted, [STRONG, [], small.features])
    y = small.sample.labels["cvr"][Split.TEST.rows(small.sample, "cvr")]
    entropy = log_loss(y, np.full(len(y), y.mean()))
    excess = np.where(y, np.log(full / own), np.log((1 - full) / (1 - own))) / entropy
    expected = {
        "log_loss": log_loss(y, own),
        "ne": log_loss(y, own) / entropy,
        "delta_ne": log_loss(y, own) / log_loss(y, dense) - 1,
        "auc": roc_auc_score(y, own),
        "ne_vs_all": excess.mean(),
        "ne_vs_all_se": excess.std(ddof=1) / len(y) ** 0.5,
        "validation_ne": validation_ne,
        "embedding_bytes": 2 * 21 * DEFAULT_DIM * 4,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert list(row["features"]) == sorted(STRONG)


def test_a_set_that_two_methods_pick_is_trained_once(small, lofar_train, fits):
    write_ranking(small, "joint", sorted(small.features, reverse=True))
    lofar_train("retrain", small.run, "--budgets", 2, "--methods", "lofar,joint")
    assert len(fits) == len(set(fits)) == 6
    assert len(retrains(small)) == 8


def test_an_interrupted_sweep_keeps_its_rows_and_resumes(small, lofar_train, fits, monkeypatch):
    arguments, fit = ("retrain", small.run, "--budgets", 2, "--methods", "lofar"), Trainer.fit

    def interrupted(trainer):
        if len(fits) == 4:
            raise KeyboardInterrupt
        return fit(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", interrupted)
        assert lofar_train(*arguments) != 0
    assert len(retrains(small)) == 4
    assert lofar_train(*arguments) == 0
    assert len(retrains(small)) == len(fits) == 6


def test_later_sweeps_add_rows_but_another_model_starts_afresh(small, lofar_train):
    for budget in (1, 2):
        lofar_train("retrain", small.run, "--budgets", budget, "--methods", "lofar")
    assert set(retrains(small)["budget"]) == {0, 1, 2, 8}
    model = {"dim": 4, "max_epochs": 1}
    lofar_train("retrain", small.run, "--budgets", 2, "--methods", "lofar", model=model)
    assert set(retrains(small)["budget"]) == {0, 2, 8}


def test_a_budget_above_the_feature_count_is_all_features_with_a_note(
    small, lofar_train, fits, capsys
):
    assert lofar_train("retrain", small.run, "--budgets", 100) == 0
    assert "budget 100 is above the run's 8 features" in capsys.readouterr().err
    rows = retrains(small).query("method != 'dense_only'")
    assert set(zip(rows["budget"], rows["ne_vs_all"], strict=True)) == {(8, 0)}
    assert len(fits) == 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("keep.json", json.dumps(["strong_list", "pair_left"])),
        ("selection.json", selection_of("strong_list", "pair_left")),
        ("selection.json", selection_of("strong_list", "pair_left", "new")),
        ("keep.txt", "\ufeffstrong_list\r\n\r\nPair_Left \r\nstrong_list\r\n"),
    ],
)
def test_a_selection_is_retrained_beside_the_references(small, lofar_train, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert lofar_train("retrain", small.run, "--selection", tmp_path / name) == 0
    features = retrains(small).query("label == 'click'").set_index("method")["features"]
    assert set(features.index) == {"dense_only", "all_features", "selection"}
    assert list(features["selection"]) == ["pair_left", "strong_list"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("keep.txt", "strong_lsit", "Did you mean 'strong_list'"),
        ("keep.txt", "\n", "names no features"),
        ("selection.json", '{"keep": "strong_id"}', "names no features"),
        ("selection.json", '{"keep": [', "names no features"),
    ],
)
def test_a_bad_selection_is_refused(small, lofar_train, tmp_path, capsys, name, text, message):
    (tmp_path / name).write_text(text)
    assert lofar_train("retrain", small.run, "--selection", tmp_path / name) == 2
    assert message in capsys.readouterr().err
    assert len(small.run.read_retrains()) == 0


def test_a_shared_table_is_paid_for_once_at_the_users_size(tmp_path, lofar_train):
    columns, click = planted_logs(1_000)
    tables = (
        Table(name="shared", rows=1000, dim=8, bytes_per_value=2, features=tuple(STRONG)),
        Table(name="own", rows=50, dim=4, features=("noise_few",)),
    )
    order = ["strong_id", "strong_list", "noise_few"]
    shards = prepared(tmp_path / "r", {f: columns[f] for f in order}, {"y": click}, tables=tables)
    write_ranking(shards, "lofar", order)
    lofar_train("retrain", shards.run, "--budgets", "1,2", "--methods", "lofar")
    sizes = retrains(shards).set_index("budget")["embedding_bytes"].to_dict()
    assert sizes == {0: 0, 1: 16_000, 2: 16_000, 3: 16_800}


def test_a_label_with_one_class_in_the_test_rows_is_refused_at_once(
    tmp_path, lofar_train, fits, capsys
):
    columns, click = planted_logs(1_000)
    shards = prepared(
        tmp_path / "r", columns, {"y": click & (np.arange(1_000) % 10 < 8)}, dense=["price"]
    )
    assert lofar_train("retrain", shards.run, "--budgets", 1) == 2
    assert "0 positives in 200 test rows" in capsys.readouterr().err
    assert not fits
