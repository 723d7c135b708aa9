"""LO-FAR for one feature, from ID lists to held-out quality (the paper's stages 3 to 6)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low

import numpy as np

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.background import Background
from lofar_spark.estimator.counts import IdCounts, count_ids
from lofar_spark.estimator.extensions.background_k import (
    k_by_late_rows,
    k_by_leaving_out,
    k_for_fractions,
)
from lofar_spark.estimator.extensions.background_rates import LearnedCounts, rates_with_background
from lofar_spark.estimator.extensions.learning_curve import rise_on_doubling, unseen_share
from lofar_spark.estimator.lists import CodedLists, Exploded, IdLists
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.estimator.lofar.choice_of_k import choose_k
from lofar_spark.estimator.lofar.neighbors import pooled_by_frequency, pooled_by_id
from lofar_spark.estimator.lofar.rates import backed_off_rates
from lofar_spark.estimator.profile import profile
from lofar_spark.estimator.results import FeatureScore, LabelScore, has_signal
from lofar_spark.estimator.rows import Folds, Rows, Target
from lofar_spark.metrics import Floats, Ints, evaluate, ne_difference


@dataclass(frozen=True)
class _Estimate:
    """The rate of each code, its counts, and the `fit` rows' counts under the sampling weights."""

    k: int
    rates: Floats
    totals: IdCounts
    fit: IdCounts


def score_feature(
    lists: IdLists,
    rows: Rows,
    targets: Mapping[str, Target] | Folds,
    settings: EstimatorSettings,
    background: Background | None = None,
) -> FeatureScore:
    """How well each label can be predicted from this feature alone. Labels share the explosion."""
    if settings.neighbors == "id" and lists.hashed:
        raise InputError("'neighbors: id' needs IDs that are signed 64-bit integers.")
    coded = lists.coded
    fit = coded.explode(rows.fit)
    background = background and background.in_order_of(coded.ids)
    described = profile(coded, fit, rows, None if background is None else background.occurs())
    if isinstance(targets, Folds):
        scores = _score_out_of_fold(coded, targets, settings, background)
        return FeatureScore(described, scores, len(coded.ids) - 1)

    held_out, scores = coded.explode(rows.score), {}
    for label, target in targets.items():
        more, own = background.of(label) if background else None, settings
        if background and more and rows.is_late is not None and settings.k == "auto":
            k = k_by_late_rows(fit, rows.is_late, background.early(label), target, settings)
            own = settings.model_copy(update={"k": k or "auto"})
        found = _estimate(coded.ids, fit, target, own, more)
        predictions = aggregate(found.rates, held_out, settings.aggregate)
        scores[label] = _label_score(predictions, target, found, fit)
    return FeatureScore(described, scores, len(coded.ids) - 1)


def _as_published(
    ids: Ints, fit: Exploded, target: Target, settings: EstimatorSettings
) -> _Estimate:
    counts = count_ids(fit, target.fit_labels, target.fit_weights)
    k = choose_k(counts, fit.tally, target.fit_labels) if settings.k == "auto" else settings.k
    by_id = settings.neighbors == "id"
    pooled = pooled_by_id(counts, ids, k) if by_id else pooled_by_frequency(counts, k)
    rates = backed_off_rates(counts, pooled, k, counts.prior)
    return _Estimate(k, rates, counts, IdCounts.plain(counts.n, counts.p))


def _estimate(
    ids: Ints, fit: Exploded, target: Target, settings: EstimatorSettings, more: IdCounts | None
) -> _Estimate:
    """Applies the paper's estimator where it can, and else ours. `more` is the background."""
    if more is None and target.sampling_weights is None and _is_whole(fit, target):
        return _as_published(ids, fit, target, settings)
    counts = LearnedCounts.of(fit, target.fit_labels, target, more)
    if settings.k != "auto":
        k = settings.k
    elif _is_whole(fit, target):
        k = k_by_leaving_out(counts, fit.tally, target.fit_labels)
    else:
        k = k_for_fractions(counts, fit, target.fit_labels, target)
    rates = rates_with_background(ids, counts, k, by_id=settings.neighbors == "id")
    return _Estimate(k, rates, counts.totals, counts.sampled)


def _score_out_of_fold(
    coded: CodedLists, folds: Folds, settings: EstimatorSettings, background: Background | None
) -> dict[str, LabelScore]:
    """A fold's rates come from the counts of all the other training rows."""
    training, count, scores = coded.explode(folds.rows), len(folds.bounds) - 1, {}
    for label, whole in folds.targets.items():
        predictions, ks = [], []
        for fold, (start, stop) in enumerate(pairwise(folds.bounds)):
            target = replace(whole, fit_labels=whole.fit_labels.copy())
            target.fit_labels[start:stop] = -1
            more = background.outside_fold(label, fold, count) if background else None
            found = _estimate(coded.ids, training, target, settings, more)
            held_out = coded.explode(folds.rows[start:stop])
            predictions.append(aggregate(found.rates, held_out, settings.aggregate))
            ks.append(found.k)
        # The folds learn from equally many rows, so the last one's counts stand for all.
        found = replace(found, k=median_low(ks))
        scores[label] = _label_score(np.concatenate(predictions), target, found, training)
    return scores


def _is_whole(lists: Exploded, target: Target) -> bool:
    """Whether each occurrence counts once, for a label of 0 or 1."""
    return lists.weights is None and target.fractions is None


def _label_score(
    predictions: Floats, target: Target, found: _Estimate, fit: Exploded
) -> LabelScore:
    outcomes = target.outcomes
    if len(outcomes.positive) < len(predictions):
        predictions = predictions.compress(target.scored)
    losses = outcomes.losses(predictions)
    gain, error = ne_difference(target.reference_losses, losses, outcomes)
    error, rise = float(np.hypot(error, target.weight_error)), 0.0
    if has_signal(gain, error) and _is_whole(fit, target):
        mean_length = int(found.fit.n.sum()) / int(np.count_nonzero(target.fit_labels >= 0))
        rise = rise_on_doubling(found.totals, found.fit, gain * outcomes.entropy / mean_length)
    return LabelScore(
        score=gain,
        ne_se=error,
        k=found.k,
        quality=evaluate(predictions, outcomes, losses),
        weight_error=target.weight_error,
        unseen_share=unseen_share(found.totals, found.fit),
        rise_on_doubling=rise,
        segments=tuple(own.gain(target.reference_losses - losses) for own in target.segments),
    )
