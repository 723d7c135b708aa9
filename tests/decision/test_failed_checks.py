import json

import pytest

from lofar_spark.config.decision import Prices
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import stands_out
from lofar_spark.report.first_screen import bring_up_to_date
from lofar_spark.report.selection.export import export_selection
from tests.made_runs import add_references, add_retrain_of, select
from tests.shop_logs import shop_run


def after_a_retrain(path, gain=1.0, kept=1.0, **columns):
    """The retrain's `gain` is a multiple of the ranking's, and the plan has `kept` that share."""
    run = shop_run(path)
    selection = select(run, max_bytes="100%")
    export_selection(Evidence.read(run), selection)
    gain *= Evidence.read(run).scores().scores["click"].sum()
    columns = {"error": 0.001, "calibration": 1.02} | columns
    add_references(run, 1 - gain, **columns)
    add_retrain_of(run, selection, 1 - gain * kept, **columns)
    proposal = bring_up_to_date(run, Prices())
    stored = json.loads((path / "selection.json").read_text())
    assert stored["inconclusive"] == select(run, max_bytes="100%").inconclusive
    return proposal, stored, (path / "report.html").read_text()


def test_a_sound_retrain_checks_the_plan_with_no_new_select(tmp_path):
    proposal, stored, page = after_a_retrain(tmp_path, gain=0.7)
    assert (proposal.check.is_complete, stored["inconclusive"]) == (True, False)
    assert "Checked by a retrain" in page


@pytest.mark.parametrize(
    ("retrain", "cause"),
    [
        ({"gain": -20}, "is not shown to beat the one with none"),
        ({"error": 1.0}, "is not shown to beat the one with none"),
        ({"calibration": 1.6}, "predicts 1.60 times as many positives"),
        ({"calibration": 0.6}, "predicts 0.60 times as many positives"),
        ({"gain": 0.1}, "where the ranking found"),
        ({"gain": 4}, "where the ranking found"),
        ({"kept": 0.4}, "the plan keeps 40.0% of the gain, where the ranking expected"),
    ],
)
def test_a_retrain_that_is_no_yardstick_makes_the_plan_inconclusive(tmp_path, retrain, cause):
    proposal, stored, page = after_a_retrain(tmp_path, **retrain)
    assert (proposal.check.is_complete, stored["inconclusive"]) == (False, True)
    assert cause in stored["failed_checks"][0] == proposal.alarms[0]
    assert proposal.headline.startswith("Inconclusive")
    assert cause in page
    assert "Checked by a retrain" not in page


def test_a_segment_is_not_hurt_by_a_change_that_rounds_to_nothing():
    assert not stands_out(3e-6, -1e-7, margin=1e-7)
    assert stands_out(3e-3, -1e-7, margin=1e-3)
