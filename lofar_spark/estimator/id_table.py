"""A hash table from IDs to their codes, for IDs that are known in advance."""

from itertools import count

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.metrics import Ints


class IdTable:
    """Open addressing. An ID's code is its place in `ids`, and any other's is their number."""

    def __init__(self, ids: Ints) -> None:
        self._vacant = next(value for value in count(-(2**63)) if value not in ids)
        self._keys, self._codes = _filled(ids, self._vacant)

    def codes_of(self, values: Ints) -> Ints:
        return _look_up(values, self._keys, self._vacant, self._codes)


# Indexes below are unsigned, which spares each lookup numba's check for a negative one.


@compiled
def _slot(keys: Ints, vacant: int, value: int) -> np.uint64:
    mask = np.uint64(len(keys) - 1)
    slot = np.uint64(value ^ (value >> 32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
    while (keys[slot] != value) & (keys[slot] != vacant):
        slot = (slot + np.uint64(1)) & mask
    return slot


@compiled
def _filled(ids: Ints, vacant: int) -> tuple[Ints, Ints]:
    # A collision is a mispredicted branch, so a table that stays in the cache is kept sparse.
    size = 1024
    while size < max(3 * len(ids), min(16 * len(ids), 1 << 15)):
        size *= 2
    keys, codes = np.full(size, vacant, np.int64), np.full(size, len(ids), np.int32)
    for code in range(len(ids)):
        slot = _slot(keys, vacant, ids[code])
        keys[slot], codes[slot] = ids[code], code
    return keys, codes


@compiled
def _look_up(values: Ints, keys: Ints, vacant: int, table_codes: Ints) -> Ints:
    codes = np.empty(len(values), np.int32)
    for at in range(len(values)):
        codes[at] = table_codes[_slot(keys, vacant, values[at])]
    return codes
