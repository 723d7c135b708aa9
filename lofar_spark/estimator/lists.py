"""ID lists, and their explosion into one entry for each occurrence (the paper's stage 3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.estimator.compiled import compiled
from lofar_spark.metrics import Floats, Ints, Singles

PLACEHOLDER = -1
PLACEHOLDER_CODE = 0
_SHORT = 4


@dataclass(frozen=True)
class IdLists:
    """Row i holds `ids[offsets[i]:offsets[i + 1]]`. Offsets are int32 from 0, and IDs int64.

    `hashed` says that the IDs stand for texts or wider numbers, so their order means nothing.
    `weights` has each ID's weight over its row's largest, and is None if all those are 1. `peaks`
    has that largest weight for each row of a weighted column.
    """

    offsets: Ints
    ids: Ints
    hashed: bool = False
    weights: Singles | None = None
    peaks: Floats | None = None

    @cached_property
    def coded(self) -> "CodedLists":
        return encode(self)


@dataclass(frozen=True)
class Tally:
    """Occurrences by code, and each (row, code) that occurs more than once with its count."""

    occurrences: Ints
    repeat_rows: Ints
    repeat_codes: Ints
    repeat_counts: Ints


@dataclass(frozen=True)
class Exploded:
    """The occurrences in some rows, numbered from 0. An empty list holds the placeholder."""

    offsets: Ints
    rows: Ints
    codes: Ints
    code_count: int
    weights: Singles | None = None

    def take(self, rows: Ints) -> "Exploded":
        """These rows alone, numbered from 0 again."""
        return _exploded(self.offsets, self.codes, self.weights, self.code_count, rows)

    @cached_property
    def tally(self) -> Tally:
        return Tally(*_tally(self.rows, self.codes, self.code_count))


@dataclass(frozen=True)
class CodedLists:
    """Lists whose IDs are numbered in order of appearance: `ids[code]` is the ID."""

    offsets: Ints
    codes: Ints
    ids: Ints
    weights: Singles | None = None

    def explode(self, rows: Ints) -> Exploded:
        return _exploded(self.offsets, self.codes, self.weights, len(self.ids), rows)

    def first_codes(self, rows: Ints) -> Ints:
        """The code with which each of these rows begins, or the placeholder's."""
        return _first_codes(self.offsets, self.codes, rows)

    def offsets_without_placeholder(self) -> Ints:
        if np.count_nonzero(self.codes) == len(self.codes):
            return self.offsets
        seen = np.append(0, np.cumsum(self.codes != PLACEHOLDER_CODE))
        return seen[self.offsets].astype(np.int32)


def binned(values: Floats, fit: Ints, quantiles: int) -> IdLists:
    """A dense column's quantiles as IDs, so that it can be judged like a feature."""
    known = values[fit][~np.isnan(values[fit])]
    shares = np.linspace(0, 1, quantiles + 1)
    edges = np.unique(np.quantile(known, shares, method="lower")) if len(known) else known
    bins = np.where(np.isnan(values), PLACEHOLDER, np.searchsorted(edges, values))
    return IdLists(np.arange(len(values) + 1, dtype=np.int32), bins.astype(np.int64))


def places_of(ids: Ints, among: Ints) -> Ints:
    """Where each ID is among these distinct ones. One that is missing gets their number."""
    return np.asarray(pc.index_in(ids, pa.array(among, pa.int64())).fill_null(len(among)))


def encode(lists: IdLists) -> CodedLists:
    codes = np.empty(len(lists.ids), np.int32)
    ids = np.empty(len(lists.ids) + 1, np.int64)
    ids[PLACEHOLDER_CODE] = PLACEHOLDER
    done, distinct, bits = 0, 1, 16
    while done < len(codes):
        done, distinct = _encode_until_full(lists.ids, codes, ids, done, distinct, bits)
        bits += 2
    return CodedLists(lists.offsets, codes, ids[:distinct], lists.weights)


def _exploded(
    offsets: Ints, codes: Ints, weights: Singles | None, code_count: int, rows: Ints
) -> Exploded:
    rows = rows.astype(np.int32, copy=False)
    starts, row_of, exploded = _explode(offsets, codes, rows)
    if weights is not None:
        # The weights' bits move as if they were codes. The placeholder of an empty list weighs 1.
        bits = weights.astype(np.float32, copy=False).view(np.int32)
        weights = _explode(offsets, bits, rows)[2].view(np.float32)
        weights[starts[:-1][offsets[rows] == offsets[rows + 1]]] = 1
    return Exploded(starts, row_of, exploded, code_count, weights)


# Indexes below are unsigned, which spares each lookup numba's check for a negative one.


@compiled
def _slot(table: Ints, ids: Ints, value: int, bits: int) -> np.uint64:
    """Where an open-addressing table of codes holds this ID, or would."""
    slot = np.uint64(value ^ (value >> 32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
    while table[slot] >= 0 and ids[np.uint32(table[slot])] != value:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@compiled
def _encode_until_full(
    values: Ints, codes: Ints, ids: Ints, done: int, distinct: int, bits: int
) -> tuple[int, int]:
    table = np.full(1 << bits, -1, np.int32)
    for code in range(distinct):
        table[_slot(table, ids, ids[code], bits)] = code
    for at in range(done, len(values)):
        value = values[np.uint32(at)]
        slot = _slot(table, ids, value, bits)
        if table[slot] < 0:
            if distinct >= len(table) >> 2:
                return at, distinct
            table[slot], ids[distinct] = distinct, value
            distinct += 1
        codes[np.uint32(at)] = table[slot]
    return len(values), distinct


@compiled
def _explode(offsets: Ints, codes: Ints, chosen: Ints) -> tuple[Ints, Ints, Ints]:
    """The offsets, rows and values of the chosen lists. One that is empty gets a 0."""
    starts = np.empty(len(chosen) + 1, np.int32)
    size = len(chosen) + len(codes) + _SHORT
    rows, exploded = np.empty(size, np.int32), np.empty(size, np.int32)
    at = 0
    for i in range(len(chosen)):
        source = offsets[np.uint32(chosen[i])]
        length = offsets[np.uint32(chosen[i] + 1)] - source
        # A loop of unpredictable length would stall at every row. So a short list is copied with
        # its neighbours, at a fixed length, and the next row writes over the excess. The shifts
        # give an empty list its placeholder without a branch.
        if length <= _SHORT and source + _SHORT <= len(codes):
            for j in range(_SHORT):
                rows[np.uint32(at + j)] = i
                exploded[np.uint32(at + j)] = codes[np.uint32(source + j)]
        else:
            for j in range(length):
                rows[np.uint32(at + j)] = i
                exploded[np.uint32(at + j)] = codes[np.uint32(source + j)]
            rows[at] = i
        exploded[np.uint32(at)] &= -length >> 31
        starts[i] = at
        at += length - ((length - 1) >> 31)
    starts[-1] = at
    return starts, rows[:at], exploded[:at]


@compiled
def _first_codes(offsets: Ints, codes: Ints, rows: Ints) -> Ints:
    firsts = np.zeros(len(rows), np.int32)
    for at in range(len(rows) if len(codes) else 0):
        firsts[at] = codes[np.uint32(min(offsets[np.uint32(rows[at])], len(codes) - 1))]
    # In the same loop, this would be compiled to a branch that cannot be predicted.
    for at in range(len(rows)):
        firsts[at] &= (offsets[np.uint32(rows[at])] - offsets[np.uint32(rows[at] + 1)]) >> 31
    return firsts


@compiled
def count_codes(codes: Ints, code_count: int) -> Ints:
    """`np.bincount`, without the 64-bit copy of the codes that it makes."""
    counts = np.zeros(code_count, np.int64)
    for at in range(len(codes)):
        counts[np.uint32(codes[at])] += 1
    return counts


@compiled
def _tally(rows: Ints, codes: Ints, code_count: int) -> tuple[Ints, Ints, Ints, Ints]:
    occurrences = np.zeros(code_count, np.int32)
    last_row, last_repeat = np.full((2, code_count), -1, np.int32)
    repeat_rows, repeat_codes, repeat_counts = np.empty((3, len(codes) // 2), np.int32)
    size = 0
    for at in range(len(codes)):
        code, row = np.uint32(codes[at]), rows[at]
        if last_row[code] == row:
            if last_repeat[code] < 0 or repeat_rows[last_repeat[code]] != row:
                repeat_rows[size], repeat_codes[size], repeat_counts[size] = row, code, 1
                last_repeat[code] = size
                size += 1
            repeat_counts[last_repeat[code]] += 1
        last_row[code] = row
        occurrences[code] += 1
    return occurrences, repeat_rows[:size], repeat_codes[:size], repeat_counts[:size]
