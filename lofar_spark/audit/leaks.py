"""Finds the columns that seem to be known only after the outcome.

A high score is no evidence, since one strong ID beside weak ones is usual. What marks an outcome is
that a few values predict the label, or that some value leaves no doubt about it.
"""

import numpy as np

from lofar_spark.columns.name_words import is_outcome
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, CodedLists
from lofar_spark.estimator.results import FeatureScore, LabelScore
from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import UNLABELLED, Role, Sample

_CERTAIN_AUC = 0.99
_FEW_VALUES = 8
_HIGH_SCORE, _LARGE_SCORE = 0.35, 0.1
"""KuaiRand's `long_view` scores 0.5 for a click. Its best true feature scores 0.07."""

_FEW_EXCEPTIONS, _EXPECTED_ROWS = 0.02, 30
"""A value is certain if it has this share of the other class's rows that chance would give it."""


def leaked_label(
    name: str, lists: CodedLists, scored: FeatureScore, sample: Sample, is_dense: bool
) -> str | None:
    """The first label that this column may leak. The IDs of a dense input are its quantiles."""
    rows = np.flatnonzero(sample.roles <= Role.SCORE).astype(np.int32)
    exploded, vocabulary = lists.explode(rows), scored.profile.vocabulary
    is_scalar = len(exploded.codes) == len(rows)
    has_few_values = is_dense or (is_scalar and vocabulary <= _FEW_VALUES)
    firsts = exploded.codes[exploded.offsets[:-1]]
    # Among many IDs some are certain by right, so only their presence is looked at.
    values = firsts if has_few_values else (firsts != PLACEHOLDER_CODE).astype(np.int32)
    for label, result in scored.labels.items():
        if is_scalar and 0 < vocabulary <= 2 and is_outcome(name):
            return label
        if result.weight_error and result.score <= 2 * result.weight_error:
            continue
        if result.quality.auc >= _CERTAIN_AUC or (has_few_values and result.score > _HIGH_SCORE):
            return label
        if _has_certain_value(values, rows, sample, label, result):
            return label
    return None


def _has_certain_value(
    values: Ints, rows: Ints, sample: Sample, label: str, result: LabelScore
) -> bool:
    """A value that rules a positive out may be a dead placement, so it must also score high."""
    is_labelled = sample.labels[label][rows] != UNLABELLED
    values, outcomes = values[is_labelled], sample.outcomes(label, rows[is_labelled])
    counts, weights = np.bincount(values), np.bincount(values, outcomes.weights)
    rates = np.bincount(values, outcomes.weights * outcomes.positive) / weights.clip(1e-300)
    rate, rows_rate = outcomes.positive_rate, float(outcomes.positive.mean())
    always = (1 - rates < _FEW_EXCEPTIONS * (1 - rate)) & (
        counts * (1 - rows_rate) > _EXPECTED_ROWS
    )
    never = (rates < _FEW_EXCEPTIONS**2 * rate) & (counts * rows_rate > _EXPECTED_ROWS)
    return bool(always.any() or (result.score > _LARGE_SCORE and never.sum() == 1))
