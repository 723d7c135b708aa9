"""Turns a map's entries, which lie row by row, into a column for each key."""

import numpy as np
import pyarrow as pa

from lofar_spark.estimator.compiled import compiled
from lofar_spark.metrics import Ints


def transposed(offsets: Ints, keys: Ints, values: pa.Array, count: int) -> list[pa.Array]:
    """`keys` numbers each entry's column, or is -1. If a row repeats a key, the last counts."""
    rows = len(offsets) - 1
    if not (pa.types.is_list(values.type) and _are_plain_integers(values.values)):
        entries = _entries(offsets, keys, count)
        whole = values.take(pa.array(entries, mask=entries < 0))
        return [whole.slice(key * rows, rows) for key in range(count)]
    # Lists of integers are the usual case, and Arrow's `take` is several times slower on them.
    ends, starts, ids = _lists(
        offsets, keys, values.offsets.to_numpy(), values.values.to_numpy(), count
    )
    return [
        pa.ListArray.from_arrays(ends[key], ids[starts[key] : starts[key + 1]])
        for key in range(count)
    ]


def _are_plain_integers(values: pa.Array) -> bool:
    return pa.types.is_integer(values.type) and not values.null_count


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
def _lists(
    offsets: Ints, keys: Ints, spans: Ints, values: Ints, count: int
) -> tuple[Ints, Ints, Ints]:
    """A counting sort. Returns each key's list offsets, where its IDs start, and all the IDs."""
    rows, totals = len(offsets) - 1, np.zeros(count + 1, np.int64)
    for at in range(len(keys)):
        totals[np.uint32(keys[at] + 1)] += spans[at + 1] - spans[at]
    starts = totals.cumsum() - totals[0]
    ends, ids = np.zeros((count, rows + 1), np.int32), np.empty(starts[-1], values.dtype)
    sizes, before = np.zeros(count, np.int32), np.zeros(count, np.int32)
    for row in range(rows):
        before[:] = sizes
        for at in range(offsets[row], offsets[row + 1]):
            key = keys[np.uint32(at)]
            if key >= 0:
                first, last, to = spans[np.uint32(at)], spans[np.uint32(at + 1)], before[key]
                for step in range(last - first):
                    ids[np.uint64(starts[key] + to + step)] = values[np.uint32(first + step)]
                sizes[key] = to + last - first
        ends[:, row + 1] = sizes
    return ends, starts, ids
