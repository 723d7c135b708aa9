"""A term of the model: a feature, a binned dense input or an interaction, as a sparse matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.joint.fitting.newton import Derivatives
from lofar_spark.estimator.lists import Exploded, count_codes
from lofar_spark.metrics import Floats, Ints, Singles

Arrays = dict[str, np.ndarray]

BUCKETS = 32
MIN_OCCURRENCES = 2
RANK = 8
"""The length of the vectors in an affinity."""

_NEW_ROW = 1 << 15
_DROPPED_BITS, _TOP_BITS = 13, 0x3000_0000
SHARES = (np.arange(2 * _NEW_ROW) % _NEW_ROW << _DROPPED_BITS | _TOP_BITS).astype("i4").view("f4")
"""The share that each mark stands for: a float32 from 2⁻³¹ to 1, with 11 significant bits."""


@dataclass(frozen=True)
class Term:
    """Entry i gives the share `SHARES[marks[i]]` of its row's mean to `codes[i]`.

    A mark's top bit begins a new row. So an entry takes four to six bytes, and is used as stored.
    `inputs` is a number for each row that enters with a slope: a feature's mean background log
    odds, or the product of an affinity.
    """

    marks: np.ndarray
    codes: np.ndarray
    rows: int
    width: int
    inputs: Singles | None = None
    # Newton's error is the square of its last step, and the loss that is left the square of that.
    max_steps: ClassVar[int] = 6
    small_step: ClassVar[float] = 0.032

    @classmethod
    def of(cls, lists: Exploded, own: Ints) -> "Term":
        """A term whose codes are places among `own`.

        The other IDs share one more, as they share a row of an embedding table. The code after
        the last of `lists` stands for new IDs, which share yet another.
        """
        code_of = np.full(lists.code_count + 1, len(own), np.int32)
        code_of[own], code_of[-1] = np.arange(len(own)), len(own) + 1
        if lists.weights is None:
            totals = np.diff(lists.offsets).astype(np.float32)
        else:
            totals = np.add.reduceat(lists.weights, lists.offsets[:-1])
        entries = _merged(lists.rows, lists.codes, lists.weights, totals, code_of)
        return cls._of_entries(*entries, len(totals))

    @classmethod
    def of_scalars(cls, codes: Ints) -> "Term":
        whole_row = _marks(np.full(1, -1, np.float32))
        return cls._of_entries(whole_row.repeat(len(codes)), codes, len(codes))

    @classmethod
    def _of_entries(cls, marks: np.ndarray, codes: Ints, rows: int) -> "Term":
        width = int(codes.max()) + 1
        return cls(marks, codes.astype(np.uint16 if width <= 1 << 16 else np.uint32), rows, width)

    @classmethod
    def unpacked(cls, packed: Arrays) -> "Term":
        return cls(packed["marks"], packed["codes"], *packed["shape"].tolist())

    def packed(self) -> Arrays:
        return {
            "marks": self.marks,
            "codes": self.codes,
            "shape": np.array([self.rows, self.width]),
        }

    @property
    def mean_share(self) -> float:
        return self.rows / len(self.codes)

    @cached_property
    def offsets(self) -> Ints:
        return np.append(np.flatnonzero(self.marks >= _NEW_ROW), len(self.marks))

    def between(self, start: int, stop: int) -> "Term":
        entries = slice(self.offsets[start], self.offsets[stop])
        return Term(self.marks[entries], self.codes[entries], stop - start, self.width)

    def take(self, rows: Ints) -> "Term":
        starts, ends = self.offsets[rows], self.offsets[rows + 1]
        return Term(*_spans(self.marks, self.codes, starts, ends), len(rows), self.width)

    def times(self, coefficients: Floats, intercept: float = 0.0) -> Singles:
        """Each row's mean of its IDs' coefficients, plus the intercept."""
        effects, means = coefficients.astype(np.float32), np.full(self.rows, intercept, np.float32)
        _add_means(self.marks, self.codes, effects, means)
        return means

    def pooled(self, vectors: Singles) -> Singles:
        """[IDs, RANK] → [rows, RANK]."""
        return _product(self.marks, self.codes, vectors, self.rows, False)

    def sums_by_id(self, values: Singles) -> Singles:
        """[rows, RANK] → [IDs, RANK], the transpose of `pooled`."""
        return _product(self.marks, self.codes, values, self.width, True)

    def masses(self) -> Floats:
        """Each code's sum of shares."""
        ones = np.ones(self.rows, np.float32)
        return _derivative_sums(self.marks, self.codes, self.width, ones, ones)[:, 0]

    def derivatives(self, residuals: Singles, curvatures: Singles) -> Derivatives:
        """Over the first rows, as many as there are residuals."""
        sums = _derivative_sums(self.marks, self.codes, self.width, residuals, curvatures)
        gradients, diagonal, masses = sums.T
        gradient, mass = float(gradients.sum()), float(masses.sum()) + 1e-30
        means = masses / mass
        centred = diagonal - masses * means
        centred *= centred > 1e-6 * diagonal
        scale = self.mean_share**0.5
        return Derivatives(gradients - means * gradient, centred, means, scale, gradient, mass)

    def buckets(self) -> Ints:
        """For each row, the rarest of its frequent IDs. Rows with none share the last bucket."""
        return _buckets(self.marks, self.codes, self.rows)

    def crossed(self, other: "Term") -> "Term":
        return Term.of_scalars(self.buckets().astype(np.int32) * BUCKETS + other.buckets())


def frequent_codes(lists: Exploded, fit_rows: int) -> Ints:
    """The codes that repeat in the first `fit_rows` rows, by falling frequency.

    Ties go by first appearance in those rows, since the codes' own order depends on held-out rows.
    """
    codes = lists.codes[: lists.offsets[fit_rows]]
    occurrences, firsts = count_codes(codes, lists.code_count), _firsts(codes, lists.code_count)
    frequent = np.flatnonzero(occurrences >= MIN_OCCURRENCES)
    return np.asarray(codes[np.sort(firsts[frequent] - (occurrences[frequent] << 32)) & 0xFFFFFFFF])


@compiled
def _firsts(codes: Ints, code_count: int) -> Ints:
    firsts = np.zeros(code_count, np.int32)
    for at in range(len(codes) - 1, -1, -1):
        firsts[np.uint32(codes[np.uint32(at)])] = at
    return firsts


@compiled
def _merged(
    rows: Ints, codes: Ints, weights: Singles | None, totals: Singles, code_of: Ints
) -> tuple[np.ndarray, Ints]:
    """The marks and the new codes of each row's distinct IDs."""
    merged, shares = np.empty(len(codes), np.int32), np.empty(len(codes), np.float32)
    place_of = np.full(len(code_of) + 1, -1, np.int32)
    size, start, row = 0, 0, -1
    for at in range(len(codes)):
        # This is -1 where a row begins, and else 0. A branch there could not be predicted.
        begins, row = (row - rows[at]) >> 31, rows[at]
        code, start = np.uint32(code_of[np.uint32(codes[at])]), max(start, size & begins)
        share = (np.float32(1) if weights is None else weights[at]) / totals[np.uint32(row)]
        if place_of[code] < start:
            merged[np.uint32(size)], shares[np.uint32(size)] = code, share * np.float32(1 | begins)
            place_of[code], size = size, size + 1
        else:
            shares[place_of[code]] += np.copysign(share, shares[place_of[code]])
    return _marks(shares[:size]), merged[:size]


@compiled
def _marks(shares: Singles) -> np.ndarray:
    """A share is negative if it begins a row."""
    marks, bits = np.empty(len(shares), np.uint16), shares.view(np.int32)
    for at in range(len(marks)):
        size = max(bits[at] & 0x7FFF_FFFF, _TOP_BITS) + (1 << _DROPPED_BITS - 1)
        marks[at] = size >> _DROPPED_BITS & _NEW_ROW - 1 | _NEW_ROW * (bits[at] < 0)
    return marks


@compiled
def _spans(marks: Ints, codes: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    size, at = (ends - starts).sum(), 0
    own_marks, own_codes = np.empty(size, marks.dtype), np.empty(size, codes.dtype)
    for row in range(len(starts)):
        for source in range(starts[row], ends[row]):
            own_marks[at], own_codes[at], at = marks[source], codes[source], at + 1
    return own_marks, own_codes


@compiled
def _add_means(marks: np.ndarray, codes: np.ndarray, effects: Singles, means: Singles) -> None:
    row = -1
    for at in range(len(codes)):
        row += marks[at] >> 15
        means[np.uint32(row)] += SHARES[marks[at]] * effects[codes[at]]


@compiled
def _product(
    marks: np.ndarray, codes: np.ndarray, dense: Singles, length: int, is_transposed: bool
) -> Singles:
    sums, row = np.zeros((length, RANK), np.float32), -1
    for at in range(len(codes)):
        row += marks[at] >> 15
        ends = np.uint32(row), np.uint32(codes[at])
        source, target = ends if is_transposed else (ends[1], ends[0])
        share = SHARES[marks[at]]
        for k in range(RANK):
            sums[target, k] += share * dense[source, k]
    return sums


@compiled
def _derivative_sums(
    marks: np.ndarray, codes: np.ndarray, width: int, residuals: Singles, curvatures: Singles
) -> Floats:
    sums, row = np.zeros((width, 3)), -1
    for at in range(len(codes)):
        row += marks[at] >> 15
        if row == len(residuals):
            break
        code, share = codes[at], SHARES[marks[at]]
        residual, mass = share * residuals[np.uint32(row)], share * curvatures[np.uint32(row)]
        sums[code, 0] += residual
        sums[code, 1] += share * mass
        sums[code, 2] += mass
    return sums


@compiled
def _buckets(marks: np.ndarray, codes: np.ndarray, rows: int) -> Ints:
    bucket_of = np.append(np.arange(BUCKETS - 1), -1).astype(np.int8)
    rarest, row = np.full(rows, -1, np.int8), -1
    for at in range(len(codes)):
        row += marks[at] >> 15
        bucket = bucket_of[np.uint32(min(codes[at], BUCKETS - 1))]
        rarest[np.uint32(row)] = max(rarest[np.uint32(row)], bucket)
    return rarest & np.int8(BUCKETS - 1)
