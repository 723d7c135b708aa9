from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.estimator.joint.fitting.terms import frequent_codes
from lofar_spark.estimator.joint.screens.matches import (
    MAX_IDS_IN_A_BLOCK,
    MAX_IDS_JOINED,
    match_blocks,
    match_scores,
    sorted_entries,
)
from lofar_spark.estimator.lists import encode
from lofar_spark.estimator.matches import match_cells
from tests.estimator.test_joint import ROWS, ids, true_gain
from tests.histories import as_lists, holding, resembling
from tests.searches import ArrayStore, by_name, drawn, in_series, searched, signs

SOME_IDS = st.lists(st.sampled_from([-1, 1, 2, 3, 4, 5]), max_size=20)
ITEM = ids(2000, 0)


def lists_of(rows):
    return id_lists(pa.array(rows, pa.list_(pa.int64())))


def found(result):
    return {(interaction.kind, *interaction.features) for interaction in result.interactions}


@given(st.lists(st.tuples(SOME_IDS, SOME_IDS), min_size=1, max_size=8))
def test_cells_and_the_screen_follow_the_definition_of_a_match(rows):
    history, candidate = map(lists_of, zip(*rows, strict=True))
    expected = []
    for held, wanted in rows:
        places = [place for place, value in enumerate(held) if value in wanted and value != -1]
        if places:
            overlap, to_end = min((len(places) - 1).bit_length(), 3), len(held) - 1 - places[0]
            distance = min(places[0], to_end).bit_length()
        expected.append(1 + 16 * overlap + 8 * (places[0] > to_end) + distance if places else 0)
    assert match_cells(history, candidate).tolist() == expected

    residuals = np.cos(np.arange(len(rows) + 1, dtype=np.float32))
    is_match = np.append(expected, 0) > 0
    gradients = residuals * (is_match - np.average(is_match, weights=residuals**2))
    z = abs(gradients.sum()) / (np.linalg.norm(gradients) + 1e-15)
    scores = match_scores(
        sorted_entries([candidate, history]), sorted_entries([candidate]), residuals
    )
    assert scores[1, 0] == pytest.approx(z, abs=1e-4)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_history_that_holds_the_candidate_enters_with_it_and_a_look_alike_gains_nothing(as_text):
    (history, holds), (look_alike, _) = (holding(ITEM, 20, 2000, seed) for seed in (0, 1))
    features = {"history": history, "item": pa.array(ITEM), "look_alike": look_alike}
    if as_text:
        texts = {name: pa.list_(pa.string()) for name in features} | {"item": pa.string()}
        features = {name: column.cast(texts[name]) for name, column in features.items()}
    logits = -2 + 1.2 * holds
    result = searched(features | {"slot": ids(4, 1)}, labels := drawn(logits))
    assert found(result) == {("match", "history", "item")}
    first, second, *others = result.entries
    assert {first.feature, second.feature} == {"history", "item"}
    assert first.score + second.score == pytest.approx(true_gain(logits, labels), abs=0.003)
    assert max(abs(entry.score) for entry in others) < 5e-4
    assert not result.interactions[0].is_leak


@pytest.mark.parametrize("newest", [0, -1])
def test_a_match_counts_by_its_place_at_either_end(newest):
    history = ids(2000, 1, ROWS * 12).reshape(ROWS, 12)
    history[np.arange(ROWS), places := ids(12, 2)] = ITEM
    logits = -2 + 2 * (places == newest % 12)
    result = searched({"history": as_lists(history), "item": ITEM}, labels := drawn(logits))
    assert sum(e.score for e in result.entries) > 0.85 * true_gain(logits, labels)


def test_lists_match_lists_and_scalars_match_scalars():
    tags, liked = (ids(60, seed, ROWS * n).reshape(ROWS, n) for seed, n in ((1, 2), (2, 6)))
    home, place = ids(500, 3), np.where(ids(3, 4), ids(500, 5), ids(500, 3))
    overlaps = (tags[:, :, None] == liked[:, None]).any(axis=(1, 2))
    features = {"tags": as_lists(tags), "liked": as_lists(liked), "home": home, "place": place}
    result = searched(features, drawn(-1 + overlaps - 1.0 * (home == place)))
    assert {(kind, *sorted(pair)) for kind, *pair in found(result)} == {
        ("match", "liked", "tags"),
        ("match", "home", "place"),
    }


def test_padding_at_either_end_matches_nothing_but_a_lone_zero_is_an_id():
    history = lists_of([[5, 0, 0], [0, 0, 5], [0, 0, 0], [7, 0, 8], [0], [0, 0, 3, 4]])
    candidate = lists_of([[6, 0, 0], [0], [0], [0], [0], [3, 0, 0]])
    assert match_cells(history, candidate).tolist() == [0, 0, 0, 2, 1, 1]


def test_codes_do_not_depend_on_rows_that_are_held_out():
    def ids_by_code(held_out):
        coded = encode(lists_of([held_out, [1, 2, 3], [3, 2, 1, 3]]))
        return coded.ids[frequent_codes(coded.explode(np.int32([1, 2])), 2)].tolist()

    assert ids_by_code([2, 1]) == ids_by_code([1, 2]) == [3, 1, 2]


def test_a_strong_match_is_no_leak_when_positives_were_favoured():
    history, holds = holding(ITEM, 5, 2000, 0, rate=0.016)
    labels = drawn(-4 + 7.5 * holds)
    weights = np.where(labels == 1, 0.005, 1.0)
    match, *_ = searched({"history": history, "item": ITEM}, labels, weights=weights).interactions
    assert (match.kind, match.is_leak) == ("match", False)


def test_the_diagonal_of_a_cross_is_no_match():
    a, b = ids(6, 1), ids(6, 2)
    assert found(searched({"a": a, "b": b}, drawn(signs(a) * signs(b)))) == {("cross", "a", "b")}


@pytest.mark.parametrize("share_logged_late", [1.0, 0.1])
def test_a_history_that_was_logged_after_the_click_is_a_leak(share_logged_late):
    labels, history = drawn(np.full(ROWS, -1.5)), ids(2000, 1, ROWS * 5).reshape(ROWS, 5)
    is_late = (labels == 1) & (ids(100, 2) < 100 * share_logged_late)
    history[is_late, 0] = ITEM[is_late]
    assert searched({"history": as_lists(history), "item": ITEM}, labels).interactions[0].is_leak


def test_an_affinity_is_found_among_features_whose_ids_all_start_at_0():
    (history, is_alike), (look_alike, _) = (resembling(ITEM, 20, 2000, seed) for seed in (0, 1))
    others = {f"f{n}": ids(2000, n) for n in range(1, 30)}
    logits = -1.5 + 1.5 * is_alike
    labels = drawn(logits)
    result = searched({"history": history, "look_alike": look_alike, "item": ITEM} | others, labels)
    assert found(result) == {("affinity", "history", "item")}
    entries = by_name(result)
    assert entries["history"].score + entries["item"].score > true_gain(logits, labels) / 2
    assert abs(entries["look_alike"].score) < 5e-4


def test_a_history_has_no_affinity_with_the_user_whom_it_belongs_to():
    """In a tenth of the rows the list is empty, and the user's effect turns round."""
    user, is_empty = ids(100, 1), ids(10, 2) == 0
    liked = ids(2000, 3, 100 * 8).reshape(100, 8)[user]
    history = pa.array([[] if empty else row for row, empty in zip(liked, is_empty, strict=True)])
    logits = signs(user) * np.where(is_empty, -1, 1)
    result = searched({"history": history, "user": user}, drawn(logits))
    assert "affinity" not in {interaction.kind for interaction in result.interactions}


def test_a_candidate_that_decides_whether_a_history_is_logged_does_not_own_it():
    history, is_alike = resembling(ITEM, 20, 2000, 0)
    is_logged = ITEM < 1000
    history = pc.if_else(is_logged, history, None)
    result = searched({"history": history, "item": ITEM}, drawn(2.0 * is_alike * is_logged - 1.5))
    assert ("affinity", "history", "item") in found(result)


def test_of_a_candidates_copies_the_one_that_the_history_matches_is_kept():
    item = ids(200, 0)
    history, holds = holding(item, 10, 200, 0)
    features = {"a_copy": item + 1000, "history": history, "item": item}
    entries = by_name(searched(features, drawn(-1 + signs(item) + 0.5 * holds)))
    assert list(entries) == ["item", "history", "a_copy"]
    assert entries["a_copy"].covered_by == "item"


@pytest.mark.parametrize("seed", range(4))
def test_a_copy_keeps_the_pair_that_only_it_has(seed):
    x, z, b = ids(4, seed), ids(2, seed + 10), ids(2, seed + 20)
    logits = signs(x) + 0.4 * signs(z) * signs(b)
    entries = searched(
        {"coarse": x, "fine": 2 * x + z, "b": b}, labels := drawn(logits, seed)
    ).entries
    assert [entry.feature for entry in entries] == ["fine", "b", "coarse"]
    assert sum(e.score for e in entries) == pytest.approx(true_gain(logits, labels), abs=0.003)


def test_identical_columns_are_copies_even_if_the_label_has_no_signal():
    features = {f"twin{n}": ids(30, 0) + 100 * n for n in range(3)} | {"z": ids(30, 1)}
    entries = searched(features, drawn(np.zeros(ROWS))).entries
    assert [(e.feature, e.covered_by) for e in entries[2:]] == [
        ("twin1", "twin0"),
        ("twin2", "twin0"),
    ]


def test_features_fitted_in_blocks_leave_no_main_effect_for_a_screen_to_find():
    parents = [ids(8, n, 10_000) for n in range(50)]
    features = {f"f{n}": parent for n, parent in enumerate(parents)}
    features |= {f"coarse{n}": parent % 4 for n, parent in enumerate(parents)}
    titles = []

    def spread(title, work, units):
        titles.append((title, len(units)))
        return in_series(title, work, units)

    result = searched(features, drawn(0.25 * sum(map(signs, parents))), spread=spread)
    assert ("fitting all features", 3) in titles
    assert not result.interactions


def test_a_killed_search_goes_on_from_its_finished_rounds():
    history, holds = holding(ITEM, 10, 2000, 0)
    features, labels = {"history": history, "item": ITEM}, drawn(holds - 1.0)
    store, titles, whole = ArrayStore(), [], searched(features, labels)

    def spread(title, work, units):
        titles.append(title)
        if len(titles) == 8:
            raise KeyboardInterrupt
        return in_series(title, work, units)

    with pytest.raises(KeyboardInterrupt):
        searched(features, labels, store=store, spread=spread)
    assert searched(features, labels, store=store, spread=spread) == whole
    assert len(titles) == whole.rounds + 1


@pytest.mark.parametrize("histories", [0, 3, 400])
def test_the_match_screen_takes_every_feature_and_stays_under_its_caps(histories):
    lengths = {f"f{n}": 300.0 if n < histories else 1.5 for n in range(2000)}
    blocks = match_blocks(lengths, 50_000)
    sizes = [block.rows * sum(map(lengths.get, block.features)) for block in blocks]
    assert sorted(name for block in blocks for name in block.features) == sorted(lengths)
    assert max(sizes) <= MAX_IDS_IN_A_BLOCK
    assert sum(sizes) * len(blocks) <= MAX_IDS_JOINED
    assert [block.rows for block in blocks] == sorted(block.rows for block in blocks)


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 10**6], ids=["all IDs from 0", "separate ID spaces"])
def test_planted_histories_are_found_among_475_features(gap):
    rows, features, planted, logits = 20_000, {}, set(), -2.5
    kinds = {"match": holding, "affinity": resembling}
    for number, (kind, length) in enumerate(product(kinds, (20, 1000))):
        vocabulary = 20 * length
        item, names = ids(vocabulary, number, rows), (f"history{number}", f"item{number}")
        (history, is_hit), (look_alike, _) = (
            kinds[kind](item, length, vocabulary, seed) for seed in (number, number + 10)
        )
        history, look_alike = (
            as_lists(lists.values.to_numpy().reshape(rows, length) + number * gap)
            for lists in (history, look_alike)
        )
        features |= {names[0]: history, names[1]: item + number * gap}
        features[f"look_alike{number}"] = look_alike
        logits = logits + 1.5 * is_hit
        planted.add((kind, *names))
    for n in range(len(features), 475):
        features[f"f{n}"] = ids(4 * 2 ** (n % 12), n, rows) + n * gap
    logits += 0.2 * sum(signs(features[f"f{n}"]) for n in range(12, 120, 12))

    result = searched(features, drawn(logits))
    assert found(result) == planted
    assert {e.feature for e in result.entries[:8]} == {f for _, *pair in planted for f in pair}
    assert max(by_name(result)[f"look_alike{number}"].score for number in range(4)) < 1e-3
