import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lofar_spark.decision.drift import compare_runs
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.overlap import jaccard, jaccard_by_size
from lofar_spark.errors import InputError
from lofar_spark.runs.selection import selection_file
from tests.made_runs import made_run, searched_run, select
from tests.searches import drawn, searched, signs

BEFORE = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}


def drift_to(tmp_path, after, budget=2, method=None, **options):
    runs = made_run(tmp_path / "a", BEFORE), made_run(tmp_path / "b", after, **options)
    return compare_runs(*map(Evidence.read, runs), method, budget)


def names(changes):
    return [change.feature for change in changes]


def test_it_names_what_entered_and_left_the_top(tmp_path):
    [click] = drift_to(tmp_path, BEFORE | {"b": 0.0}).labels

    assert (names(click.entered), names(click.left)) == (["c"], ["b"])
    assert click.left[0].ranks == (2, 4)
    assert click.jaccard == pytest.approx(1 / 3)


def test_only_a_move_past_two_standard_errors_of_the_difference_counts(tmp_path):
    [click] = drift_to(tmp_path, BEFORE | {"a": 0.4025, "b": 0.303, "d": 0.09}).labels

    assert names(click.moved) == ["d", "b"]


def test_coverage_has_collapsed_when_it_more_than_halves(tmp_path):
    facts = {"a": {"coverage": 0.6}, "b": {"coverage": 0.4}, "c": {"coverage": 0.0}}

    assert drift_to(tmp_path, BEFORE, facts=facts).collapsed == {"b": (1, 0.4), "c": (1, 0)}


def test_failed_new_and_vanished_features_are_told_apart(tmp_path):
    drift = drift_to(tmp_path, {"a": None, "c": 0.2, "d": 0.1, "new": 0.5})

    assert (drift.added, drift.removed) == (["new"], ["b"])
    assert [change.ranks for change in drift.labels[0].left] == [(1, None), (2, None)]
    assert "'a' failed" in drift.warnings[0]


def test_the_top_is_as_large_as_the_selection_if_there_is_one(tmp_path):
    assert drift_to(tmp_path, BEFORE, budget=None).budget == 1

    run = made_run(tmp_path / "b", BEFORE)
    select(run, budget=3).write(selection_file(run))
    assert drift_to(tmp_path, BEFORE, budget=None).budget == 3


def test_runs_with_no_label_in_common_are_refused(tmp_path):
    with pytest.raises(InputError, match="share no label"):
        drift_to(tmp_path, {"like": BEFORE})


@settings(derandomize=True, max_examples=50)
@given(st.permutations("abcdefg"), st.permutations("cdefghij"))
def test_the_jaccard_curve_equals_the_similarity_of_each_pair_of_tops(first, second):
    expected = [jaccard(first[:size], second[:size]) for size in range(1, 8)]

    assert jaccard_by_size(first, second) == expected


def test_a_constant_column_does_not_move(tmp_path):
    facts = {"same": {"flags": ["constant"], "ne_se": 1e-8}}
    runs = (made_run(tmp_path / str(s), {"a": 0.1, "same": s}, facts=facts) for s in (0.0, 1e-5))

    assert compare_runs(*map(Evidence.read, runs), None, 1).labels[0].moved == []


def test_near_copies_that_swap_places_do_not_move(tmp_path):
    item = np.random.default_rng(0).integers(40, size=20_000)
    near, labels = np.where(np.arange(len(item)) % 100, item, 0), drawn(signs(item))
    a, b = (
        searched_run(
            tmp_path / order,
            {"y": searched(dict(zip(order, [item, near], strict=True)), labels)},
            (),
        )
        for order in ("ab", "ba")
    )

    [drift] = compare_runs(Evidence.read(a), Evidence.read(b), None, 1).labels

    assert (names(drift.entered), drift.moved) == (["b"], [])
