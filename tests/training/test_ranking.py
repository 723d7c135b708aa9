import shutil

import pandas as pd
import pytest

from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import COMMON_COLUMNS
from lofar_training.methods import METHODS, ShuffleGate
from lofar_training.methods.base import Importances, Method
from lofar_training.trainer import Trainer
from tests.training.planted import PAIR, STRONG

QUICK = {"settings": {"bsn": {"steps": 10}, "shufflegate": {"steps": 10}}}


@pytest.fixture
def searches(monkeypatch):
    """Registers a method that favours names with a given start. Lists the labels that it ranks."""
    labels = []

    class Favourite(Method):
        start: str = "strong"

        def score(self, task):
            labels.append(task.label)
            return Importances(
                by_feature={f: float(f.startswith(self.start)) for f in task.features}
            )

    monkeypatch.setitem(METHODS, "favourite", Favourite)
    return labels


def test_each_method_writes_the_common_ranking_file_with_its_cost(small, lofar_train, workers):
    assert lofar_train("rank", small.run, train_rank=QUICK) == 0
    for method in ("shuffle", "bsn", "shufflegate"):
        frame = pd.read_parquet(f"{small.run}/rankings/{method}.parquet")
        assert list(frame.columns) == COMMON_COLUMNS.names
        for label in ("click", "cvr"):
            rows = frame[frame["label"] == label]
            assert sorted(rows["feature"]) == list(small.features)
            assert rows["rank"].tolist() == list(range(1, 9))
            assert rows["score"].is_monotonic_decreasing
        made = small.run.read_ranking(method).provenance
        assert made.needs_training
        assert min(made.timing.wall_seconds, made.timing.cpu_seconds) > 0
        assert (made.timing.gpu_seconds > 0) == (workers.device.type == "cuda")
    assert {"gates_separated", "predicted_ne"} <= made.notes["cvr"].keys()


def test_a_staged_ranking_covers_the_survivors_of_another(small, lofar_train):
    arguments = "rank", small.run, "--methods", "bsn", "--candidates", "lofar:50%"
    assert lofar_train(*arguments, train_rank=QUICK) == 0
    assert set(small.run.read_ranking("bsn@lofar-4").top("click", 99)) == STRONG | PAIR
    assert "bsn" not in small.run.methods()


def test_a_search_is_reused_until_what_made_it_changes(small, lofar_train, searches):
    arguments = "rank", small.run, "--methods", "favourite"
    lofar_train(*arguments)
    first = small.run.read_ranking("favourite").provenance.timing
    lofar_train(*arguments)
    assert searches == ["click", "cvr"]
    assert small.run.read_ranking("favourite").provenance.timing == first

    lofar_train(*arguments, "--seed", 1)
    lofar_train(*arguments, model={"dim": 4})
    lofar_train(*arguments, train_rank={"settings": {"favourite": {"start": "pair"}}})
    assert len(searches) == 8


def test_tuning_keeps_the_setting_that_retrains_best_and_pays_for_all(small, lofar_train, searches):
    trials = [{"start": "noise"}, {"start": "strong"}, {"start": "pair_left"}]
    train_rank = {"methods": "favourite", "settings": {"favourite": trials}}
    assert lofar_train("rank", small.run, train_rank=train_rank) == 0
    ranking = small.run.read_ranking("favourite")
    notes = ranking.provenance.notes
    assert set(ranking.top("click", 2)) == STRONG
    assert notes["click"]["settings"] == {"start": "strong"}
    assert [trial["settings"] for trial in notes["click"]["trials"]] == trials
    assert ranking.provenance.timing.cpu_seconds > sum(
        n["search_cpu_seconds"] for n in notes.values()
    )


def test_a_sweep_takes_the_fewest_features_within_the_tolerance_and_retrains_nothing(
    small, lofar_train, monkeypatch
):
    outcomes = {0.001: (7, 0.803), 0.004: (5, 0.800), 0.016: (3, 0.804), 0.064: (2, 0.83)}
    searched = []

    def score(self, task):
        searched.append(self.penalty)
        kept, ne = outcomes.get(self.penalty, (0, 1.0))
        notes = {"kept": kept, "predicted_ne": ne}
        return Importances(by_feature=dict.fromkeys(task.features, 0), notes=notes)

    monkeypatch.setattr(ShuffleGate, "score", score)
    monkeypatch.delattr(Trainer, "fit")
    train_rank = {"methods": "shufflegate", "settings": {"shufflegate": {"penalty": 0.016}}}
    for tolerance, kept in [(0, 5), (0.005, 3), (0.05, 2)]:
        assert lofar_train("rank", small.run, "--tolerance", tolerance, train_rank=train_rank) == 0
        assert small.run.read_ranking("shufflegate").provenance.notes["click"]["kept"] == kept
    assert searched == [*outcomes, 0.256] * 2


@pytest.mark.slow
def test_a_sweep_of_given_penalties_finds_the_planted_features(
    planted, tmp_path, lofar_train, capsys
):
    run = RunFolder.at(shutil.copytree(str(planted.run), tmp_path / "run"))
    trials = [{"steps": 300, "penalty": penalty} for penalty in (0.01, 10)]
    train_rank = {"methods": "shufflegate", "tolerance": 0.01, "settings": {"shufflegate": trials}}
    assert lofar_train("rank", run, train_rank=train_rank) == 0
    tried = run.read_ranking("shufflegate").provenance.notes["click"]["trials"]
    assert [set(trial["keep"]) for trial in tried] == [STRONG | PAIR, set()]
    assert "It keeps 4" in capsys.readouterr().out


def test_a_new_ranking_takes_the_old_ones_retrains_out(small, lofar_train, searches):
    lofar_train("rank", small.run, "--methods", "favourite")
    lofar_train("retrain", small.run, "--budgets", 2, "--methods", "favourite,lofar")
    changed = {"methods": "favourite", "settings": {"favourite": {"start": "pair"}}}
    lofar_train("rank", small.run, train_rank=changed)
    methods = set(small.run.read_retrains()["method"].to_pylist())
    assert methods == {"dense_only", "all_features", "lofar"}


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        (["--methods", "bsn,shufle"], {}, "Did you mean 'shuffle'"),
        ([], {"shufflegate": {"penalti": 1}}, "Did you mean 'penalty'"),
        ([], {"bsn": [{"start": 2}]}, "train_rank.settings.bsn.start"),
        (["--tolerance", "-1"], {}, "train_rank.tolerance"),
        (["--tolerance", "0.01", "--methods", "bsn"], {}, "Add 'shufflegate' to --methods"),
        (["--candidates", "lofar"], {}, "like lofar:200"),
        (["--candidates", "lofar:0"], {}, "neither a count"),
        (["--candidates", "lofer:3"], {}, "Did you mean 'lofar'"),
    ],
)
def test_a_bad_request_is_refused_before_any_ranking(
    small, lofar_train, capsys, flags, settings, message
):
    assert lofar_train("rank", small.run, *flags, train_rank={"settings": settings}) == 2
    assert message in capsys.readouterr().err
    assert small.run.methods() == ["lofar"]
