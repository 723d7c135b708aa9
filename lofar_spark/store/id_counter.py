"""Counts given IDs in a stream of lists, and sketches how many other IDs go by."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.counts import occurrence_sizes
from lofar_spark.estimator.id_table import IdTable
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, CodedLists, Exploded, IdLists
from lofar_spark.estimator.pooled_counts import add_pooled_counts, no_pooled_counts
from lofar_spark.estimator.rows import Fractions, PooledRows
from lofar_spark.metrics import Floats, Ints
from lofar_spark.sampling.background import BARRED, labels_of

Registers = NDArray[np.uint8]

_SKETCH_BITS = 14
"""HyperLogLog with 2^14 registers has a standard error of 0.8%."""
_EXPONENT_OF_ONE = 1023
_LIMB_BITS = 21


class IdCounter:
    """`counts[label, code, class]` and `weights`, where the code after the last pools other IDs.

    `weights` has one more axis, for the two limbs of `_limbs`. So has `fractions`, which takes
    the place of `counts` for weighted lists and for labels that are shares.
    """

    def __init__(self, ids: Ints, labels: int, classes: int, largest_weight: float | None) -> None:
        self._largest_weight = largest_weight
        self._ids, self._table = ids, IdTable(ids)
        self.counts = np.zeros((labels, len(ids) + 1, classes), np.int64)
        self.weights = np.zeros((*self.counts.shape, 2)) if largest_weight else None
        self.fractions: Floats | None = None
        self.pooled: list[Floats] = []
        self.registers: Registers = np.zeros(1 << _SKETCH_BITS, np.uint8)

    def add(
        self,
        lists: IdLists,
        classes: list[Ints],
        weights: Floats | None,
        fractions: Mapping[int, Fractions | None] | None = None,
        pooled_rows: Sequence[PooledRows] = (),
    ) -> Ints:
        """Returns the IDs' codes. `classes` and the last two arguments are by label."""
        codes = self._table.codes_of(lists.ids)
        _sketch(lists.ids, codes, self.counts.shape[1] - 1, self.registers)
        offsets, limbs, exploded = lists.offsets, None, None
        self.pooled = self.pooled or [no_pooled_counts(len(self._ids) + 1) for _ in pooled_rows]
        for cells, rows in zip(self.pooled, pooled_rows, strict=True):
            add_pooled_counts(cells, offsets, codes, lists.weights, rows)
        are_scalars = len(codes) == len(offsets) - 1 and (offsets[1:] != offsets[:-1]).all()
        if weights is not None and self._largest_weight:
            limbs = _limbs(weights, self._largest_weight)
        for label, of_rows in enumerate(classes):
            if (own := (fractions or {}).get(label)) or lists.weights is not None:
                coded = CodedLists(offsets, codes, self._ids, lists.weights)
                exploded = exploded or coded.explode(np.arange(len(of_rows), dtype=np.int32))
                self._add_fractions(label, exploded, of_rows, weights, own)
                continue
            if are_scalars:
                _count_scalars(codes, of_rows, self.counts[label])
            else:
                _count(offsets, codes, of_rows, self.counts[label])
            if self.weights is not None and limbs is not None:
                _weigh(offsets, codes, of_rows, limbs, self.weights[label])
        return codes

    def _add_fractions(
        self,
        label: int,
        lists: Exploded,
        classes: Ints,
        weights: Floats | None,
        fractions: Fractions | None,
    ) -> None:
        """Divides each occurrence between the negative and the positive class of its row's part."""
        if self.fractions is None:
            self.fractions = np.zeros((*self.counts.shape, 2))
        labels = labels_of(classes)
        sizes, shares = occurrence_sizes(lists, labels, fractions)
        negative = np.where(classes == BARRED, BARRED, classes - labels)[lists.rows]
        for cells, amounts in ((negative, sizes * (1 - shares)), (negative + 1, sizes * shares)):
            _add(lists.codes, cells, _limbs(amounts, 1.0), self.fractions[label])
            if self.weights is not None and weights is not None and self._largest_weight:
                limbs = _limbs(amounts * weights[lists.rows], self._largest_weight)
                _add(lists.codes, cells, limbs, self.weights[label])


def _limbs(weights: Floats, largest: float) -> Floats:
    """Splits each weight into two fixed-point parts, whose sums are exact in any order.

    So a result does not depend on the tiles or the reader, up to 2^32 occurrences of an ID.
    """
    shift = _LIMB_BITS - np.frexp(largest)[1]
    scaled = np.ldexp(weights, shift)
    high = scaled.round()
    low = np.ldexp(np.ldexp(scaled - high, _LIMB_BITS + 1).round(), -_LIMB_BITS - 1)
    return np.asarray(np.ldexp(np.stack([high, low], axis=1), -shift))


def distinct_count(registers: Registers) -> int:
    """Ertl's improved HyperLogLog estimator, which needs no correction for small counts."""
    size, filled = len(registers), np.bincount(registers)
    if filled[0] == size:
        return 0
    doublings = 2.0 ** np.arange(1, 64)
    empty = filled[0] / size
    for_empty = size * (empty + (empty**doublings * doublings / 2).sum())
    harmonic = for_empty + (filled[1:] / doublings[: len(filled) - 1]).sum()
    return round(float(size**2 / (2 * np.log(2) * harmonic)))


# Indexes below are unsigned, which spares each lookup numba's check for a negative one.


@compiled
def _mixed(value: int) -> np.uint64:
    """SplitMix64's finaliser. A sketch needs every bit to be random, also for consecutive IDs."""
    mixed = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@compiled
def _sketch(values: Ints, codes: Ints, other: int, registers: Registers) -> None:
    """Adds the values whose code is `other`. They are gathered first, which takes no branch."""
    unknown, size = np.empty(len(values) + 1, np.int64), np.uint64(0)
    for at in range(len(values)):
        unknown[size] = values[at]
        size += np.uint64(codes[at] == other)
    for value in unknown[:size]:
        mixed = _mixed(value)
        rest = np.int64(mixed & np.uint64((1 << (64 - _SKETCH_BITS)) - 1)) | 1
        # A float's exponent gives the place of the highest bit that is set.
        highest = (np.float64(rest).view(np.int64) >> 52) - _EXPONENT_OF_ONE
        register = mixed >> np.uint64(64 - _SKETCH_BITS)
        registers[register] = max(registers[register], 64 - _SKETCH_BITS - highest)


@compiled
def _count_scalars(codes: Ints, classes: Ints, cells: Ints) -> None:
    for row in range(len(codes)):
        cells[np.uint32(codes[row]), np.uint8(classes[row])] += 1


@compiled
def _count(offsets: Ints, codes: Ints, classes: Ints, cells: Ints) -> None:
    # A loop over each list would stall at every row, since its length cannot be predicted. So the
    # first place of each list is marked with its class, and one flat loop carries that along.
    marks = np.full(len(codes) + 1, -1, np.int8)
    for row in range(len(classes)):
        marks[np.uint32(offsets[row])] = classes[row]
        cells[PLACEHOLDER_CODE, np.uint8(classes[row])] += offsets[row] == offsets[row + 1]
    current = np.int8(0)
    for at in range(len(codes)):
        current = current if marks[at] < 0 else marks[at]
        cells[np.uint32(codes[at]), np.uint8(current)] += 1


@compiled
def _weigh(offsets: Ints, codes: Ints, classes: Ints, limbs: Floats, cells: Floats) -> None:
    for row in range(len(classes)):
        for limb in range(2):
            if offsets[row] == offsets[row + 1]:
                cells[PLACEHOLDER_CODE, classes[row], limb] += limbs[row, limb]
            for at in range(offsets[row], offsets[row + 1]):
                cells[np.uint32(codes[at]), np.uint8(classes[row]), limb] += limbs[row, limb]


@compiled
def _add(codes: Ints, classes: Ints, limbs: Floats, cells: Floats) -> None:
    for at in range(len(codes)):
        for limb in range(2):
            cells[np.uint32(codes[at]), np.uint8(classes[at]), limb] += limbs[at, limb]
