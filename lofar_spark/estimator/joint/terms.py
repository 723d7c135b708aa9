"""A term of the model: a feature, a binned dense input or an interaction, as a sparse matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.metrics import Bools, Floats, Ints, Singles

Arrays = dict[str, np.ndarray]

BUCKETS = 32
MIN_OCCURRENCES = 2
RANK = 8
"""The length of the vectors in an affinity."""


@dataclass(frozen=True)
class Derivatives:
    """The likelihood's gradient and its Hessian's diagonal, for shares less their usual values.

    A frequent ID has nearly the same share of every long list. Uncentred, its effect would look
    like the intercept, and hardly move.
    """

    gradients: Floats
    curvatures: Floats
    usual_shares: Floats
    intercept_gradient: float
    intercept_curvature: float


@dataclass(frozen=True)
class Term:
    """Row `rows[i]` gives the share `shares[i]` of its mean to `codes[i]`. Rows ascend from 0.

    `inputs` is a number for each row that enters with a slope: a feature's mean background log
    odds, or the product of an affinity.
    """

    rows: Ints
    codes: Ints
    shares: Singles
    width: int
    inputs: Singles | None = None

    @classmethod
    def of_scalars(cls, codes: Ints) -> "Term":
        rows = np.arange(len(codes), dtype=np.int32)
        return cls(rows, codes.astype(np.int32), np.ones(len(codes), np.float32), codes.max() + 1)

    @classmethod
    def unpacked(cls, packed: Arrays) -> "Term":
        rows, shares = _unpack(
            packed["steps"], packed["counts"], packed["lengths"].astype(np.float32)
        )
        return cls(rows, packed["codes"].astype(np.int32), shares, int(packed["codes"].max()) + 1)

    @property
    def mean_share(self) -> float:
        return (int(self.rows[-1]) + 1) / len(self.rows)

    def row_means(self, effects: Floats) -> Singles:
        return _row_means(self.rows, self.codes, self.shares, effects.astype(np.float32))

    @cached_property
    def offsets(self) -> Ints:
        return np.append(0, np.bincount(self.rows).cumsum()).astype(np.int32)

    def pooled(self, vectors: Singles) -> Singles:
        """[IDs, RANK] → [rows, RANK]."""
        return _product(self.rows, self.codes, self.shares, vectors, int(self.rows[-1]) + 1)

    def sums_by_id(self, values: Singles) -> Singles:
        """[rows, RANK] → [IDs, RANK], the transpose of `pooled`."""
        return _product(self.codes, self.rows, self.shares, values, self.width)

    def first(self, rows: int) -> "Term":
        end = self.offsets[rows]
        return Term(self.rows[:end], self.codes[:end], self.shares[:end], self.width)

    def of_rows(self, rows: Ints) -> "Term":
        """These ascending rows, numbered from 0 again."""
        number = np.full(self.rows[-1] + 1, -1, np.int32)
        number[rows] = np.arange(len(rows))
        kept = np.flatnonzero((number >= 0)[self.rows])
        return Term(number[self.rows[kept]], self.codes[kept], self.shares[kept], self.width)

    def derivatives(self, residuals: Singles, curvatures: Singles) -> Derivatives:
        """Over the first rows, as many as there are residuals."""
        end = np.searchsorted(self.rows, np.int32(len(residuals)))
        sums = _derivative_sums(
            self.rows, self.codes[:end], self.shares, self.width, residuals, curvatures
        )
        gradients, diagonal, masses = sums.T
        total = float(masses.sum()) + 1e-30
        usual_shares = masses / total
        centred = diagonal - masses * usual_shares
        return Derivatives(
            gradients=gradients - usual_shares * gradients.sum(),
            curvatures=np.where(centred > 1e-6 * diagonal, centred, 0),
            usual_shares=usual_shares,
            intercept_gradient=float(gradients.sum()),
            intercept_curvature=total,
        )

    def buckets(self) -> Ints:
        """For each row, the rarest of its frequent IDs. Rows with none share the last bucket."""
        return _buckets(self.rows, self.codes)

    def crossed(self, other: "Term") -> "Term":
        return Term.of_scalars(self.buckets().astype(np.int32) * BUCKETS + other.buckets())


def frequent_codes(lists: Exploded, fit_rows: int) -> Ints:
    """The codes that repeat in the first `fit_rows` rows, by falling frequency.

    Ties go by first appearance in those rows, since the codes' own order depends on held-out rows.
    """
    codes = lists.codes[: lists.offsets[fit_rows]]
    occurrences, firsts = np.bincount(codes), np.full(lists.code_count, len(codes))
    np.minimum.at(firsts, codes, np.arange(len(codes)))
    frequent = np.flatnonzero(occurrences >= MIN_OCCURRENCES)
    return frequent[np.argsort(firsts[frequent] - (occurrences[frequent] << 32))]


def packed(lists: Exploded, frequent: Ints, is_new: Bools | None = None) -> Arrays:
    """A term in a few bytes an entry, whose codes are places among the `frequent` ones.

    IDs too rare to learn from share one more, as they share a row of an embedding table. The
    occurrences that `is_new` marks share yet another.
    """
    code_of = np.append(np.full(lists.code_count, len(frequent), np.int32), len(frequent) + 1)
    code_of[frequent] = np.arange(len(frequent))
    own = lists.codes if is_new is None else np.where(is_new, lists.code_count, lists.codes)
    steps, codes, counts = _merge_repeats(
        lists.rows, own, lists.weights, code_of.astype(np.int32), len(frequent) + 2
    )
    if lists.weights is None:
        counts, lengths = _narrowed(counts.astype(np.int32)), _narrowed(np.diff(lists.offsets))
    else:
        lengths = np.add.reduceat(lists.weights, lists.offsets[:-1])
    return {"steps": steps, "codes": _narrowed(codes), "counts": counts, "lengths": lengths}


def _narrowed(values: Ints) -> np.ndarray:
    return values.astype(np.min_scalar_type(values.max()))


@compiled
def _merge_repeats(
    rows: Ints, codes: Ints, weights: Singles | None, code_of: Ints, width: int
) -> tuple[Ints, Ints, np.ndarray]:
    """Each row's distinct codes with their counts or weights. `steps` is 1 where a row begins."""
    steps = np.zeros(len(codes), np.int8)
    merged, counts = np.zeros(len(codes), np.int32), np.zeros(len(codes), np.float32)
    place_of = np.full(width, -1, np.int32)
    size, start, row = 0, 0, -1
    for at in range(len(codes)):
        code, is_first = np.uint32(code_of[np.uint32(codes[at])]), rows[at] != row
        start, row = size if is_first else start, rows[at]
        if place_of[code] < start:
            steps[size], merged[size], place_of[code] = is_first, code, size
            size += 1
        counts[np.uint32(place_of[code])] += np.float32(1) if weights is None else weights[at]
    return steps[:size], merged[:size], counts[:size]


@compiled
def _unpack(steps: Ints, counts: Ints, lengths: Singles) -> tuple[Ints, Singles]:
    rows, shares, row = np.empty(len(steps), np.int32), np.empty(len(steps), np.float32), -1
    for at in range(len(steps)):
        row += steps[at]
        rows[at], shares[at] = row, np.float32(counts[at]) / lengths[np.uint32(row)]
    return rows, shares


@compiled
def _row_means(rows: Ints, codes: Ints, shares: Singles, effects: Singles) -> Singles:
    means = np.zeros(rows[-1] + 1, np.float32)
    for at in range(len(codes)):
        means[np.uint32(rows[at])] += shares[at] * effects[np.uint32(codes[at])]
    return means


@compiled
def _product(targets: Ints, sources: Ints, shares: Singles, dense: Singles, length: int) -> Singles:
    """A sparse matrix in coordinate form, times a dense one."""
    sums = np.zeros((length, RANK), np.float32)
    for at in range(len(shares)):
        target, source = np.uint32(targets[at]), np.uint32(sources[at])
        for k in range(RANK):
            sums[target, k] += shares[at] * dense[source, k]
    return sums


@compiled
def _derivative_sums(
    rows: Ints, codes: Ints, shares: Singles, width: int, residuals: Singles, curvatures: Singles
) -> Floats:
    sums = np.zeros((width, 3))
    for at in range(len(codes)):
        row, code, share = np.uint32(rows[at]), np.uint32(codes[at]), shares[at]
        sums[code, 0] += share * residuals[row]
        sums[code, 1] += share * share * curvatures[row]
        sums[code, 2] += share * curvatures[row]
    return sums


@compiled
def _buckets(rows: Ints, codes: Ints) -> Ints:
    rarest = np.full(rows[-1] + 1, -1, np.int8)
    for at in range(len(codes)):
        row = np.uint32(rows[at])
        rarest[row] = max(rarest[row], codes[at] if codes[at] < BUCKETS - 1 else -1)
    rarest[rarest < 0] = BUCKETS - 1
    return rarest
