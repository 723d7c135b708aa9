"""How one feature's effects, as the teaching rows have them, covary with the label in judging rows.

That needs only each ID's counts. The sample adds what counts lack: which IDs share a row.
"""

from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.joint.fitting.effects import empirical_bayes_ridge
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, Exploded
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.estimator.pooled_counts import OCCURRENCES, add_pooled_counts, no_pooled_counts
from lofar_spark.estimator.rows import FIRST_BLOCK, TEACHING, VALIDATING, PooledRows
from lofar_spark.metrics import Floats

_MIN_MORE_ROWS = 2.0
"""With fewer judging rows than this for each `score` row, the sample's own search says as much."""
_STRAY_SHARE = 0.02
"""The share of the rows whose IDs the weights may always fail to account for."""


@dataclass(frozen=True)
class Covariance:
    """Of the label with a feature's effects, which are scaled to a variance of 1.

    `bend` is the gain in log loss over its quadratic approximation. There were `more_rows` judging
    rows for each `score` row, and the share `untaught` of them had IDs that no teaching row had.
    The last two are the covariance in the validation rows, as it would be at the judging rows'
    positive `rate`, or NaN if there are none.
    """

    value: float
    error: float
    bend: float
    more_rows: float
    untaught: float
    rate: float
    validated: float = np.nan
    validated_error: float = np.nan


def covariance_of(
    lists: Exploded, rows: PooledRows, counted: Floats
) -> tuple[Covariance, Floats] | None:
    """With it come the effects of the `score` rows and of the validation rows, which follow them.

    `counted` are the pooled counts outside the sample. Their last code stands for all other IDs.
    """
    sampled = no_pooled_counts(len(counted))
    add_pooled_counts(sampled, lists.offsets, lists.codes, lists.weights, rows)
    cells, score_mass = counted + sampled, sampled[:, FIRST_BLOCK:].sum()
    # The chances below are those of being in a `fit` or a `score` row.
    is_other = np.ones(len(cells), np.bool_)
    is_other[lists.codes[(rows.slots != VALIDATING)[lists.rows]]] = False
    is_other[PLACEHOLDER_CODE] = False
    others, cells[is_other] = cells[is_other].sum(axis=0), 0
    cells[-1] = others
    blocks, teaching = cells[:, FIRST_BLOCK:].sum(axis=0), cells[:, TEACHING].sum(axis=0)
    total = blocks.sum()
    if not (0 < _MIN_MORE_ROWS * score_mass <= total and blocks.sum(0).all() and teaching.all()):
        return None
    chances = _chances(cells[:, OCCURRENCES], sampled[:, OCCURRENCES].sum(axis=0))
    judging = cells[:-1, FIRST_BLOCK:]
    masses = judging.sum(axis=2)
    # Each block has its own base rate, so nothing gains by following the time.
    residuals = judging[:, :, 1] - masses * (blocks[:, 1] / blocks.sum(axis=1).clip(1e-300))
    if (alike := _stands_for(chances, masses.sum(axis=1), total)) is None:
        return None
    weights, rate = alike * masses.sum(axis=1) / total, float(blocks[:, 1].sum() / total)

    sizes = rows.sizes * (rows.labels >= 0) * (rows.slots != VALIDATING)
    noise = _noise(rows, sizes, sampled, cells)
    effects = _effects(cells[:, TEACHING], noise * _mean_share(lists))
    effects -= np.average(effects, weights=weights + 1e-300)
    is_score = rows.slots >= FIRST_BLOCK
    of_rows = aggregate(effects, lists, "mean")
    by_id = float(sampled[:-1, FIRST_BLOCK:].sum(axis=(1, 2)) @ np.square(effects))
    # A mean over a list varies less than its IDs do.
    dilution = float(sizes[is_score] @ np.square(of_rows[is_score])) / by_id if by_id > 0 else 1.0
    effects_variance = float(weights @ np.square(effects))
    error, more_rows = (noise / total) ** 0.5, float(total / score_mass)
    untaught = float(weights @ (cells[:-1, TEACHING].sum(axis=1) == 0))
    of_rows = of_rows[rows.slots != TEACHING]
    if (deviation := (dilution * effects_variance) ** 0.5) < 1e-9:
        return Covariance(0.0, 0.0, 1.0, more_rows, untaught, rate), 0 * of_rows

    scale = (alike * effects / deviation / total)[:, None]
    value = float((scale * residuals).sum())
    fitted = value * deviation / effects_variance * effects[:, None] * masses
    within = np.square(scale * (residuals - fitted)).sum(axis=1)
    between = np.square((scale * (residuals - fitted / 2)).sum(axis=1))
    # Rows that share an ID and a block may be one session, and a rare ID was drawn by chance.
    clustered = float(chances @ within + (1 - chances) @ between) ** 0.5
    # So may rows of different IDs, which only the blocks' totals can show.
    by_block = (scale * (residuals - fitted)).sum(axis=0)[blocks.any(axis=1)]
    of_blocks = float(len(by_block) * by_block.var(ddof=1)) ** 0.5 if len(by_block) > 1 else 0.0
    error = max(error, clustered, of_blocks)
    bend = _bend(rate, value * effects / effects_variance**0.5, weights)
    validated = _validated(cells[:, VALIDATING], alike * effects / deviation, blocks.sum(0), error)
    covariance = Covariance(value, error, bend, more_rows, untaught, rate, *validated)
    return covariance, of_rows / deviation


def _validated(cells: Floats, effects: Floats, judged: Floats, error: float) -> tuple[float, float]:
    """Takes the gap between the positives' and the negatives' mean effect, as a case-control study.

    So it does not matter at what rate each class was drawn. Rows are as clustered as the `judged`.
    """
    totals, rate = cells.sum(axis=0), judged[1] / judged.sum()
    if not totals.all():
        return np.nan, np.nan
    of_negatives, of_positives = effects @ cells[:-1] / totals
    variance_ratio = (1 / totals).sum() / (1 / judged).sum()
    return rate * (1 - rate) * (of_positives - of_negatives), error * variance_ratio**0.5


def _chances(occurrences: Floats, sampled: Floats) -> Floats:
    """Each ID's chance to be in the sample, which may favour positives."""
    shares = (sampled / occurrences.sum(axis=0).clip(1)).clip(max=1 - 1e-9)
    chances = -np.expm1(occurrences[:-1] @ np.log1p(-shares))
    chances[PLACEHOLDER_CODE] = 1
    return np.where(chances > 0, chances, 1.0)


def _stands_for(chances: Floats, masses: Floats, total: float) -> Floats | None:
    """For how many of the source's IDs each counted one stands (Horvitz and Thompson).

    The weights are calibrated, so that the IDs that were not counted get their known mass. If
    that takes much, the rows were not drawn one by one, and the chances are not known.
    """
    others = 1 / chances - 1
    expected, lacking = float(others @ masses), max(float(total - masses.sum()), 0)
    if abs(lacking - expected) > max(min(lacking, expected), _STRAY_SHARE * total):
        return None
    return np.asarray(1 + others * (lacking / expected if expected > 0 else 0))


def _noise(rows: PooledRows, sizes: Floats, sampled: Floats, cells: Floats) -> float:
    """The variance that a unit of mass adds to a sum of labels."""
    everywhere, here = (own[:, OCCURRENCES].sum(axis=0) for own in (cells, sampled))
    weights = sizes * (everywhere / here.clip(1))[rows.labels.clip(0)]
    errors = rows.shares - np.average(rows.shares, weights=weights)
    return float(np.average(sizes * np.square(errors), weights=weights))


def _mean_share(lists: Exploded) -> float:
    lengths = np.diff(lists.offsets)[lists.codes[lists.offsets[:-1]] != PLACEHOLDER_CODE]
    return float(np.mean(1 / lengths)) if len(lengths) else 1.0


def _effects(teaching: Floats, noise: float) -> Floats:
    """Each ID's rate, shrunk by empirical Bayes towards that of all rows that have an ID."""
    masses, positives = teaching.sum(axis=1), teaching[:, 1]
    rate = positives.sum() / masses.sum()
    present = (positives[1:].sum() + rate * noise) / (masses[1:].sum() + noise)
    spread = rate * (1 - rate)
    gradients, curvatures = (positives - present * masses)[:-1], masses[:-1]
    unit = spread / max(noise, 1e-300)
    ridge = empirical_bayes_ridge(unit * gradients[1:], unit * spread * curvatures[1:], 1.0)
    effects = gradients / (curvatures + ridge / unit / spread)
    # An empty list is no ID like the others, so its rate is not shrunk with theirs.
    effects[PLACEHOLDER_CODE] = gradients[0] / (curvatures[0] + noise / spread**2 + 1e-300)
    return np.asarray(effects)


def _bend(rate: float, changes: Floats, weights: Floats) -> float:
    rates = (rate + changes).clip(1e-12, 1 - 1e-12)
    exact = weights @ (
        rates * np.log(rates / rate) + (1 - rates) * np.log((1 - rates) / (1 - rate))
    )
    quadratic = weights @ np.square(changes) / (2 * rate * (1 - rate))
    return float(exact / quadratic) if quadratic > 1e-12 else 1.0
