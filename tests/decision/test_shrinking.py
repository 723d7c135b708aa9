import json

import numpy as np
import pytest

from lofar_spark.config.decision import bytes_in
from lofar_spark.config.tables import load_tables
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.shrinking.options import kept_by_rows
from lofar_spark.errors import InputError
from lofar_spark.report.proposal.verdict import check
from lofar_spark.report.selection.export import export_selection
from lofar_spark.runs.rankings import PER_DIMENSION
from tests.made_runs import add_ranking, add_references, add_retrain_of, made_run, select
from tests.shop_logs import TABLES, shop_run

SEEDS = {"seeds": (0, 1)}


@pytest.fixture
def run(tmp_path):
    return shop_run(tmp_path)


def plans(selection):
    return {table.name: table for table in selection.plan}


def with_user(**changes):
    return (TABLES[0].model_copy(update=changes), *TABLES[1:])


def test_a_part_of_a_table_that_is_too_large_beats_dropping_it(run):
    dropped, shrunk = (select(run, max_bytes="25%", shrink=shrink) for shrink in (False, True))
    assert (dropped.causes["user"], dropped.resized) == ("too large", {})
    assert plans(shrunk)["user"].action == "shrink"
    assert shrunk.labels["click"].score_kept > 0.97 > 0.7 > dropped.labels["click"].score_kept


def test_rows_that_hold_gain_go_only_under_a_tight_limit(run):
    roomy, tight = (plans(select(run, max_bytes=s, shrink=True))["user"] for s in ("25%", "2%"))
    assert roomy.hot_share == 1 > 0.25 > tight.hot_share
    assert (tight.after.dim, tight.after.bytes_per_value) == (16, 2)
    assert "most frequent" in tight.why
    assert "rule of thumb" in tight.why


@pytest.mark.parametrize("fixed", ["rows", "dim", "bytes_per_value"])
def test_a_tables_file_can_pin_what_may_not_change(run, fixed):
    selection = select(run, max_bytes="8%", shrink=True, tables=with_user(fixed=(fixed,)))
    user = plans(selection)["user"]
    assert user.action == "shrink"
    assert getattr(user.after, fixed) == getattr(user.before, fixed)


@pytest.mark.parametrize("keep", [(), "user"])
def test_a_table_that_could_not_be_judged_keeps_its_rows(tmp_path, keep):
    run = shop_run(tmp_path, facts={"user": {"flags": ["unseen_ids"]}})
    assert plans(select(run, max_bytes="8%", shrink=True, keep=keep))["user"].hot_share == 1
    with pytest.raises(InputError, match="could not judge 'user'"):
        select(run, max_bytes="5%", shrink=True)


def test_without_joint_no_rows_go_and_a_warning_says_why(tmp_path):
    run = made_run(tmp_path, {"user": 0.1}, tables=TABLES[:1])
    selection = select(run, max_bytes="13%", shrink=True)
    assert (selection.plan[0].hot_share, selection.bytes_kept) == (
        1,
        TABLES[0].bytes // 8 + 16 * 64 * 4,
    )
    assert any("--methods joint" in warning for warning in selection.warnings)


@pytest.mark.parametrize(
    ("separated", "opened", "dim"), [(True, 2, 8), (False, 2, 16), (True, 0, 16)]
)
def test_only_a_measured_width_goes_below_a_quarter(run, separated, opened, dim):
    features = run.read_record().columns.features
    notes = {"gates_separated": separated, "widths": dict.fromkeys(features, (opened, 16))}
    add_ranking(run, PER_DIMENSION, dict.fromkeys(features, 1.0), notes={"click": notes})
    assert plans(select(run, max_bytes="2%", shrink=True))["user"].after.dim == dim


def test_the_frontier_gives_what_each_of_its_limits_selects_and_names_its_jump(run):
    for shrink in (True, False):
        frontier = select(run, max_bytes="30%", shrink=shrink).frontier
        for point in frontier:
            selection = select(run, max_bytes=point.limit, shrink=shrink)
            assert point.bytes_kept == selection.bytes_kept
            assert point.bytes_kept <= bytes_in(point.limit, selection.bytes_total)
            assert point.score_kept["click"] == selection.labels["click"].score_kept
    assert frontier[-1].jump == "user"


def test_the_export_has_the_planned_sizes_and_serves_as_a_tables_file(run, tmp_path):
    selection = select(run, max_bytes="2%", shrink=True)
    export_selection(Evidence.read(run), selection)
    file = tmp_path / "export/torchrec_tables.json"
    sizes = {own.name: (own.rows, own.dim, own.bytes_per_value) for own in load_tables(str(file))}
    planned = {own.name: own.after for own in selection.plan if own.after}
    assert sizes == {name: (s.rows, s.dim, s.bytes_per_value) for name, s in planned.items()}
    assert json.loads(file.read_text())["hashed_rows"]["user"] == 8


def test_the_export_invents_no_table_beside_the_listed_ones(run, tmp_path):
    selection = select(run, budget=6, tables=TABLES[:2])
    export_selection(Evidence.read(run), selection)
    document = json.loads((tmp_path / "export/torchrec_tables.json").read_text())
    assert [table["name"] for table in document["tables"]] == ["user", "item"]
    assert {"left", "right"} <= set(document["features_without_a_table"])


def test_a_retrain_checks_only_its_own_plan(run):
    small, large = (select(run, max_bytes=limit, shrink=True) for limit in ("20%", "30%"))
    add_references(run, 0.9)
    add_retrain_of(run, large, 0.9)
    evidence = Evidence.read(run)
    assert small.keep == large.keep
    assert (list(check(large, evidence).retrained), check(small, evidence).retrained) == (
        ["click"],
        {},
    )


def test_retain_gain_takes_the_smallest_plan_that_kept_enough_on_validation_rows(tmp_path):
    run = made_run(tmp_path, {"user": 0.1}, tables=TABLES[:1])
    add_references(run, 0.9, **SEEDS)
    with pytest.raises(InputError, match="chooses among retrained plans"):
        select(run, retain_gain=0.99, shrink=True)
    tried = {"13%": (0.91, 0.9), "25%": (0.9005, 0.93), "50%": (0.9, 0.9)}
    selections = {limit: select(run, max_bytes=limit, shrink=True) for limit in tried}
    for limit, nes in tried.items():
        add_retrain_of(run, selections[limit], nes, **SEEDS)

    assert select(run, retain_gain=0.99, shrink=True).plan == selections["25%"].plan
    pinned = select(run, retain_gain=0.99, shrink=True, tables=with_user(fixed=("dim",))[:1])
    assert pinned.plan[0].after.dim == 64


def test_a_gain_that_no_hot_id_holds_is_lost_with_any_cut():
    assert kept_by_rows((0.0,) * 6, np.array([0.75, 1])).tolist() == [0, 1]


def test_room_to_spare_buys_neither_a_copy_nor_noise(run):
    assert set(select(run, max_bytes="100%", shrink=True).drop) == {"noise", "same", "item_copy"}
