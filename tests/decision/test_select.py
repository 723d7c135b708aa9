from itertools import combinations

import numpy as np
import pytest

from lofar_spark.config.decision import bytes_in
from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import InputError
from lofar_spark.report.proposal.summary import Proposal, headline
from tests.made_runs import add_ranking, made_run, select, table, written

SCORES = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}


def test_a_budget_keeps_the_best_and_explains_every_feature(tmp_path):
    selection = select(made_run(tmp_path, SCORES), budget=2)

    assert (selection.keep, selection.drop) == (("a", "b"), ("c", "d"))
    assert selection.reasons["b"] == (
        "Kept, and its table stays at 6.4 kB. It helps. "
        "By its lofar score, it lowers NE by 30.00% (29.84% to 30.16%)."
    )
    assert selection.reasons["c"].startswith(
        "Dropped, which frees 6.4 kB. It helps. Other features fill the budget of 2."
    )


def test_pins_count_against_the_budget(tmp_path):
    selection = select(made_run(tmp_path, SCORES), budget=2, keep="D", drop="a")

    assert selection.keep == ("b", "d")


def test_labels_share_a_budget_by_best_rank_then_mean_rank(tmp_path):
    like = {"d": 0.4, "c": 0.3, "a": 0.2, "b": 0.1}
    selection = select(made_run(tmp_path, {"click": SCORES, "like": like}), budget=3)

    assert selection.keep == ("a", "d", "c")
    assert selection.labels["click"].gives_up == ("b",)
    assert selection.labels["click"].score_kept == pytest.approx(0.7)
    assert selection.labels["click"].score_alone == pytest.approx(0.9)
    assert selection.labels["like"].gives_up == ()


def test_what_the_run_could_not_judge_is_kept_and_paid_for(tmp_path):
    scores = {"good": 0.5, "weak": 0.1, "broken": None, "new": 0.0, "user": 0.0}
    tables = [table(name, 10) for name in [*scores, "unranked"]]
    facts = {"new": {"flags": ["coverage_shift"]}}
    run = made_run(tmp_path, scores, facts=facts, tables=tables, group="user")

    for goal in ({"budget": 5}, {"max_bytes": "50"}):
        selection = select(run, **goal)
        assert set(selection.undecided) == {"broken", "new", "user", "unranked"}
        assert (selection.drop, selection.bytes_kept) == (("weak",), 50)

    selection = select(run, budget=5, drop="broken")
    assert (selection.drop, len(selection.undecided)) == (("broken",), 3)


def test_a_feature_that_failed_for_one_label_is_undecided(tmp_path):
    run = made_run(tmp_path, {"click": SCORES, "like": SCORES | {"d": None}})

    assert select(run, budget=2).keep == ("a", "d")


def test_a_leak_is_undecided_and_its_score_counts_for_nothing(tmp_path):
    run = made_run(tmp_path / "leak", {"leak": 0.9} | SCORES, facts={"leak": {"flags": ["leak"]}})
    with_leak, without = select(run, budget=2), select(made_run(tmp_path / "x", SCORES), budget=1)
    assert (with_leak.undecided, with_leak.labels) == (("leak",), without.labels)
    assert "--exclude" in with_leak.reasons["leak"]
    assert "leak" in select(run, budget=2, drop="leak").drop


def test_dropping_three_of_a_shared_tables_four_features_saves_nothing(tmp_path):
    run = made_run(tmp_path, SCORES, tables=[table("shared", 1_000, *SCORES)])

    selection = select(run, budget=1)

    assert len(selection.drop) == 3
    assert selection.bytes_kept == selection.bytes_total == 1_000
    assert "frees 0 bytes" in headline(selection)


def test_a_pinned_features_table_brings_its_other_features_for_free(tmp_path):
    tables = [table("shared", 100, "a", "d"), table("b", 10), table("c", 10)]

    selection = select(made_run(tmp_path, SCORES, tables=tables), max_bytes="110", keep="d")

    assert selection.keep == ("a", "b", "d")


@pytest.mark.parametrize("seed", range(20))
def test_max_bytes_holds_its_limit_and_is_within_1_percent_of_brute_force(tmp_path, seed):
    random = np.random.default_rng(seed)
    features = [f"f{n}" for n in range(9)]
    scores = {
        label: dict(zip(features, random.normal(scale / 2, scale, 9), strict=True))
        for label, scale in (("click", 0.1), ("like", 0.001))
    }
    homes = random.integers(0, 7, 9)
    size_of = {home: int(10 ** random.uniform(6, 10)) for home in homes}
    tables = [table(f"t{h}", size_of[h], *np.array(features)[homes == h]) for h in size_of]
    limit = int(random.uniform(min(size_of.values()), sum(size_of.values())))

    def size(kept):
        return sum(t.bytes for t in tables if set(t.features) & set(kept))

    def worth(kept):
        positives = [{f: max(s, 0) for f, s in by.items()} for by in scores.values()]
        return sum(sum(map(by.get, kept)) / sum(by.values()) for by in positives)

    subsets = (kept for count in range(10) for kept in combinations(features, count))
    optimum = max(worth(kept) for kept in subsets if size(kept) <= limit)
    exact = {feature: {"ne_se": 0.0} for feature in features}
    selection = select(made_run(tmp_path, scores, tables=tables, facts=exact), max_bytes=str(limit))

    assert selection.bytes_kept == size(selection.keep) <= limit
    assert worth(selection.keep) >= 0.99 * optimum


def test_only_a_method_blind_to_interactions_warns_of_buying_copies(tmp_path):
    run = made_run(tmp_path, SCORES, tables=[table(name, 10) for name in SCORES])
    add_ranking(run, "shuffle", SCORES, interaction_aware=True)

    assert "copies" in select(run, max_bytes="50%").warnings[0]
    assert select(run, max_bytes="50%", method="shuffle").warnings == ()


@pytest.mark.parametrize(
    ("size", "count"),
    [("40GB", 40 * 10**9), ("1.5 GiB", 3 * 2**29), ("29%", 29), ("4096", 4096), ("1.1kb", 1_100)],
)
def test_sizes_are_decimal_unless_they_say_binary(size, count):
    assert bytes_in(size, total=100) == count


def test_without_tables_sizes_come_from_the_vocabulary_with_a_warning(tmp_path):
    run = made_run(tmp_path, {"a": 0.2, "b": 0.1}, facts={"a": {"vocabulary": 999}})

    selection = select(run, budget=1)

    assert (selection.bytes_kept, selection.bytes_total) == (1_000 * 16 * 4, 1_100 * 16 * 4)
    assert "understates the largest tables" in selection.warnings[0]
    assert "estimated from the log" in Proposal.of(selection, Evidence.read(run)).facts[0][1]


def test_tables_given_to_select_replace_the_runs_and_gaps_are_named(tmp_path):
    run = made_run(tmp_path, SCORES, tables=[table(name, 1) for name in SCORES])
    listing = [{"name": "d", "rows": 1_000, "dim": 8, "features": ["A", "b", "c"]}]

    selection = select(run, budget=1, tables=written(tmp_path / "tables.json", listing))

    assert (selection.keep, selection.bytes_kept) == (("a",), 32_000)
    assert selection.bytes_total == 32_000 + 100 * 16 * 4
    assert "no table for 'd'" in selection.warnings[0]


def test_what_a_staged_rankings_first_stage_cut_comes_last_and_is_not_undecided(tmp_path):
    like = {"c": 0.4, "a": 0.3, "b": 0.2, "d": 0.1}
    run = made_run(tmp_path, {"click": SCORES, "like": like})
    staged = {"click": {"b": 0.9, "a": 0.2}, "like": {"c": 0.9, "a": 0.1}}
    add_ranking(run, "shufflegate@lofar-2", staged)

    selection = select(run, budget=3, method="shufflegate@lofar-2")

    assert (selection.keep, selection.drop, selection.undecided) == (("b", "c", "a"), ("d",), ())


def test_a_feature_added_since_a_ranking_was_made_is_undecided(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_ranking(run, "bsn", {"a": -1.0, "b": 2.0, "c": 1.0})

    selection = select(run, budget=2, method="bsn")

    assert (selection.keep, selection.undecided) == (("b", "d"), ("d",))


def test_a_limit_under_the_smallest_table_is_refused(tmp_path):
    run = made_run(tmp_path, SCORES, tables=[table(name, 10) for name in SCORES])

    with pytest.raises(InputError, match="The smallest takes 10 bytes"):
        select(run, max_bytes="9")


def test_a_byte_limit_with_no_positive_score_to_buy_is_refused(tmp_path):
    with pytest.raises(InputError, match="Select with --budget"):
        select(made_run(tmp_path, {"a": -0.1, "b": 0.0}, method="bsn"), max_bytes="50%")
