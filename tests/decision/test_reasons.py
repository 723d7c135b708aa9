"""A reason is true of the figures, and a figure is the same wherever it appears."""

import csv
import html
import json
import re
from itertools import pairwise

import numpy as np
import pytest

from lofar_spark.config.decision import bytes_in
from lofar_spark.config.tables import Table
from lofar_spark.decision.drop_costs import DropCosts
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import format_bytes, format_cost, format_share, weightiest
from lofar_spark.report.proposal.verdict import rise_in_words
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.plans import Size
from lofar_spark.runs.selection import Cause, Rise, Selection, selection_file
from tests.made_runs import add_references, add_retrain_of, made_run, select, written
from tests.shop_logs import TABLES, shop_run

KEPT = {Cause.UNDECIDED, Cause.GAIN, Cause.PARTNER, Cause.FREE, Cause.STAND_IN, Cause.SPARE_ROOM}
ALIKE = {"item", "item_copy", "category"}
COST = r"(?:[a-z]+ )*[\d.]+%(?: \([\d.]+% to [\d.]+%\)|, perhaps [\d.]+%)?"


def random_request(random, folder):
    """A run of one label or two, with random tables, and flags for `lofar select`."""
    tables = [t.model_copy(update={"rows": int(10 ** random.uniform(2, 8))}) for t in TABLES]
    features = [feature for table in tables for feature in table.features]
    one, other, third, *rest = random.permutation(features).tolist()
    facts = {third: {"flags": ["coverage_shift"]}} if random.random() < 0.2 else {}
    run = shop_run(folder / "run", ("click", "buy")[: random.integers(1, 3)], tables, facts=facts)
    size = f"{random.uniform(1, 100):.1f}%"
    goals = [
        ["--budget", random.integers(2, 12)],
        ["--max-bytes", size],
        ["--max-bytes", size, "--shrink"],
    ]
    flags = [*goals[random.integers(3)], "--method", random.choice(["joint", "joint", "lofar"])]
    previous = written(folder / "last.json", rest[:4])
    for option in (["--keep", one], ["--drop", other], ["--previous", previous]):
        flags += option * int(random.random() < 0.25)
    return run, flags


def smallest_limit_if_passed(run, flags):
    """The bytes of the pinned and undecided features' tables, if the flags allow fewer."""
    evidence = Evidence.read(run)
    pinned = [value for option, value in pairwise(flags) if option == "--keep"]
    tables, fixed = evidence.record.tables, {*pinned, *evidence.doubts}
    needed = sum(table.bytes for table in tables if fixed.intersection(table.features))
    total = sum(table.bytes for table in tables)
    return needed if flags[0] == "--max-bytes" and bytes_in(flags[1], total) < needed else None


def assert_true_of_the_plan(feature, selection, evidence, flags):
    cause, reason = selection.causes[feature], selection.reasons[feature]
    scores, kept = evidence.scores(selection.method), set(selection.keep)
    table = next(table for table in selection.tables if feature in table.features)
    plan = next(plan for plan in selection.plan if plan.name == table.name)
    costs = selection.feature_costs.get(feature, {}).values()
    is_clear = any((cost.interval or [cost.value])[0] > 0 for cost in costs)
    ranks_clear = (scores.scores.loc[feature] > 2 * scores.errors.loc[feature] + 1e-9).any()
    pairs = [i for x in scores.labels for i in interactions_of(scores.provenance, x)]
    partners = {f for i in pairs if feature in i.features for f in i.features} - {feature}
    named = set(re.findall(r"'(\w+)'", reason.split(". ", 1)[1])).intersection(selection.reasons)

    assert reason.startswith("Kept") == (feature in kept)
    assert cause in (Cause.PINNED, Cause.PREVIOUS) or (cause in KEPT) == (feature in kept)
    assert ("frees nothing" in reason) == (feature not in kept and plan.after is not None)
    assert (f"frees {format_bytes(table.bytes)}." in reason) == (plan.after is None)
    assert ("shrinks" in reason) == (feature in kept and plan.action == "shrink")
    assert is_clear or "It helps" not in reason
    limit = selection.goal.max_bytes and bytes_in(selection.goal.max_bytes, selection.bytes_total)
    fixed = {*selection.undecided, *(f for f in kept if selection.causes[f] == Cause.PINNED)}
    paid = sum(t.bytes for t in selection.tables if fixed.intersection(t.features))
    is_full = len(kept) == selection.goal.budget
    if limit:
        is_full = plan.after is None and table.bytes > limit - selection.bytes_kept
    assert is_full or not re.search("needs at least|fill the budget", reason)
    assert {
        Cause.PINNED: lambda: feature in flags,
        Cause.PREVIOUS: lambda: (
            (feature in kept) == (feature not in (*selection.entered, *selection.drop))
        ),
        Cause.UNDECIDED: lambda: feature in selection.undecided and not costs,
        Cause.GAIN: lambda: is_clear,
        Cause.PARTNER: lambda: is_clear and named & partners & kept,
        Cause.FREE: lambda: is_clear and len(plan.features) > 1,
        Cause.STAND_IN: lambda: any(selection.causes[f] == Cause.REPLACED for f in named - kept),
        Cause.SPARE_ROOM: lambda: not (is_clear and ranks_clear),
        Cause.CONSTANT: lambda: feature == "same",
        Cause.REPLACED: lambda: named <= kept and {feature, *named} <= ALIKE,
        Cause.NO_SIGNAL: lambda: not partners and all(cost.top < 2e-4 for cost in costs),
        Cause.CANNOT_TELL: lambda: not (is_clear and ranks_clear and is_full),
        Cause.TOO_LARGE: lambda: table.bytes > limit - paid and plan.after is None,
        Cause.LOST_PARTNER: lambda: is_clear and named & partners - kept,
        Cause.OUTRANKED: lambda: is_clear and is_full,
    }[cause](), reason
    if limit and ranks_clear and feature != "same" and cause != Cause.PINNED:
        assert feature in kept or is_full or partners or feature in ALIKE - {"category"}
        assert feature in kept or not plan.after
    if limit and feature == "same" and cause != Cause.PINNED and not ranks_clear:
        assert feature not in kept or cause in (Cause.UNDECIDED, Cause.PREVIOUS)
    for share in selection.labels.values():
        assert feature not in share.gives_up or is_full


def assert_each_sentence_has_the_figure_beside_it(columns):
    sentences = columns["Why"]["values"]
    costs = (own["texts"] for title, own in columns.items() if title.startswith(("Cost", "Gain")))
    for sentence, figure in zip(sentences, next(costs, [""] * len(sentences)), strict=True):
        found = re.findall(rf"(?:NE|, and)( for '\w+')? by ({COST})", sentence)
        assert ", and ".join(cost + label for label, cost in found) == figure


def paired(columns, keys, values):
    return dict(zip(columns[keys]["values"], columns[values]["values"], strict=True))


def columns_of(page, table):
    text = re.search(rf'(?s)id="{table}".*?application/json">(.*?)</script>', page)[1]
    return {column["title"]: column for column in json.loads(text)}


@pytest.mark.parametrize("seed", range(40))
def test_reasons_are_true_and_figures_agree_everywhere(lofar, tmp_path, seed, monkeypatch):
    monkeypatch.setattr("lofar_spark.report.page._plotly_script", str)
    run, flags = random_request(np.random.default_rng(seed), tmp_path)
    if smallest := smallest_limit_if_passed(run, flags):
        refused = lofar("select", run, *flags)
        assert refused.status == 2
        assert f"the {smallest:,} bytes that must be kept" in refused.err
        flags[1] = smallest
    ended = lofar("select", run, *flags)
    assert ended.status == 0, ended.err
    selection, evidence = Selection.read(selection_file(run)), Evidence.read(run)
    for feature in selection.reasons:
        assert_true_of_the_plan(feature, selection, evidence, flags)

    page = (tmp_path / "run/report.html").read_text()
    words = " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.partition("<main>")[2])).split())
    kept, total = selection.bytes_kept, selection.bytes_total
    assert kept == sum(table.bytes_kept for table in selection.plan)
    assert not selection.goal.max_bytes or kept <= bytes_in(selection.goal.max_bytes, total)
    figures = [
        ended.out.splitlines()[0],
        f"{format_bytes(total)} now, and {format_bytes(kept)} with",
    ]
    figures += [f"frees {format_bytes(total - kept)} ("] * (kept < total)
    figures += [f"keeps {format_share(own.score_kept)} of" for own in selection.labels.values()]
    rises = {label: own.ne_rise for label, own in selection.labels.items() if own.ne_rise}
    figures += [rise_in_words(rise, f"NE for {label!r}") for label, rise in rises.items()]
    figures += [table.why for table in selection.plan[:5] if table.action != "keep"]
    assert bool(rises) == (selection.method == "joint")
    for figure in figures:
        assert figure in ended.out
        assert figure in words
    for point in selection.frontier:
        if point.bytes_kept == kept:
            assert point.score_kept == {x: s.score_kept for x, s in selection.labels.items()}
            assert all(format_cost(point.rise(x)) == format_cost(rises[x]) for x in rises)
    assert not re.search(r"-0\.0+%", words + ended.out)

    features, tables = columns_of(page, "feature-list"), columns_of(page, "table-list")
    for columns in (features, tables):
        assert_each_sentence_has_the_figure_beside_it(columns)
    assert paired(features, "Feature", "Why") == selection.reasons
    decisions, of_tables = (
        paired(features, "Feature", "Decision"),
        paired(tables, "Table", "Decision"),
    )
    for table in selection.plan:
        assert {decisions[f] for f in table.features} <= {of_tables[table.name], "undecided"}
    for table in selection.tables:
        if len(table.features) == 1 and table.features[0] in selection.drop:
            own = selection.feature_costs.get(table.features[0])
            assert selection.table_costs.get(table.name) == own
    with (tmp_path / "run/export/tables.csv").open() as file:
        exported = {row["table"]: int(row["bytes_after"]) for row in csv.DictReader(file)}
    assert paired(tables, "Table", "After") == exported
    assert sum(exported.values()) == kept
    assert selection.reasons["user"] in lofar("explain", run, "USER").out


@pytest.mark.parametrize("goal", [{"max_bytes": "25%"}, {"budget": 3}, {"budget": 7}])
def test_a_figure_is_by_how_much_that_one_change_moves_the_cost_of_the_plan(tmp_path, goal):
    run = shop_run(tmp_path)
    selection, evidence = select(run, **goal), Evidence.read(run)
    model, kept = GainModel(evidence, evidence.scores(), TableSizes(TABLES)), set(selection.keep)

    def cost(features):
        return model.cost("click", frozenset(features), {}).ne_rise.value

    for feature, own in selection.feature_costs.items():
        is_pair = selection.causes[feature] == Cause.LOST_PARTNER
        changed = kept ^ ({"left", "right"} if is_pair else {feature})
        moved = (cost(changed) - cost(kept)) * (1 if feature in kept else -1)
        assert own["click"].value == pytest.approx(moved, rel=0.1, abs=1e-4), feature


def test_the_figure_of_a_shrunk_table_is_what_keeping_it_whole_would_save(tmp_path):
    run = shop_run(tmp_path)
    selection, evidence = select(run, max_bytes="3%", shrink=True), Evidence.read(run)
    model = GainModel(evidence, evidence.scores(), TableSizes(TABLES))
    assert len(selection.resized) > 1
    for name in selection.resized:
        others = {other: size for other, size in selection.resized.items() if other != name}
        whole = model.cost("click", frozenset(selection.keep), others).ne_rise.value
        saved = selection.labels["click"].ne_rise.value - whole
        assert selection.table_costs[name]["click"].value == pytest.approx(saved, rel=0.1, abs=1e-5)


def test_a_feature_is_worth_more_where_its_stand_in_loses_most_of_its_rows(tmp_path):
    run = shop_run(tmp_path)
    evidence, kept = Evidence.read(run), frozenset(["item", "user"])
    model = GainModel(evidence, evidence.scores(), TableSizes(TABLES))
    cut = {"item": Size.cut_from(TABLES[1], TABLES[1].rows // 32, 64, 4)}
    with_copy, without = (model.cost("click", own, cut) for own in (kept | {"item_copy"}, kept))
    figure = DropCosts(model, "click", kept, cut).of(["item_copy"])
    assert figure.value == pytest.approx(without.ne_rise.value - with_copy.ne_rise.value, rel=0.15)
    assert DropCosts(model, "click", kept, {}).of(["item_copy"]).top < 1e-5


def test_a_drop_that_nothing_has_judged_is_not_said_to_be_free(lofar, tmp_path):
    run = shop_run(tmp_path, tables=(*TABLES, Table(name="big", rows=10**7, features="unlogged")))
    ended = lofar("select", run, "--max-bytes", "100%", "--drop", "unlogged")
    assert "That leaves out the unknown cost of dropping 'unlogged'." in ended.out


def test_a_clear_cost_does_not_hide_the_greater_risk_of_another_label():
    click, buy = Rise(value=6e-5, interval=(3e-5, 9e-5)), Rise(value=0, interval=(-7e-3, 7e-3))
    assert list(weightiest({"buy": buy, "click": click, "like": click})) == ["click", "buy"]


def test_each_kind_of_reason_is_told_apart(tmp_path):
    selection = select(shop_run(tmp_path), max_bytes="25%", keep="niche")
    assert {f: selection.causes[f] for f in set(selection.causes) - {"item"}} == {
        "user": "too large",
        "item_copy": "replaced",
        "noise": "no signal",
        "same": "constant",
        **dict.fromkeys(["seen", "left", "right"], "needed by a partner"),
        "context": "free",
        "niche": "pinned",
        # The kept features carry most of it, but what is left is clear, and takes 6.4 kB.
        "category": "gain",
    }
    assert selection.reasons["item_copy"] == (
        "Dropped, which frees 7.68 GB. The kept features, above all 'item', already carry most of "
        "what it predicts. Dropping it raises NE by under 0.001%."
    )


def test_a_feature_that_matters_only_for_a_twentieth_of_the_rows_is_named(lofar, tmp_path):
    run = shop_run(tmp_path)
    ended = lofar("select", run, "--max-bytes", "100%", "--drop", "niche,context")
    warning = "Dropping 'niche' hurts the segment 'new': for 'click'"
    assert warning in ended.err
    assert warning in ended.out.partition("Who loses most")[2]
    assert not select(run, max_bytes="100%").hurt


def test_the_measured_cost_replaces_the_estimate_and_names_a_segment(lofar, tmp_path):
    run = shop_run(tmp_path)
    lost = {"share": 0.05, "gain": 0.02, "ne_vs_all": 0.08, "ne_vs_all_se": 0.01, "calibration": 1}
    add_references(run, 0.6, calibration=1.0)
    add_retrain_of(
        run, select(run, budget=6), 0.605, calibration=1.02, segments=[{"name": "new", **lost}]
    )
    ended = lofar("select", run, "--budget", 6)
    assert "Cost      NE for 'click' rises by 0.83% (" in ended.out
    assert "goes from 1.000 to 1.020" in ended.out
    assert "at least twice the rise in all rows" in ended.err
    assert "'new' (5.0% of the test rows), NE for 'click' rises by 13.33% (10.59%" in ended.out


@pytest.mark.parametrize("goal", [{"budget": 2}, {"max_bytes": "10%"}])
def test_a_choice_among_noise_is_inconclusive(tmp_path, goal):
    noise = np.random.default_rng(0).uniform(-0.002, 0.0019, 37)
    selection = select(made_run(tmp_path, {f"f{n}": s for n, s in enumerate(noise)}), **goal)
    assert selection.inconclusive
    assert "could be chance" in selection.warnings[0]


def test_a_feature_goes_for_lack_of_room_or_if_it_is_shown_to_add_next_to_nothing(tmp_path):
    scores = {"good": 0.1, "unsure": -0.0005, "nothing": 0.00001}
    run = made_run(tmp_path, scores, facts={"nothing": {"ne_se": 0.00001}})
    roomy, tight = select(run, max_bytes="100%"), select(run, max_bytes="40%")
    assert (roomy.keep, tight.keep) == (("good", "unsure"), ("good",))
    assert (tight.causes["unsure"], tight.causes["nothing"]) == ("cannot tell", "no signal")
    assert tight.reasons["unsure"].endswith("lowers NE by at most 0.11%.")
    assert tight.reasons["nothing"].endswith("lowers NE by at most 0.003%.")


def test_a_doubt_names_the_label_that_may_gain_most(tmp_path):
    scores = {"click": {"good": 0.1, "unsure": -0.0005}, "buy": {"good": 0.1, "unsure": 0.0005}}
    reason = select(made_run(tmp_path, scores), max_bytes="60%").reasons["unsure"]
    assert "NE for 'buy' by at most 0.21%" in reason


def test_explain_gives_a_table_with_its_features_and_refuses_an_unknown_name(lofar, tmp_path):
    run = shop_run(tmp_path)
    lofar("select", run, "--max-bytes", "25%")
    lines = lofar("explain", run, "copy").out.splitlines()
    assert lines[0].startswith("Table copy: drop.")
    assert lines[1] == "  before: 7.68 GB (30,000,000 rows × 64 × 32 bits)"
    assert "In the segment 'new'" in lofar("explain", run, "niche").out
    assert "Did you mean 'niche'?" in lofar("explain", run, "nich").err


def test_diff_compares_the_selections_and_gates_on_their_bytes(lofar, tmp_path):
    a, b = shop_run(tmp_path / "a"), shop_run(tmp_path / "b")
    lofar("select", a, "--max-bytes", "70%")
    assert "do not both have" in lofar("diff", a, b, "--max-change", "10%").err
    left = select(b, max_bytes="25%", previous=str(a)).left
    lofar("select", b, "--max-bytes", "25%")

    ended = lofar("diff", a, b, "--max-change", "10%", "--fail-under", 1)
    assert (ended.status, left) == (4, ("user",))
    assert "12.8 GB of tables changed, most of all 'user'" in ended.err
    assert "Left: 'user'" in ended.out
    assert re.search(r"user +12.8 GB \(50,000,000 rows × 64 × 32 bits\) +dropped", ended.out)
    assert lofar("diff", a, b, "--max-change", "13GB", "--fail-under", 1).status == 0
