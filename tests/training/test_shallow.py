import sys

import numpy as np
import pytest

from lofar_training.methods import METHODS
from lofar_training.methods.tabular import tabular
from tests.training.planted import prepared, task_of

SHALLOW = [name for name, method in METHODS.items() if not method.needs_training]
ROWS = 10_000


def test_the_rate_of_an_id_that_is_unique_to_its_row_says_nothing(planted, workers):
    task = task_of(planted, workers, ["noise_row_id", "strong_list"])
    table = tabular(task, "rate")
    by_feature = dict(zip(task.features, table.inputs.T, strict=False))
    assert not by_feature["noise_row_id"].any()
    assert np.corrcoef(by_feature["strong_list"], table.outcomes.positive)[0, 1] > 0.25


def test_codes_keep_the_order_of_integer_ids_and_lists_fall_back_to_rates(tmp_path, workers):
    ids = np.arange(700) % 7
    columns = {"id": 100 * ids, "list": [[id, id] for id in ids]}
    shards = prepared(tmp_path, columns, {"click": ids % 2})
    alone, both = (tabular(task_of(shards, workers, f), "code") for f in (["id"], columns))
    assert (len(alone.inputs), len(both.inputs)) == (420, 70)
    assert np.array_equal((alone.inputs[:, 0] - 1) % 2, alone.outcomes.positive)
    assert np.array_equal(both.inputs[:, 1] > 0, both.outcomes.positive)


@pytest.mark.parametrize("name", SHALLOW)
def test_weights_decide_which_feature_matters(tmp_path, workers, name):
    random = np.random.default_rng(0)
    columns = {feature: random.integers(0, 2, ROWS) for feature in ("common", "heavy")}
    is_heavy = random.random(ROWS) < 0.3
    labels = {"click": np.where(is_heavy, columns["heavy"], columns["common"])}
    for winner, weights in [("common", None), ("heavy", np.where(is_heavy, 20.0, 1.0))]:
        shards = prepared(tmp_path / winner, columns, labels, weights=weights)
        scores = METHODS[name]().score(task_of(shards, workers)).by_feature
        assert max(scores, key=scores.get) == winner


def test_a_missing_library_is_named(small, lofar_train, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    assert lofar_train("rank", small.run, "--methods", "xgboost") == 1
    assert "pip install scikit-learn xgboost-cpu" in capsys.readouterr().err
