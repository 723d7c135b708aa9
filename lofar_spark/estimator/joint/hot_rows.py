"""What is left of a gain when only a feature's hottest IDs keep an embedding row of their own."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lofar_spark.estimator.hot_ids import places_among_equals
from lofar_spark.estimator.joint.fitting.effects import Fit, fit_term
from lofar_spark.estimator.joint.fitting.prediction import Prediction
from lofar_spark.estimator.joint.fitting.terms import Term
from lofar_spark.estimator.joint.results import ROW_SHARES, Gain, RowCurve
from lofar_spark.estimator.lists import PLACEHOLDER_CODE
from lofar_spark.estimator.match_cells import NO_MATCH
from lofar_spark.metrics import Floats, Ints, Singles

STEPS = len(ROW_SHARES)
_BANDS_IN_A_DOUBLING = 16


def depths_of(ids: Ints, in_fit: Ints, totals: Ints, fit_share: float) -> Ints:
    """For each ID, at how many of `ROW_SHARES` it is hot. A hash decides between equal counts.

    `totals` count the `fit` and background rows, of which the first hold `fit_share` of all IDs.
    The sample misses many of the source's rare IDs, so each ID in it stands for as many as one over
    its chance to be there (the Horvitz-Thompson estimator).
    """
    bands = (_BANDS_IN_A_DOUBLING * np.log2(totals.clip(1), dtype=np.float32)).astype(np.intp)
    is_counted = in_fit > 0
    is_counted[PLACEHOLDER_CODE] = False
    sampled = np.bincount(bands, is_counted)
    counts = np.exp2(np.arange(len(sampled)) / _BANDS_IN_A_DOUBLING)
    alike = sampled / (1 - (1 - fit_share) ** counts)
    hotter = alike.sum() - alike.cumsum()
    places = hotter[bands] + alike[bands] * places_among_equals(ids)
    depths = np.zeros(len(ids), np.int8)
    for share in ROW_SHARES:
        depths += (places < share * alike.sum()) & (totals > 0)
    depths[PLACEHOLDER_CODE] = STEPS
    return depths


def hot_lookups(depths: Ints, occurrences: Ints) -> RowCurve:
    """The share of these occurrences whose ID is hot. It stands in where no gain is measured."""
    counts = np.bincount(depths[1:], occurrences[1:], STEPS + 1)
    return _rounded(1 - counts.cumsum()[:STEPS] / max(counts.sum(), 1))


def pooling_changes(term: Term, depths: Ints, values: Floats) -> Singles:
    """[STEPS, rows]: how each row's mean of `values` moves when cold IDs get their mean value."""
    masses, depths, values = term.masses(), depths[: term.width], values[: term.width]
    sums, totals = (np.bincount(depths, own, STEPS).cumsum() for own in (masses * values, masses))
    means = sums / (totals + 1e-30)
    return np.array([term.times((depths <= at) * (means[at] - values)) for at in range(STEPS)])


def own_curve(
    term: Term, depths: Ints, input_changes: Singles | None, before: Prediction, fit: Fit
) -> RowCurve:
    """Gives the cold IDs their mean effect, and their mean background input. Nothing is refitted.

    `input_changes` are the `pooling_changes` of that input.
    """
    fit_rows = before.training.fit_rows
    changes = pooling_changes(term.between(fit_rows, term.rows), depths, fit.effects.values)
    if input_changes is not None:
        changes += np.float32(fit.effects.slope) * input_changes.reshape(changes.shape)
    logits, gains = fit.prediction.logits.copy(), []
    for change in changes:
        np.add(fit.prediction.logits[fit_rows:], change, out=logits[fit_rows:])
        gains.append(replace(fit.prediction, logits=logits).gain_over(before))
    return _curve(gains, fit.prediction.gain_over(before))


def match_curve(cells: Ints, depths: Ints, before: Prediction, whole: Gain) -> RowCurve:
    """Fits a match again without the rows whose matching ID is cold. `depths` are of that ID."""
    terms = (Term.of_scalars(np.where(depths > step, cells, NO_MATCH)) for step in range(STEPS))
    return _curve((fit_term(term, before).prediction.gain_over(before) for term in terms), whole)


def _curve(gains: Iterable[Gain], whole: Gain) -> RowCurve:
    """Fewer rows are never credited with more gain."""
    shares = np.array([gain.expected for gain in gains]) / max(whole.expected, 1e-30)
    return _rounded(np.minimum.accumulate(shares.clip(0, 1)))


def _rounded(shares: Floats) -> RowCurve:
    return tuple(shares.round(4).tolist())
