import pytest

from benchmarks.weak_logs import WeakLogs
from benchmarks.weak_study import Case, Verdict
from lofar_spark.runs.selection import Cause
from tests.made_runs import select


@pytest.mark.parametrize(
    ("split", "shape"),
    [
        ("random", {"lists": True}),
        pytest.param("time", {"sessions": True}, marks=pytest.mark.slow),
    ],
)
def test_weak_features_are_seen_from_a_sample_that_cannot_show_them(spark, tmp_path, split, shape):
    logs = WeakLogs(750_000, weak=12, noise=6, repeats=4, rate=0.3, **shape)
    evidence = Case(logs, one_in=100, split=split).ranked(tmp_path)
    found = Verdict.of(logs, evidence)
    assert (found.clear_weak, found.clear_noise) == (12, 0)
    assert min(found.with_room, found.at_the_budget) > 0.995
    assert found.weak_share == pytest.approx(1, abs=0.3)

    selection = select(evidence.run, max_bytes="100%")
    assert len({"weak_1", "copy_1"}.intersection(selection.keep)) == 1
    noise = next(name for name in selection.drop if name.startswith("noise"))
    assert selection.causes[noise] is Cause.NO_SIGNAL
    assert "adds next to nothing" in selection.reasons[noise]
