"""A reason is true of the figures, and a figure is the same wherever it appears."""

import csv
import html
import json
import re
from itertools import pairwise

import numpy as np
import pytest

from lofar_spark.config.decision import bytes_in
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.units import format_bytes, format_gain, format_rise, format_share
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.selection import Cause, Selection, selection_file
from tests.made_runs import add_references, add_retrain_of, made_run, select, written
from tests.shop_logs import TABLES, shop_run

KEPT = {Cause.UNDECIDED, Cause.GAIN, Cause.PARTNER, Cause.FREE, Cause.STAND_IN, Cause.SPARE_ROOM}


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


def assert_true_of_the_figures(feature, selection, evidence, flags):
    cause, reason = selection.causes[feature], selection.reasons[feature]
    scores, kept = evidence.scores(selection.method), set(selection.keep)
    table = next(table for table in selection.tables if feature in table.features)
    plan = next(plan for plan in selection.plan if plan.name == table.name)
    is_clear = (scores.scores.loc[feature] > 2 * scores.errors.loc[feature] + 1e-9).any()
    top = (scores.scores.loc[feature].clip(lower=0) + 2 * scores.errors.loc[feature]).max()
    pairs = [i for x in scores.labels for i in interactions_of(scores.provenance, x)]
    partners = {f for i in pairs if feature in i.features for f in i.features} - {feature}
    named = set(re.findall(r"'(\w+)'", reason.split(". ", 1)[1])).intersection(selection.reasons)

    assert reason.startswith("Kept") == (feature in kept)
    assert cause in (Cause.PINNED, Cause.PREVIOUS) or (cause in KEPT) == (feature in kept)
    assert ("frees nothing" in reason) == (feature not in kept and plan.after is not None)
    assert (f"frees {format_bytes(table.bytes)}." in reason) == (plan.after is None)
    if found := re.search(
        r"At rank (\d+), it lowers NE for '(\w+)' by (-?[\d.]+( ± [\d.]+\d)?)", reason
    ):
        score, error = (frame[found[2]][feature] for frame in (scores.scores, scores.errors))
        assert int(found[1]) == scores.ranks[found[2]][feature]
        assert found[3].rstrip(".") == format_gain(score, error)
    limit = selection.goal.max_bytes and bytes_in(selection.goal.max_bytes, selection.bytes_total)
    fixed = {*selection.undecided, *(f for f in kept if selection.causes[f] == Cause.PINNED)}
    paid = sum(t.bytes for t in selection.tables if fixed.intersection(t.features))
    assert {
        Cause.PINNED: lambda: feature in flags,
        Cause.PREVIOUS: lambda: (
            (feature in kept) == (feature not in (*selection.entered, *selection.drop))
        ),
        Cause.UNDECIDED: lambda: feature in selection.undecided,
        Cause.GAIN: lambda: is_clear,
        Cause.PARTNER: lambda: named & partners & kept,
        Cause.FREE: lambda: is_clear and len(plan.features) > 1,
        Cause.STAND_IN: lambda: any(repr(feature) in selection.reasons[f] for f in named - kept),
        Cause.SPARE_ROOM: lambda: not is_clear or feature == "same",
        Cause.CONSTANT: lambda: feature == "same",
        Cause.REPLACED: lambda: (
            named <= kept and {feature, *named} <= {"item", "item_copy", "category"}
        ),
        Cause.NO_SIGNAL: lambda: not partners and top <= 5e-5 and f"{top + 5e-7:.6f}" in reason,
        Cause.CANNOT_TELL: lambda: not is_clear and not partners and f"{top + 5e-7:.6f}" in reason,
        Cause.TOO_LARGE: lambda: table.bytes > limit - paid and plan.after is None,
        Cause.LOST_PARTNER: lambda: named & partners,
        Cause.OUTRANKED: lambda: (
            not limit or selection.shrink or table.bytes <= limit - paid or plan.after
        ),
    }[cause](), reason
    if limit and is_clear and plan.after and feature != "same" and cause != Cause.PINNED:
        assert feature in kept
    if limit and feature == "same" and cause != Cause.PINNED and not is_clear:
        assert feature not in kept or cause in (Cause.UNDECIDED, Cause.PREVIOUS)
    assert not (is_clear and "no_signal" in evidence.flags[feature] and scores.method == "joint")


def columns_of(page, table):
    text = re.search(rf'(?s)id="{table}".*?application/json">(.*?)</script>', page)[1]
    return {column["title"]: column["values"] for column in json.loads(text)}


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
        assert_true_of_the_figures(feature, selection, evidence, flags)

    lofar("report", run)
    page = (tmp_path / "run/report.html").read_text()
    words = " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.partition("<main>")[2])).split())
    kept, total = selection.bytes_kept, selection.bytes_total
    assert kept == sum(table.bytes_kept for table in selection.plan)
    assert not selection.goal.max_bytes or kept <= bytes_in(selection.goal.max_bytes, total)
    figures = [ended.out.splitlines()[0], f"features, in {format_bytes(kept)}."]
    figures += [f"frees {format_bytes(total - kept)} of {format_bytes(total)}"] * (kept < total)
    figures += [
        f"{format_share(share.score_kept)} of the gain is kept."
        for share in selection.labels.values()
    ]
    rises = [share.ne_rise for share in selection.labels.values() if share.ne_rise]
    figures += [f" {format_rise(abs(rise.value))}" for rise in rises]
    assert bool(rises) == (selection.method == "joint")
    for figure in figures:
        assert figure in ended.out
        assert figure in words
    for point in selection.frontier:
        if point.bytes_kept == kept:
            assert point.score_kept == {x: s.score_kept for x, s in selection.labels.items()}
    assert f"selection {len(selection.keep)} {format_bytes(kept)} " in words
    assert "-0.00000" not in page + ended.out

    features, tables = columns_of(page, "feature-list"), columns_of(page, "table-list")
    assert dict(zip(features["Feature"], features["Why"], strict=True)) == selection.reasons
    with (tmp_path / "run/export/tables.csv").open() as file:
        exported = {row["table"]: int(row["bytes_after"]) for row in csv.DictReader(file)}
    assert dict(zip(tables["Table"], tables["After"], strict=True)) == exported
    assert sum(exported.values()) == kept
    assert selection.reasons["user"] in lofar("explain", run, "USER").out


def test_each_kind_of_reason_is_told_apart(tmp_path):
    selection = select(shop_run(tmp_path), max_bytes="25%", keep="niche")
    assert {f: selection.causes[f] for f in set(selection.causes) - {"item", "category"}} == {
        "user": "too large",
        "item_copy": "replaced",
        "noise": "no signal",
        "same": "constant",
        **dict.fromkeys(["seen", "left", "right"], "needed by a partner"),
        "context": "free",
        "niche": "pinned",
    }
    assert re.fullmatch(
        r"Dropped, which frees 7.68 GB. 'item' is kept, and carries 99.\d% of its signal.",
        selection.reasons["item_copy"],
    )


def test_a_feature_that_matters_only_for_a_twentieth_of_the_rows_is_named(lofar, tmp_path):
    run = shop_run(tmp_path)
    ended = lofar("select", run, "--max-bytes", "100%", "--drop", "niche,context")
    warning = "Dropping 'niche' hurts the segment 'new' (4.5% of the rows)"
    assert warning in ended.err
    assert warning in ended.out.partition("Who is hurt")[2]
    assert "So does" not in ended.err
    assert not select(run, max_bytes="100%").hurt


def test_the_measured_cost_comes_before_the_estimate_and_names_a_segment(lofar, tmp_path):
    run = shop_run(tmp_path)
    lost = {"share": 0.05, "gain": 0.02, "ne_vs_all": 0.08, "ne_vs_all_se": 0.01, "calibration": 1}
    add_references(run, 0.9, calibration=1.0)
    add_retrain_of(
        run, select(run, budget=6), 0.905, calibration=1.02, segments=[{"name": "new", **lost}]
    )
    ended = lofar("select", run, "--budget", 6)
    assert re.search(
        r"NE rises by 0.56% .*95.0% of the gain is kept.*By the ranking, NE", ended.out
    )
    assert "is 1.020, against 1.000 with all features" in ended.out
    assert "the segment 'new' (5.0% of the rows) lost more than the whole" in ended.err


@pytest.mark.parametrize("goal", [{"budget": 2}, {"max_bytes": "10%"}])
def test_a_choice_among_noise_is_inconclusive(tmp_path, goal):
    noise = np.random.default_rng(0).uniform(-0.002, 0.0019, 37)
    selection = select(made_run(tmp_path, {f"f{n}": s for n, s in enumerate(noise)}), **goal)
    assert selection.inconclusive
    assert "clear of chance" in selection.warnings[0]


def test_a_feature_goes_for_lack_of_room_or_if_it_is_shown_to_add_next_to_nothing(tmp_path):
    scores = {"good": 0.1, "unsure": -0.0005, "nothing": 0.00001}
    run = made_run(tmp_path, scores, facts={"nothing": {"ne_se": 0.00001}})
    roomy, tight = select(run, max_bytes="100%"), select(run, max_bytes="40%")
    assert (roomy.keep, tight.keep) == (("good", "unsure"), ("good",))
    assert (tight.causes["unsure"], tight.causes["nothing"]) == ("cannot tell", "no signal")
    assert "it may lower NE by up to 0.00200" in tight.reasons["unsure"]
    assert "shown to lower NE by under 0.00003" in tight.reasons["nothing"]


def test_a_doubt_names_the_label_that_may_gain_most(tmp_path):
    scores = {"click": {"good": 0.1, "unsure": -0.0005}, "buy": {"good": 0.1, "unsure": 0.0005}}
    reason = select(made_run(tmp_path, scores), max_bytes="60%").reasons["unsure"]
    assert "up to 0.002501 for 'buy'" in reason


def test_explain_gives_a_table_with_its_features_and_refuses_an_unknown_name(lofar, tmp_path):
    run = shop_run(tmp_path)
    lofar("select", run, "--max-bytes", "25%")
    lines = lofar("explain", run, "copy").out.splitlines()
    assert lines[0].startswith("Table copy: drop.")
    assert lines[1] == "  before: 7.68 GB (30,000,000 × 64 × 4 B)"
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
    assert re.search(r"user +12.8 GB \(50,000,000 × 64 × 4 B\) +dropped", ended.out)
    assert lofar("diff", a, b, "--max-change", "13GB", "--fail-under", 1).status == 0
