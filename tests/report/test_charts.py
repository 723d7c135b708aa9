import pytest

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.report.method_charts import gate_charts
from lofar_spark.report.quality_charts import gain_by_budget, gain_by_storage
from tests.made_runs import add_ranking, add_references, add_retrains, made_run, table

SCORES = {"a": 0.3, "b": 0.2, "c": 0.1}
SIZES = TableSizes((table("a", 100), table("b", 300), table("c", 600)))


def test_sets_drawn_under_different_seeds_make_one_point_with_their_spread(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_references(run, 0.9, seeds=(0, 1))
    add_retrains(run, "random", {("a",): 0.94}, seeds=(0,))
    add_retrains(run, "random", {("b",): 0.98}, seeds=(1,))
    evidence = Evidence.read(run)

    [by_budget], [by_storage] = gain_by_budget(evidence, SIZES), gain_by_storage(evidence, SIZES)
    curve, all_features = by_budget.traces

    assert (curve["x"], by_storage.traces[0]["x"]) == ([1], [200])
    assert curve["y"] == pytest.approx([4])
    # Student's t for two draws, of 2% and 6%.
    assert curve["error_y"]["array"] == pytest.approx([6.314 * 2], rel=1e-3)
    assert all_features["y"] == pytest.approx([10, 10])


def test_a_staged_search_shows_only_its_own_gates_and_that_they_did_not_separate(tmp_path):
    run = made_run(tmp_path, SCORES)
    notes = {"click": {"gates_separated": False}}
    add_ranking(run, "shufflegate@lofar-2", {"a": 0.6, "b": 0.4}, notes=notes)

    [histogram] = gate_charts(Evidence.read(run))

    assert sum(histogram.traces[0]["y"]) == 2
    assert histogram.note.startswith("1 of 2 gates are open. They have not separated")
