import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.columns.recipes import Recipe, made_columns
from lofar_spark.config.columns import ListFormat
from lofar_spark.errors import InputError


def as_lists(column, **format):
    lists = id_lists(column, ListFormat(**format))
    return [part.tolist() for part in np.split(lists.ids, lists.offsets[1:-1])]


@pytest.mark.parametrize("has_nulls", [False, True])
@given(st.data())
def test_each_key_of_a_map_gets_its_own_values(has_nulls, data):
    ids = st.integers(0, 9) | st.none() if has_nulls else st.integers(0, 9)
    entries = st.lists(st.tuples(st.integers(0, 4), st.none() | st.lists(ids, max_size=3)))
    rows = data.draw(st.lists(st.none() | entries, min_size=2, max_size=8))
    column = pa.chunked_array([pa.array(rows, pa.map_(pa.int32(), pa.list_(pa.int64())))[1:]])
    recipes = {key: Recipe((("m",),), str(key)) for key in (3, 0, 1, 7)}
    for key, made in made_columns(recipes, lambda _: column).items():
        expected = [dict(row or ()).get(key) or [] for row in rows[1:]]
        assert as_lists(made) == [[v for v in row if v is not None] for row in expected]


def joined(*columns):
    recipe = Recipe(tuple((place,) for place in range(len(columns))), is_joined=True)
    return made_columns({"x": recipe}, lambda path: pa.chunked_array([columns[path[0]]]))["x"]


def test_slots_of_any_types_join_in_order():
    slots = [2**53 + 1, 2], [3.0, np.nan], [None, None], ["4", None]
    assert as_lists(joined(*slots)) == [[2**53 + 1, 3, 4], [2]]
    with pytest.raises(InputError, match="fractions"):
        joined([1], [1.5])


def test_padding_goes_before_the_cap():
    assert as_lists(pa.array([[1, 2, 3, 0, 0], [0, 0, 0, 4, 5]]), padding=0, cap=-2) == [
        [2, 3],
        [4, 5],
    ]
    assert as_lists(pa.array([0, 1]), padding=0) == [[0], [1]]


def test_only_the_ratios_of_a_rows_weights_count_and_a_weight_of_0_is_no_id():
    format = ListFormat(separator="|", weight_separator=":")
    lists = id_lists(pa.array(["1:2|2:8|3:0", "a:b:0.5|5", None]), format)
    assert (lists.offsets.tolist(), lists.weights.tolist()) == ([0, 2, 4, 4], [0.25, 1, 0.5, 1])
    with pytest.raises(InputError, match="no number"):
        id_lists(pa.array(["1:x"]), format)
