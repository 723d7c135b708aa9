import re
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lofar_spark.columns import id_limit as module
from lofar_spark.columns.advice import apparent_separator
from lofar_spark.columns.id_lists import dense_values, id_lists
from lofar_spark.config.columns import ListFormat
from lofar_spark.errors import InputError
from lofar_spark.sources.text.typed_text import first_texts

BIG = 2**53


def lists_of(column, separator=None):
    lists = id_lists(column, ListFormat(separator=separator))
    return [lists.ids[start:end].tolist() for start, end in pairwise(lists.offsets)]


def as_texts(*lists):
    return lists_of(pa.array(lists, pa.list_(pa.string())))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([[1, None, 1], None, [], [None], [-1]]), [[1, 1], [], [], [], [-1]]),
        (pa.array([BIG + 1, None, BIG + 2]), [[BIG + 1], [-1], [BIG + 2]]),
        (pa.array([5, None], pa.int8()), [[5], [-1]]),
        (pa.array([None, 1] * 9 + [-7, None], pa.int16()).slice(17), [[1], [-7], [-1]]),
        (pa.array([5, 2**32 - 1], pa.uint32()), [[5], [2**32 - 1]]),
        (pa.array([Decimal(5), None, Decimal(-1)], pa.decimal128(10, 0)), [[5], [], [-1]]),
        (pa.array([5.0, None, float("nan")]), [[5], [], []]),
        (pa.array([True, None, False]), [[1], [], [0]]),
        (pa.array([[1], [2, 3]], pa.large_list(pa.int32())), [[1], [2, 3]]),
        (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int64(), 2)), [[1, 2], [], [3, 4]]),
        (pa.array([[1], [2, 3]], pa.list_view(pa.int64())), [[1], [2, 3]]),
        (pa.array([[(1, 0.5), (2, 0.1)], None], pa.map_(pa.int64(), pa.float64())), [[1, 2], []]),
        (pa.array([[], None], pa.list_(pa.null())), [[], []]),
        (pa.nulls(2), [[], []]),
        (pa.array([[1], [2, 3], [4]]).slice(1), [[2, 3], [4]]),
        (pa.chunked_array([[[1], None], [], [[2, 3]]], pa.list_(pa.int64())), [[1], [], [2, 3]]),
        (pa.ListArray.from_arrays([0, 1, 2], [1, 2], mask=pa.array([True, False])), [[], [2]]),
    ],
)
def test_a_column_of_numbers_gives_these_lists(column, expected):
    assert lists_of(column) == expected


@pytest.mark.parametrize(
    "kind",
    [
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.binary(2),
        pa.dictionary(pa.int32(), pa.string()),
    ],
)
def test_every_layout_of_text_gives_the_same_ids(kind):
    values = ["ab", None, "cd", "-1", "ab"]
    assert lists_of(pa.array(values, kind)) == lists_of(pa.array(values))


def test_text_is_never_read_as_a_number_and_only_minus_one_is_the_placeholder():
    ids = id_lists(pa.array(["007", "7", "1e5", "100000", "00e12345", "0", "NA", "-1.5", "-1"])).ids
    assert len(set(ids)) == len(ids)
    assert (ids == -1).tolist() == [False] * 8 + [True]


ALIASES = re.compile(rb"-?\d+\.0|\\N|None|NULL|null|nan|NaN|-1")


@given(
    st.lists(
        st.binary(max_size=20).filter(lambda b: not ALIASES.fullmatch(b)), min_size=1, unique=True
    )
)
def test_different_texts_get_different_ids_wherever_they_lie(values):
    column = pa.array(values, pa.binary())
    ids = id_lists(column).ids.tolist()
    assert len(set(ids)) == len(values)
    assert id_lists(column.slice(1)).ids.tolist() == ids[1:]


def test_unsigned_ids_equal_the_decimals_that_spark_makes_of_them():
    values = [2**64 - 1, 2**64 - 2, 2**63, 7]
    ids = id_lists(pa.array(values, pa.uint64())).ids.tolist()
    assert ids == id_lists(pa.array(map(Decimal, values), pa.decimal128(20, 0))).ids.tolist()
    assert len({*ids, -1}) == 5


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("[1, 2]", ["1", "2"]),
        ("[1,2]", ["1", "2"]),
        ("[ 1 22 3]", ["1", "22", "3"]),
        ("['a', 'b,c']", ["a", "b,c"]),
        ('["it\'s", "b"]', ["it's", "b"]),
        ("['a' 'b']", ["a", "b"]),
        ("[New York, Oslo]", ["New York", "Oslo"]),
        ("[1, None, null]", ["1"]),
        ("[-1]", ["-1"]),
        ("[ 1.  2. nan]", ["1", "2"]),
        ("(1, 2)", ["1", "2"]),
        ("('a',)", ["a"]),
        ("[]", []),
        ("[10,50)", ["[10,50)"]),
    ],
)
def test_a_typed_list_is_a_list(text, ids):
    assert lists_of(pa.array([text, None])) == as_texts(ids, [])


@pytest.mark.parametrize("mark", ["|", ";", " ", "::"])
def test_a_separator_splits_text(mark):
    column = pa.array([f"a{mark}b", "a", "", None, f"a{mark}{mark}b{mark}"])
    assert lists_of(column, mark) == as_texts(["a", "b"], ["a"], [], [], ["a", "b"])


def test_a_separator_also_splits_inside_brackets():
    assert lists_of(pa.array(["[a|b]"]), "|") == as_texts(["a", "b"])


def test_the_plain_spelling_of_an_integer_is_that_integer():
    values = [0, 7, -7, 2**63 - 1, -(2**63) + 1]
    assert lists_of(pa.array(map(str, values))) == lists_of(pa.array(values))
    others = ["-0", "+7", "07", "7 ", "-", str(2**63), str(2**64 + 7), "9" * 19]
    assert len({*id_lists(pa.array(others)).ids, *values, -1}) == len(others) + len(values) + 1


def test_a_values_ids_do_not_depend_on_its_neighbours():
    values = ["", " a ", "a", None, "(0,10]"]
    alone = [lists_of(pa.array([value], pa.string()))[0] or [-1] for value in values]
    assert [ids or [-1] for ids in lists_of(pa.array([*values, "[x]"]))[:-1]] == alone
    assert alone[0] == [-1]


def test_text_that_looks_like_lists_is_noticed_and_ranges_are_not():
    assert (
        apparent_separator(first_texts(pa.array([None] * 2000 + ["a|b", "c"]).dictionary_encode()))
        == "|"
    )
    assert apparent_separator(pa.array(["[a b]"])) == " "
    assert apparent_separator(pa.array(["(0,10]", "[10,50)", "[1, 2]", "plain"])) is None


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pa.array([float(BIG + 2)]), r"2\^53"),
        (pa.array([2.0**24], pa.float32()), r"2\^24"),
        (pa.array([0.5]), "fractions"),
        (pa.array([str(np.arange(2000))]), "shortened"),
        (pa.array([[{"id": 1}]]), "cannot be IDs"),
    ],
)
def test_values_that_cannot_be_ids_are_refused(column, cause):
    with pytest.raises(InputError, match=cause):
        id_lists(column)


def test_a_feature_past_the_limit_on_ids_is_refused(monkeypatch):
    monkeypatch.setattr(module, "MAX_IDS_PER_FEATURE", 2)
    with pytest.raises(InputError, match="more IDs in the sample than the limit of 2"):
        id_lists(pa.array([[1, 2, 3]]))


def test_dense_values_are_floats_with_nan_for_what_is_missing():
    for column in (
        pa.array(["1", None, "NA", "-2.5"]),
        pa.chunked_array([[1.0, None], [None, -2.5]]),
    ):
        np.testing.assert_array_equal(dense_values(column), [1, np.nan, np.nan, -2.5])
