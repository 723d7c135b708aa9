"""Costs and `--max-loss`, on searches whose figures are given."""

from dataclasses import replace

import pytest

from lofar_spark.config.decision import Prices
from lofar_spark.config.tables import Table
from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import InputError
from lofar_spark.estimator.joint.results import (
    ROW_SHARES,
    Entry,
    JointResult,
    ScreenSize,
    Signal,
    Validated,
)
from lofar_spark.report.first_screen import bring_up_to_date
from lofar_spark.report.selection.export import export_selection
from tests.made_runs import add_references, add_retrain_of, searched_run, select, table

GAINS = {"strong": 0.19935, "dear": 0.0003, "cheap": 0.0003, "faint": 0.00005, "noise": 0.0}
SIZES = {"strong": 100, "dear": 5_000, "cheap": 10, "faint": 1_000, "noise": 1_000}


def result(gains=GAINS, error=1e-5, validated=None):
    """NE with all features is 0.8, so 0.05% of it is 0.0004."""
    validated = gains | (validated or {})
    entries = tuple(
        Entry(name, gain, 1e-5, gain, None, (), validated=Validated(validated[name], error))
        for name, gain in gains.items()
    )
    signals = tuple(Signal((name,), gain, {}) for name, gain in gains.items() if gain)
    return JointResult(entries, signals, 1e-6, ScreenSize(0, 0), 0)


def run_of(path, **results):
    return searched_run(path, results, [table(*size) for size in SIZES.items()])


def test_the_loss_that_is_allowed_goes_to_the_most_bytes(lofar, tmp_path):
    run = run_of(tmp_path, click=result())
    selection = select(run, max_loss="0.05%")
    assert selection.keep == ("strong", "cheap")
    rise, margin = selection.labels["click"].ne_rise, 1.645 * 3**0.5 * 1e-5
    assert rise.value == pytest.approx(0.00035 / 0.8)
    assert rise.interval == pytest.approx(((0.00035 - margin) / 0.8, (0.00035 + margin) / 0.8))
    said = lofar("select", run, "--max-loss", "0.05%").out
    assert "NE for 'click' rises by 0.044% (90% interval: 0.040% to 0.047%)." in said


def test_it_is_the_top_of_the_interval_that_must_be_under_the_limit(tmp_path):
    selection = select(run_of(tmp_path, click=result(error=5e-5)), max_loss="0.05%")
    assert {"dear", "faint"}.intersection(selection.keep)
    assert selection.labels["click"].ne_rise.interval[1] <= 0.0005


def test_the_limit_holds_for_every_label(tmp_path):
    run = run_of(tmp_path, click=result(), buy=result(GAINS | {"noise": 0.01}))
    assert "noise" in select(run, max_loss="0.05%").keep


def test_validation_rows_state_the_cost_and_can_only_shorten_the_list_of_drops(tmp_path):
    dearer = run_of(tmp_path / "a", click=result(validated={"dear": 0.002}))
    cheaper = run_of(tmp_path / "b", click=result(validated={"dear": 0, "cheap": 0, "strong": 0}))
    assert select(dearer, max_loss="0.05%").keep == ("strong", "dear", "cheap")
    assert select(cheaper, max_loss="0.05%").keep == ("strong", "cheap")
    for goal in ({"budget": 3}, {"max_bytes": "3000"}, {"max_bytes": "3000", "shrink": True}):
        one, other = (select(run, **goal) for run in (dearer, cheaper))
        assert (one.keep, one.resized) == (other.keep, other.resized)
    rise = select(dearer, max_bytes="3000").labels["click"].ne_rise
    assert rise.value == pytest.approx(0.002 / 0.8)


def test_rows_that_cannot_show_so_small_a_loss_say_how_many_would(tmp_path):
    selection = select(run_of(tmp_path, click=result(error=0.001)), max_loss="0.05%")
    assert (selection.drop, selection.inconclusive) == ((), True)
    assert "about 136 times as many: a log of 34,000,000 rows" in selection.doubts[0]


def test_a_drop_that_is_named_counts_against_the_limit(tmp_path):
    run = run_of(tmp_path, click=result())
    assert "dear" in select(run, max_loss="0.05%", drop="cheap").keep
    with pytest.raises(InputError, match="--drop names may cost more"):
        select(run, max_loss="0.05%", drop="strong")


def test_a_plan_that_shrinks_has_no_interval(tmp_path):
    tables = [table(name, 1000).model_copy(update={"dim": 16}) for name in SIZES]
    run = searched_run(tmp_path, {"click": result()}, tables)
    selection = select(run, max_bytes="10%", shrink=True)
    assert selection.resized
    assert selection.labels["click"].ne_rise.interval is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["0.05"], "with its sign, as 0.05%"),
        (["0%"], "with its sign, as 0.05%"),
        (["0.05%", "--shrink"], "our estimate for shrinking has no interval"),
        (["0.05%", "--method", "lofar"], "needs a joint ranking"),
    ],
)
def test_a_limit_that_cannot_be_held_to_is_refused(lofar, tmp_path, flags, cause):
    ended = lofar("select", run_of(tmp_path, click=result()), "--max-loss", *flags)
    assert (ended.status, cause in ended.err) == (2, True)


@pytest.mark.parametrize(("ne", "fails"), [(0.8005, False), (0.802, True)])
def test_a_retrain_that_is_clearly_over_the_limit_fails_the_plan(tmp_path, ne, fails):
    run = run_of(tmp_path, click=result())
    export_selection(Evidence.read(run), selection := select(run, max_loss="0.05%"))
    add_references(run, 0.8, error=0.0002)
    add_retrain_of(run, selection, ne, error=0.0002)
    alarms = bring_up_to_date(run, Prices()).alarms
    assert any("interval is over --max-loss 0.05%" in alarm for alarm in alarms) == fails


def test_a_table_that_only_seemed_useless_is_not_said_to_shrink_for_free(tmp_path):
    """It gained nothing on the rows that chose the plan, and 0.002 on the validation rows."""
    found = result({"strong": 0.2, "unlucky": 1.5e-5}, validated={"unlucky": 0.002})
    tables = [table("strong", 100), Table(name="unlucky", rows=10**6, features="unlucky")]
    entries = tuple(replace(entry, row_curve=ROW_SHARES) for entry in found.entries)
    run = searched_run(tmp_path, {"click": replace(found, entries=entries)}, tables)
    selection = select(run, max_bytes="4%", shrink=True, keep="unlucky")
    (shrunk,) = (own for own in selection.plan if own.action == "shrink" and own.hot_share < 1)
    for rise in (selection.labels["click"].ne_rise, selection.table_costs["unlucky"]["click"]):
        assert rise.top >= (1 - shrunk.hot_share) * 0.002 / 0.8
