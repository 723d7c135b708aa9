"""Turns a map's entries, which lie row by row, into a column for each key."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.columns.flattening import map_entries
from lofar_spark.estimator.compiled import compiled
from lofar_spark.metrics import Ints

_Entries = tuple[Ints, Ints, pa.Array]
"""Each row's span of entries, and each entry's column, or -1, and its value."""


def transposed(maps: pa.ChunkedArray, wanted: Sequence[str]) -> list[pa.Array]:
    """Each key's value in every row. If a row repeats a key, the last counts."""
    if pa.types.is_null(maps.type):  # The file lacks the map.
        return [pa.nulls(len(maps))] * len(wanted)
    keys = pa.array(wanted)
    if all(_are_integer_lists(chunk.items) for chunk in maps.chunks):
        # Lists of integers are the usual case, and Arrow's `take` is several times slower on them.
        return _integer_lists([_numbered(chunk, keys) for chunk in maps.chunks], len(wanted))
    offsets, columns, values = _numbered(maps.combine_chunks(), keys)
    entries = _entries(offsets, columns, len(wanted))
    whole = values.take(pa.array(entries, mask=entries < 0))
    return [whole.slice(key * len(maps), len(maps)) for key in range(len(wanted))]


def _numbered(maps: pa.MapArray, wanted: pa.Array) -> _Entries:
    offsets, keys, values = map_entries(maps)
    if pa.types.is_integer(keys.type) and len(keys):
        numbers = keys.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if low >= 0 and high < min(len(numbers), 1 << 12):
            return offsets, _places(pa.array(np.arange(high + 1)), wanted).take(numbers), values
    coded = keys.dictionary_encode()
    return offsets, _places(coded.dictionary, wanted).take(coded.indices.to_numpy()), values


def _places(keys: pa.Array, wanted: pa.Array) -> Ints:
    return np.asarray(pc.index_in(keys.cast(pa.string()), wanted).fill_null(-1).to_numpy())


def _integer_lists(chunks: Sequence[_Entries], count: int) -> list[pa.Array]:
    """A counting sort by key."""
    totals = sum(_totals(keys, lists.offsets.to_numpy(), count) for _, keys, lists in chunks)
    starts = np.append(0, np.cumsum(totals))
    rows = sum(len(offsets) - 1 for offsets, _, _ in chunks)
    ids = np.empty(starts[-1], chunks[0][2].type.value_type.to_pandas_dtype())
    ends, row = np.zeros((count, rows + 1), np.int32), 0
    for offsets, keys, lists in chunks:
        spans, values = lists.offsets.to_numpy(), lists.values.to_numpy()
        _deal(offsets, keys, spans, values, row, starts, ends, ids)
        row += len(offsets) - 1
    return [
        pa.ListArray.from_arrays(ends[key], ids[starts[key] : starts[key + 1]])
        for key in range(count)
    ]


def _are_integer_lists(lists: pa.Array) -> bool:
    is_list = pa.types.is_list(lists.type)
    return is_list and pa.types.is_integer(lists.values.type) and not lists.values.null_count


@compiled
def _entries(offsets: Ints, keys: Ints, count: int) -> Ints:
    """For each key and then each row, the place of its entry, or -1."""
    rows = len(offsets) - 1
    entries = np.full(count * rows, -1, np.int32)
    for row in range(rows):
        for at in range(offsets[row], offsets[row + 1]):
            if keys[at] >= 0:
                entries[keys[at] * rows + row] = at
    return entries


@compiled
def _totals(keys: Ints, spans: Ints, count: int) -> Ints:
    totals = np.zeros(count + 1, np.int64)
    for at in range(len(keys)):
        totals[np.uint32(keys[at] + 1)] += spans[at + 1] - spans[at]
    return totals[1:]


@compiled
def _deal(
    offsets: Ints,
    keys: Ints,
    spans: Ints,
    values: Ints,
    done: int,
    starts: Ints,
    ends: Ints,
    ids: Ints,
) -> None:
    """Adds these rows after the `done` ones to each key's `ids`, and to the `ends` of its lists."""
    sizes, before = ends[:, done].copy(), ends[:, done].copy()
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            key = keys[np.uint32(at)]
            if key >= 0:
                first, last, to = spans[np.uint32(at)], spans[np.uint32(at + 1)], before[key]
                for step in range(last - first):
                    ids[np.uint64(starts[key] + to + step)] = values[np.uint32(first + step)]
                sizes[key] = to + last - first
        for column in range(len(sizes)):
            ends[column, done + row + 1] = before[column] = sizes[column]
