"""A term of the model: a feature, a binned dense input or a cross, as a sparse matrix."""

from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.metrics import Floats, Ints, Singles

Arrays = dict[str, np.ndarray]

BUCKETS = 32
MIN_OCCURRENCES = 2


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

    `background` has each row's mean background log odds, if the feature has any.
    """

    rows: Ints
    codes: Ints
    shares: Singles
    width: int
    background: Singles | None = None

    @classmethod
    def of_scalars(cls, codes: Ints) -> "Term":
        rows = np.arange(len(codes), dtype=np.int32)
        return cls(rows, codes.astype(np.int32), np.ones(len(codes), np.float32), codes.max() + 1)

    @classmethod
    def unpacked(cls, packed: Arrays) -> "Term":
        rows, shares = _unpack(packed["steps"], packed["counts"].astype(np.float32))
        return cls(rows, packed["codes"].astype(np.int32), shares, int(packed["codes"].max()) + 1)

    @property
    def mean_share(self) -> float:
        return (int(self.rows[-1]) + 1) / len(self.rows)

    def row_means(self, effects: Floats) -> Singles:
        return _row_means(self.rows, self.codes, self.shares, effects.astype(np.float32))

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


def packed(lists: Exploded, fit_rows: int) -> Arrays:
    """A term in a few bytes an entry. The first `fit_rows` rows are those that are fitted.

    Codes go by falling frequency. IDs too rare to learn from share one, as they share a row of an
    embedding table, and so it also stands for those never seen.
    """
    occurrences = np.bincount(lists.codes[: lists.offsets[fit_rows]], minlength=lists.code_count)
    code_of = np.empty(lists.code_count, np.int32)
    code_of[np.argsort(-occurrences, kind="stable")] = np.arange(lists.code_count)
    rare = int(np.count_nonzero(occurrences >= MIN_OCCURRENCES))
    steps, codes, counts = _merge_repeats(lists.rows, lists.codes, code_of.clip(max=rare), rare + 1)
    return {"steps": steps, "codes": _narrowed(codes), "counts": _narrowed(counts)}


def _narrowed(values: Ints) -> np.ndarray:
    return values.astype(np.min_scalar_type(values.max()))


@compiled
def _merge_repeats(rows: Ints, codes: Ints, code_of: Ints, width: int) -> tuple[Ints, Ints, Ints]:
    """Each row's distinct codes with their counts. `steps` is 1 where a row begins."""
    steps = np.zeros(len(codes), np.int8)
    merged, counts = np.zeros((2, len(codes)), np.int32)
    place_of = np.full(width, -1, np.int32)
    size, start, row = 0, 0, -1
    for at in range(len(codes)):
        code, is_first = np.uint32(code_of[np.uint32(codes[at])]), rows[at] != row
        start, row = size if is_first else start, rows[at]
        if place_of[code] < start:
            steps[size], merged[size], place_of[code] = is_first, code, size
            size += 1
        counts[np.uint32(place_of[code])] += 1
    return steps[:size], merged[:size], counts[:size]


@compiled
def _unpack(steps: Ints, counts: Singles) -> tuple[Ints, Singles]:
    rows, lengths, row = np.empty(len(steps), np.int32), np.zeros(len(steps), np.float32), -1
    for at in range(len(steps)):
        row += steps[at]
        rows[at] = row
        lengths[np.uint32(row)] += counts[at]
    for at in range(len(steps)):
        counts[at] /= lengths[np.uint32(rows[at])]
    return rows, counts


@compiled
def _row_means(rows: Ints, codes: Ints, shares: Singles, effects: Singles) -> Singles:
    means = np.zeros(rows[-1] + 1, np.float32)
    for at in range(len(codes)):
        means[np.uint32(rows[at])] += shares[at] * effects[np.uint32(codes[at])]
    return means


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
