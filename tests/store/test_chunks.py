import numpy as np
import pyarrow as pa
import pytest

from lofar_spark.store.chunks import folded, outline_of, places_in, unfolded
from lofar_spark.store.pieces import pack, unpack


@pytest.mark.parametrize(
    "values",
    [
        pa.array([3, None, 2**62, -1, 0]),
        pa.array([[1, 2], None, [], [None, 7], list(range(300))]),
        pa.array([["a"], ["b", "é"], None, [], [""]], pa.large_list(pa.string())),
        pa.array([[[1], []], None, [None], [[2, 3]], []]),
        pa.array([[(1, 0.5)], None, [], [(2, 1.0)], []], pa.map_(pa.int64(), pa.float64())),
        pa.nulls(5, pa.list_(pa.int32())),
        pa.nulls(5),
        # A null list may stand over values, which are not its own.
        pa.ListArray.from_arrays(
            range(6), pa.array(range(5)), mask=pa.array(np.arange(5) % 2 == 1)
        ),
    ],
    ids=lambda values: str(values.type),
)
def test_a_column_comes_back_as_it_was_with_its_places(values):
    column = pa.chunked_array([values[3:], values[:0], values[:3]])
    places = np.array([900_000, 2, 2, 3, 0], np.int32)
    table = unpack(pack(folded(column, places)))
    assert unfolded(table).equals(column)
    assert places_in(table).tolist() == places.tolist()


def test_short_lists_of_few_ids_take_less_room_than_their_offsets_alone():
    lengths = np.random.default_rng(0).integers(0, 2, 100_000)
    lists = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), np.full(lengths.sum(), 2**60))
    assert pack(folded(pa.chunked_array([lists]), np.arange(len(lists)))).size < len(lists)


def test_values_are_counted_from_the_lengths_of_lists():
    lists = pa.chunked_array([pa.array([[1, 2], None, [3] * 300]), pa.array([[4]])])
    assert outline_of(pack(folded(lists, np.arange(4))))[1] == 303
    assert outline_of(pack(folded(pa.chunked_array([[1, 2]]), np.arange(2))))[1] == 0
