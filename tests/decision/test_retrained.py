import pytest

from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import InputError
from lofar_spark.report.proposal.summary import Proposal, headline
from lofar_spark.report.proposal.verdict import LAST_WORD
from tests.made_runs import add_ranking, add_references, add_retrains, made_run, select

SCORES = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}
A, AB, ABC = ("a",), ("a", "b"), ("a", "b", "c")


@pytest.fixture
def run(tmp_path):
    """Dense only has an NE of 1 and all features 0.9, so each 0.001 is 1% of the gain."""
    run = made_run(tmp_path, SCORES)
    add_references(run, 0.9, seeds=(0, 1))
    return run


def proposed(run, selection):
    return Proposal.of(selection, Evidence.read(run))


def test_retain_gain_chooses_on_validation_rows_and_reports_on_test_rows(run):
    add_retrains(run, "lofar", {A: (0.95, 0.9), AB: (0.904, 0.92), ABC: 0.9}, error=0.001)

    selection = select(run, retain_gain=0.95)

    assert (selection.keep, selection.inconclusive) == (AB, False)
    assert "rests on one seed" in selection.warnings[0]
    proposal = proposed(run, selection)
    assert proposal.facts[1:3] == [
        ("Cost", "NE for 'click' rises by 2.22% (90% interval: 2.04% to 2.41%)."),
        (
            "Check",
            "Checked by a retrain of our test model, with 1 seed, on 80,000 training rows and "
            "10,000 test rows.",
        ),
    ]
    assert "the plan kept 80.0% (78.4% to 81.6%) of" in proposal.notes[0]
    assert proposal.notes[1].startswith("One seed cannot show how much training varies")


def test_a_set_that_keeps_exactly_the_share_is_enough(run):
    add_retrains(run, "lofar", {A: 0.91, AB: 0.9})

    assert select(run, retain_gain=0.9).keep == A


def test_an_error_larger_than_the_loss_allowed_is_inconclusive(run):
    add_retrains(run, "lofar", {AB: 0.9}, error=0.002)

    assert not select(run, retain_gain=0.97).inconclusive
    selection = select(run, retain_gain=0.99)
    assert selection.inconclusive
    assert headline(selection).startswith("Inconclusive")


def test_seeds_that_disagree_make_a_choice_inconclusive(run):
    add_retrains(run, "lofar", {AB: 0.89}, seeds=(0,))
    add_retrains(run, "lofar", {AB: 0.91}, seeds=(1,))

    assert select(run, retain_gain=0.95).inconclusive


def test_when_no_smaller_set_is_good_enough_all_features_stay(run):
    add_retrains(run, "lofar", {AB: 0.95})

    selection = select(run, retain_gain=0.99)

    assert (selection.drop, selection.inconclusive) == ((), False)
    assert "all features stay" in selection.warnings[0]


def test_features_that_gain_nothing_at_all_leave_the_choice_inconclusive(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_references(run, 1.01)
    add_retrains(run, "lofar", {A: 1.0})

    selection = select(run, retain_gain=0.99)

    assert (selection.keep, selection.inconclusive) == (A, True)
    assert not any("the plan kept" in note for note in proposed(run, selection).notes)


def test_two_labels_get_the_union_which_itself_is_not_checked(tmp_path):
    run = made_run(tmp_path, {"click": SCORES, "like": SCORES | {"d": 0.9, "b": 0.5}})
    for label, nes in {
        "click": {A: 0.9, AB: 0.89},
        "like": {("d",): 0.95, ("b", "d"): 0.9},
    }.items():
        add_references(run, 0.9, label=label)
        add_retrains(run, "lofar", nes, label=label)

    selection = select(run, retain_gain=0.99)
    proposal = proposed(run, selection)

    assert set(selection.keep) == {"a", "b", "d"}
    assert not proposal.check.is_complete
    assert "For 'click', only 1 of the kept features" in " ".join(proposal.notes)


def test_a_feature_ranked_after_the_retrains_is_not_dropped_by_them(run):
    add_retrains(run, "lofar", {A: 0.9})
    made_run(run.root.url, SCORES | {"new": 0.01})

    with pytest.raises(InputError, match=r"features changed.*lofar-train retrain"):
        select(run, retain_gain=0.99)


def test_retrains_of_another_method_are_pointed_out(run):
    add_ranking(run, "shuffle", SCORES)
    add_retrains(run, "shuffle", {A: 0.9})

    with pytest.raises(InputError, match="some of 'shuffle'"):
        select(run, retain_gain=0.99)


def test_a_selection_is_checked_by_its_exact_features_whatever_the_method(run):
    selection = select(run, budget=2)
    add_retrains(run, "lofar", {A: 0.92, ABC: 0.9})
    before = proposed(run, selection)
    add_retrains(run, "random", {AB: 0.91})
    after = proposed(run, selection)

    assert (before.check.is_complete, after.check.is_complete) == (False, True)
    assert dict(before.facts)["Check"] == "Not checked by a retrain yet."
    assert before.notes[-1] == after.notes[-1] == LAST_WORD


def test_few_seeds_that_vary_widen_the_interval_as_students_t_does(tmp_path):
    run = made_run(tmp_path, {"a": 0.1, "b": 0.1})
    add_references(run, 0.9, seeds=(0, 1, 2))
    for seed, ne in enumerate([0.901, 0.902, 0.903]):
        add_retrains(run, "lofar", {("a",): ne}, seeds=(seed,))
    rise = Evidence.read(run).retrains.exactly(["a"], "click").test.rise
    margin = 2.92 * 0.001 / 3**0.5
    assert rise.interval == pytest.approx(((0.002 - margin) / 0.9, (0.002 + margin) / 0.9))
