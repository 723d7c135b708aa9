import numpy as np
import pytest

from lofar_spark.errors import InputError, LofarError
from lofar_spark.runs.sample import Split
from lofar_training.networks import source_id
from lofar_training.trainer import Trainer
from tests.training.planted import PAIR, STRONG, planted_logs, prepared, task_of

OWN = "tests.training.own_networks"


@pytest.mark.parametrize("network", ["cross", "dot", "wide_deep"])
def test_the_model_learns_dense_inputs_single_features_and_pairs(planted, workers, network):
    dense_only, singles, with_pair = (
        Trainer(task_of(planted, workers, features, network=network, max_epochs=2)).fit()
        for features in ([], STRONG, STRONG | PAIR)
    )
    assert dense_only < 0.99
    assert singles < dense_only - 0.1
    assert with_pair < singles - 0.05


def test_a_seed_repeats_its_predictions_and_another_does_not(small, workers):
    def predictions(seed):
        trainer = Trainer(task_of(small, workers, seed=seed, max_epochs=1))
        trainer.fit()
        return trainer.predict(Split.TEST)

    first = predictions(1)
    np.testing.assert_allclose(predictions(1), first, rtol=1e-5)
    assert np.abs(predictions(2) - first).max() > 0.01


def test_training_stops_when_it_overfits_and_goes_back_to_its_best(small, workers, monkeypatch):
    trainer, checks = Trainer(task_of(small, workers, max_epochs=100)), []
    check = trainer.validation_ne
    monkeypatch.setattr(trainer, "validation_ne", lambda: checks.append(check()) or checks[-1])
    best = trainer.fit()
    assert len(checks) < 10
    assert best == min(checks) < checks[-1] - 0.01
    assert check() == pytest.approx(best, abs=1e-6)


def test_with_no_inputs_at_all_the_model_predicts_the_base_rate(tmp_path, workers):
    columns, click = planted_logs(500)
    shards = prepared(tmp_path, {"id": columns["strong_id"]}, {"click": click})
    trainer = Trainer(task_of(shards, workers, []))
    trainer.fit()
    rate = click[Split.TRAIN.rows(shards.sample)].mean()
    np.testing.assert_allclose(trainer.predict(Split.TEST), rate, rtol=1e-6)


def test_weights_undo_downsampling_that_differs_by_segment(tmp_path, workers):
    random = np.random.default_rng(0)
    segment, click = random.integers(0, 2, 20_000), random.random(20_000) < 0.5
    weights = np.where(click | (segment == 0), 1.0, 9.0)
    shards = prepared(tmp_path, {"segment": segment}, {"click": click}, weights=weights)
    trainer = Trainer(task_of(shards, workers))
    trainer.fit()
    expected = np.where(segment[Split.TEST.rows(shards.sample)], 0.1, 0.5)
    np.testing.assert_allclose(trainer.predict(Split.TEST), expected, atol=0.04)


def test_a_loss_that_turns_nan_is_an_error(small, workers):
    trainer = Trainer(task_of(small, workers, network=f"{OWN}:NotANumberInTraining"))
    with pytest.raises(LofarError, match="turned NaN"):
        trainer.fit()


def test_a_users_network_is_trained_and_told_the_order_of_the_features(planted, workers):
    trainer = Trainer(task_of(planted, workers, STRONG, network=f"{OWN}:Linear", max_epochs=1))
    built_in = Trainer(task_of(planted, workers, STRONG, max_epochs=1)).fit()
    assert trainer.fit() == pytest.approx(built_in, abs=0.01)
    assert trainer.model.network.features == ("strong_id", "strong_list")


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("cros", "Did you mean 'cross'"),
        ("nowhere.models:Net", "PYTHONPATH"),
        (f"{OWN}:Absent", "cannot be imported"),
        ("torch.nn:ReLU", "must take the keywords"),
        (f"{OWN}:TwoLogits", "one logit a row"),
    ],
)
def test_a_network_that_cannot_be_used_is_refused_with_the_cause(small, workers, network, message):
    with pytest.raises(InputError, match=message):
        Trainer(task_of(small, workers, network=network)).fit()


def test_editing_a_users_network_changes_the_key_of_its_results(
    small, workers, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    keys = set()
    for edit in ("first", "second"):
        (tmp_path / "edited.py").write_text(f"def make(features, dim, dense_width): {edit!r}")
        source_id.cache_clear()
        keys.add(task_of(small, workers, network="edited:make").key)
    assert len(keys) == 2
