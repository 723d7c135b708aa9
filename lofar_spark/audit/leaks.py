"""Finds the columns that seem to be known only after the outcome.

A high score is no evidence, since one strong ID beside weak ones is usual. What marks an outcome is
that one yes-or-no question about it nearly answers the label, or in some rows leaves no doubt.
"""

from functools import lru_cache

import numpy as np

from lofar_spark.audit.timeline import truth_and_weights
from lofar_spark.columns.name_words import is_outcome
from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import PLACEHOLDER, PLACEHOLDER_CODE, CodedLists, count_codes
from lofar_spark.estimator.results import FeatureScore
from lofar_spark.metrics import Floats, Ints, Singles
from lofar_spark.runs.sample import Role, Sample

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
    (rows, outcomes), vocabulary = _training_outcomes(sample), scored.profile.vocabulary
    codes = lists.first_codes(rows)
    has_few = vocabulary <= _FEW_VALUES and np.diff(lists.offsets)[rows].max() <= 1
    if is_dense:
        values = lists.ids - PLACEHOLDER
    elif has_few:
        values = np.arange(len(lists.ids))
    else:
        # Among many IDs some are certain by right, so they are not asked about one by one.
        values = presence_of(codes, len(lists.ids))
    for label, result in scored.labels.items():
        if has_few and 0 < vocabulary <= 2 and is_outcome(name):
            return label
        if result.weight_error and result.score <= 2 * result.weight_error:
            continue
        sums = _sums_by_value(codes, values.astype(np.uint32), *outcomes[label])
        if result.quality.auc >= _CERTAIN_AUC or _is_telling(sums, is_dense):
            return label
    return None


def presence_of(codes: Ints, code_count: int) -> Ints:
    """By code: 0 for no ID, 1 for the commonest ID, which often stands for none, and else 2."""
    kinds = np.full(code_count + 1, 2)
    kinds[PLACEHOLDER_CODE], kinds[commonest(codes, code_count)[0]] = 0, 1
    return kinds


def commonest(codes: Ints, code_count: int) -> tuple[int, float]:
    """The commonest code but for the placeholder's, and its share of all."""
    counts = count_codes(codes, code_count + 1)[1:]
    return 1 + int(counts.argmax()), counts.max() / len(codes)


@lru_cache(maxsize=1)
def _training_outcomes(sample: Sample) -> tuple[Ints, dict[str, tuple[Singles, Singles]]]:
    """The `fit` and `score` rows, with each label's truth and weights. It serves all columns."""
    rows, outcomes = np.flatnonzero(sample.roles <= Role.SCORE).astype(np.int32), {}
    for label in sample.labels:
        truth, weights = truth_and_weights(sample, label, rows)
        outcomes[label] = truth.astype(np.float32), weights.astype(np.float32)
    return rows, outcomes


@compiled
def _sums_by_value(codes: Ints, values: Ints, truth: Singles, weights: Singles) -> Floats:
    """[4, values]: the labelled rows and the positives among them, plain and then weighted."""
    sums = np.zeros((values.max() + 1, 4))
    for row in range(len(codes)):
        value, is_labelled = values[np.uint32(codes[row])], weights[row] > 0
        sums[value, 0] += is_labelled
        sums[value, 1] += truth[row]
        sums[value, 2] += weights[row]
        sums[value, 3] += weights[row] * truth[row]
    return sums.T


def _is_telling(sums: Floats, is_ordered: bool) -> bool:
    """Asks if a row has each value or, of ordered ones, if it is missing or past each threshold.

    Rows that are never positive may be a dead placement, so that answer must also gain much.
    """
    rows, positive_rows, weight, positive_weight = sums.sum(axis=1)
    if is_ordered:
        sums = np.hstack([sums[:, :1], sums[:, 1:].cumsum(axis=1), sums[:, :0:-1].cumsum(axis=1)])
    counts, shares, positives = sums[0], sums[2] / weight, sums[3] / weight
    rate, plain_rate = positive_weight / weight, positive_rows / rows
    losses = _loss(shares, positives) + _loss(1 - shares, rate - positives)
    gains = 1 - losses / _loss(np.ones(1), rate)
    is_always = shares - positives < _FEW_NEGATIVES * (1 - rate) * shares
    is_always &= counts * (1 - plain_rate) > _EXPECTED_ROWS
    is_never = (positives < _FEW_POSITIVES * rate * shares) & (counts * plain_rate > _EXPECTED_ROWS)
    return bool((is_always | (gains > np.where(is_never, _LARGE_GAIN, _HIGH_GAIN))).any())


def _loss(shares: Floats, positives: Floats) -> Floats:
    """The log loss of predicting these rows' own rate."""
    rates = (positives / shares.clip(1e-12)).clip(1e-12, 1 - 1e-12)
    return np.asarray(-shares * (rates * np.log(rates) + (1 - rates) * np.log1p(-rates)))
