"""A match: how often a row's history holds its candidate, and where in the list it first does."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, CodedLists, IdLists, places_of
from lofar_spark.estimator.match_cells import DISTANCES, NO_MATCH, OVERLAPS
from lofar_spark.metrics import Ints


def match_cells(history: IdLists, candidate: IdLists) -> Ints:
    """Each row's cell, as `match_cells.py` numbers them. The placeholder matches nothing."""
    return cells_and_matches(history, candidate)[0]


def cells_and_matches(history: IdLists, candidate: IdLists) -> tuple[Ints, Ints]:
    """Each row's cell, and the first ID that matches there, or else the placeholder."""
    held, wanted = without_padding(history), without_padding(candidate)
    as_held = places_of(wanted.ids, held.ids)[wanted.codes]
    cells, codes = _cells(held.offsets, held.codes, wanted.offsets, as_held, len(held.ids) + 1)
    return cells, held.ids[codes]


def without_padding(lists: IdLists) -> CodedLists:
    """Takes two or more zeros at either end of a list for padding, which would always match."""
    coded = lists.coded
    if coded.ids.all():
        return coded
    zero = int(np.argmax(coded.ids == 0))
    return CodedLists(*_trimmed(coded.offsets, coded.codes, zero), coded.ids)


@compiled
def _trimmed(offsets: Ints, codes: Ints, zero: int) -> tuple[Ints, Ints]:
    ends, kept = np.zeros(len(offsets), np.int32), np.empty_like(codes)
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        start, end = first, last
        while start < last and codes[start] == zero:
            start += 1
        start = start if start - first > 1 else first
        while end > start and codes[end - 1] == zero:
            end -= 1
        end = end if last - end > 1 else last
        ends[row + 1] = ends[row] + end - start
        kept[ends[row] : ends[row + 1]] = codes[start:end]
    return ends, kept[: ends[-1]]


@compiled
def _cells(
    offsets: Ints, held: Ints, wanted_offsets: Ints, wanted: Ints, width: int
) -> tuple[Ints, Ints]:
    cells, wanted_in = np.full(len(offsets) - 1, NO_MATCH, np.int8), np.full(width, -1, np.int32)
    matched = np.full(len(cells), PLACEHOLDER_CODE, np.int32)
    for row in range(len(cells)):
        for at in range(wanted_offsets[row], wanted_offsets[row + 1]):
            wanted_in[np.uint32(wanted[at])] = row
        wanted_in[PLACEHOLDER_CODE] = -1
        start, end, overlap, first = offsets[row], offsets[row + 1], 0, 0
        for at in range(end - 1, start - 1, -1):
            if wanted_in[np.uint32(held[at])] == row:
                overlap, first = overlap + 1, at
        if overlap:
            matched[row] = held[first]
            is_late = first - start > end - 1 - first
            # The bands are 0, 1, 2 to 3, 4 to 7 and so on, and the last is open.
            distance = min(math.frexp(float(min(first - start, end - 1 - first)))[1], DISTANCES - 1)
            band = min(math.frexp(overlap - 1.0)[1], OVERLAPS - 1)
            cells[row] = 1 + (band * 2 + is_late) * DISTANCES + distance
    return cells, matched
