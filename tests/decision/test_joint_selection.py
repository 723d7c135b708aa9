import re

import numpy as np
import pytest

from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import InputError
from lofar_spark.report.page import write_report
from lofar_spark.runs.searches import searches
from tests.made_runs import AWKWARD_NAMES, searched_run, select, table, written
from tests.searches import drawn, searched, signs

SIZES = {"noise": 10_000}
SIZES |= {"item": 1000, "item_copy": 600, "category": 10, "weak": 100, "left": 30, "right": 30}


@pytest.fixture(scope="module")
def columns():
    random = np.random.default_rng(0)
    item, weak, left, right, noise = (random.integers(0, n, 40_000) for n in (40, 8, 4, 4, 9))
    of_item = {"item": item, "item_copy": item + 5, "category": item // 10}
    return of_item | {"weak": weak, "left": left, "right": right, "noise": noise}


@pytest.fixture(scope="module")
def result(columns):
    item, weak, left, right = (columns[name] for name in ("item", "weak", "left", "right"))
    from_item = 0.5 * signs(item // 10) + 0.8 * signs(item)
    return searched(columns, drawn(from_item + 0.4 * signs(left) * signs(right) + signs(weak) / 5))


def joint_run(path, results, sizes=SIZES, method="joint"):
    tables = [
        table(e.feature, sizes.get(e.feature, 1)) for e in next(iter(results.values())).entries
    ]
    return searched_run(path, results, tables, method)


@pytest.fixture
def run(tmp_path, result):
    return joint_run(tmp_path / "run", {"click": result})


def test_a_selection_follows_joint_when_the_run_has_it(run):
    selection = select(run, budget=4)
    assert (selection.method, selection.keep) == ("joint", ("item", "left", "right", "weak"))
    assert {"item", "item_copy"} <= set(select(run, budget=4, method="lofar").keep)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (10, {"category"}),
        (69, {"category"}),
        (70, {"category", "left", "right"}),
        (599, {"category", "left", "right", "weak"}),
        (600, {"item_copy"}),
        (660, {"item_copy", "left", "right"}),
        (5000, {"item_copy", "left", "right", "weak"}),
    ],
)
def test_a_byte_limit_buys_each_signal_once_from_its_cheapest_source(run, limit, expected):
    selection = select(run, max_bytes=f"{limit}B")
    assert set(selection.keep) == expected
    assert selection.bytes_kept <= limit


def test_spare_room_goes_to_what_may_help_but_not_to_what_a_kept_feature_carries(run):
    keep = set(select(run, max_bytes="100%", keep=("item", "left")).keep)
    assert keep == {"item", "left", "right", "weak", "noise"}


def test_a_shared_table_is_paid_for_once(run, tmp_path):
    tables = [table("both", 650, "item", "weak"), table("item_copy", 600)]
    tables += [table(name, 1000) for name in ("category", "left", "right", "noise")]
    file = written(tmp_path / "tables.json", {"tables": [t.model_dump() for t in tables]})
    assert set(select(run, max_bytes="650B", tables=file).keep) == {"item", "weak"}


def test_a_byte_limit_serves_every_label(tmp_path, columns, result):
    other = searched(columns, drawn(0.3 * signs(columns["noise"])))
    run = joint_run(tmp_path, {"click": result, "buy": other}, SIZES | {"noise": 100})
    assert set(select(run, max_bytes="700B").keep) == {"item_copy", "noise"}


def test_two_labels_do_not_each_take_one_of_two_near_copies(tmp_path, columns):
    item, weak = columns["item"], columns["weak"]
    near = np.where(np.arange(len(item)) % 100, item, 0)
    features = {"item": item, "near": near, "weak": weak}
    results = {
        label: searched(features, drawn(signs(source) + signs(weak) / 5))
        for label, source in (("click", item), ("buy", near))
    }
    assert [result.entries[0].feature for result in results.values()] == ["item", "near"]
    selection = select(joint_run(tmp_path, results), budget=2)
    assert selection.keep == ("item", "weak")
    assert selection.labels["buy"].score_kept > 0.95
    assert selection.labels["buy"].gives_up == ()


def test_a_weaker_stand_in_is_credited_with_its_own_part_of_the_score(run, result):
    category = next(entry for entry in result.entries if entry.feature == "category")
    total = sum(max(entry.score, 0) for entry in result.entries)
    share = select(run, max_bytes="10B").labels["click"].score_kept
    assert share == pytest.approx(category.alone / total, abs=0.005)


def test_a_limit_that_holds_nothing_is_refused(tmp_path, result):
    run = joint_run(tmp_path, {"click": result}, SIZES | {"noise": 50})
    with pytest.raises(InputError, match="holds no table"):
        select(run, max_bytes="5B")


@pytest.mark.parametrize("goal", [{"budget": 4}, {"max_bytes": "100%"}, {}])
def test_a_copy_does_not_displace_its_twin_from_the_previous_selection(tmp_path, result, goal):
    run = joint_run(tmp_path / "run", {"click": result}, SIZES | {"item": 600})
    previous = written(tmp_path / "last.json", ["item_copy", "left", "right", "weak"])
    selection = select(run, previous=previous, **goal)
    assert (set(selection.entered) - {"noise"}, selection.left) == (set(), ())


def test_a_clearly_better_feature_does_displace_one_that_it_covers(run, tmp_path):
    previous = written(tmp_path / "last.json", ["category"])
    assert select(run, budget=1, previous=previous).keep == ("item",)


def test_the_best_covered_feature_stands_in_for_a_dropped_one(run):
    selection = select(run, budget=1, drop=("item",))
    assert selection.keep == ("item_copy",)
    assert "because of 'item', which --drop removes" in selection.warnings[0]


def test_a_kept_copy_takes_the_place_of_its_twin(run):
    assert "item" not in select(run, budget=4, keep=("item_copy",)).keep


def test_a_budget_that_splits_a_pair_says_so(run):
    reason = select(run, budget=2).reasons["right"]
    assert "mainly together with 'left'. Other features fill the budget of 2." in reason


def test_nothing_is_pruned_by_what_adds_to_a_base_score(tmp_path, result):
    run = joint_run(tmp_path, {"click": result}, method="incremental")
    assert select(run, budget=1).method == "lofar"
    with pytest.raises(InputError, match="only what is worth adding"):
        select(run, budget=1, method="incremental")
    assert "Worth adding to your model" in write_report(run).read_bytes().decode()


def test_a_folder_without_its_private_files_selects_by_count_but_not_by_bytes(run):
    searches(run).folder.delete()
    assert select(run, budget=1).keep == ("item",)
    with pytest.raises(InputError, match="lost the private files"):
        select(run, max_bytes="50%")


def test_the_report_names_covers_and_pairs_as_text(tmp_path, columns):
    script = AWKWARD_NAMES[0]
    features = {"a": columns["item"], f"z{script}": columns["item"]}
    features |= {name: columns[name] for name in ("left", "right")}
    logits = signs(columns["item"]) + 0.5 * signs(columns["left"]) * signs(columns["right"])
    run = joint_run(tmp_path, {"click": searched(features, drawn(logits))})
    page = write_report(run).read_bytes().decode()
    assert re.search(r"left crossed with right.*\s+.*>keep<.*>keep<", page)
    assert "z&lt;script&gt;" in page.partition('id="changes"')[2]
    assert script not in page
    assert Evidence.read(run).scores().relations["click"].covered_by == {f"z{script}": "a"}


def test_a_label_without_signal_wins_no_place_in_a_budget(tmp_path, columns, result):
    for seed in range(3):
        noise = searched(columns, drawn(np.zeros(40_000), seed + 5))
        run = joint_run(tmp_path / str(seed), {"click": result, "nothing": noise})
        assert select(run, budget=4).keep == ("item", "left", "right", "weak")
