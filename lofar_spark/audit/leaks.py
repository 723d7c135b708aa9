"""Finds the columns that seem to be known only after the outcome.

A high score is no evidence, since one strong ID beside weak ones is usual. What marks an outcome is
that one yes-or-no question about it nearly answers the label, or in some rows leaves no doubt.
"""

import numpy as np

from lofar_spark.columns.name_words import is_outcome
from lofar_spark.estimator.lists import PLACEHOLDER, PLACEHOLDER_CODE, CodedLists
from lofar_spark.estimator.results import FeatureScore
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.sample import UNLABELLED, Role, Sample

_CERTAIN_AUC = 0.99
_FEW_VALUES = 8
_HIGH_GAIN, _LARGE_GAIN = 0.4, 0.1
"""In NE. KuaiRand's `long_view` gains 0.5 for a click, and its best true feature 0.07."""

_FEW_NEGATIVES, _FEW_POSITIVES, _EXPECTED_ROWS = 0.02, 0.001, 100
"""Rows are certain if they hold this share of the other class that chance would give them."""


def leaked_label(
    name: str, lists: CodedLists, scored: FeatureScore, sample: Sample, is_dense: bool
) -> str | None:
    """The first label that this column may leak. The IDs of a dense input are its quantiles."""
    rows = np.flatnonzero(sample.roles <= Role.SCORE).astype(np.int32)
    exploded, vocabulary = lists.explode(rows), scored.profile.vocabulary
    is_scalar = len(exploded.codes) == len(rows)
    values = exploded.codes[exploded.offsets[:-1]]
    if is_dense:
        values = lists.ids[values] - PLACEHOLDER
    elif not is_scalar or vocabulary > _FEW_VALUES:
        # Among many IDs some are certain by right, so they are not asked about one by one.
        values = presence_of(values)
    for label, result in scored.labels.items():
        if is_scalar and 0 < vocabulary <= 2 and is_outcome(name):
            return label
        if result.weight_error and result.score <= 2 * result.weight_error:
            continue
        if result.quality.auc >= _CERTAIN_AUC or _is_telling(values, rows, sample, label, is_dense):
            return label
    return None


def presence_of(codes: Ints) -> Ints:
    """Tells apart no ID, the commonest ID, which often stands for none, and all the others."""
    return np.where(codes == PLACEHOLDER_CODE, 0, 1 + (codes != commonest(codes)))


def commonest(codes: Ints) -> int:
    return 1 + int(np.bincount(codes, minlength=2)[1:].argmax())


def _is_telling(values: Ints, rows: Ints, sample: Sample, label: str, is_ordered: bool) -> bool:
    """Asks if a row has each value or, of ordered ones, if it is missing or past each threshold.

    Rows that are never positive may be a dead placement, so that answer must also gain much.
    """
    is_labelled = sample.labels[label][rows] != UNLABELLED
    values, outcomes = values[is_labelled], sample.outcomes(label, rows[is_labelled])
    weights = outcomes.weights / outcomes.total_weight
    sums = np.array(
        [np.bincount(values, own) for own in (None, weights, weights * outcomes.positive)]
    )
    if is_ordered:
        sums = np.hstack([sums[:, :1], sums[:, 1:].cumsum(axis=1), sums[:, :0:-1].cumsum(axis=1)])
    counts, shares, positives = sums
    rate, plain_rate = outcomes.positive_rate, float(outcomes.positive.mean())
    gains = 1 - (_loss(shares, positives) + _loss(1 - shares, rate - positives)) / outcomes.entropy
    is_always = shares - positives < _FEW_NEGATIVES * (1 - rate) * shares
    is_always &= counts * (1 - plain_rate) > _EXPECTED_ROWS
    is_never = (positives < _FEW_POSITIVES * rate * shares) & (counts * plain_rate > _EXPECTED_ROWS)
    return bool((is_always | (gains > np.where(is_never, _LARGE_GAIN, _HIGH_GAIN))).any())


def _loss(shares: Floats, positives: Floats) -> Floats:
    """The log loss of predicting these rows' own rate."""
    rates = (positives / shares.clip(1e-12)).clip(1e-12, 1 - 1e-12)
    return np.asarray(-shares * (rates * np.log(rates) + (1 - rates) * np.log1p(-rates)))
