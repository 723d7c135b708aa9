"""LO-FAR for one feature, from ID lists to held-out quality (the paper's stages 3 to 6)."""

from collections.abc import Mapping
from dataclasses import dataclass

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.aggregate import aggregate
from lofar_spark.estimator.counts import count_ids
from lofar_spark.estimator.lists import Exploded, IdLists, encode
from lofar_spark.estimator.neighbors import pooled_by_frequency, pooled_by_id
from lofar_spark.estimator.profile import profile
from lofar_spark.estimator.rates import backed_off_rates, choose_k
from lofar_spark.estimator.results import FeatureScore, LabelScore
from lofar_spark.estimator.rows import Rows, Target
from lofar_spark.metrics import Ints, evaluate, ne_difference


@dataclass(frozen=True)
class _Feature:
    ids: Ints
    fit: Exploded
    score: Exploded


def score_feature(
    lists: IdLists, rows: Rows, targets: Mapping[str, Target], settings: EstimatorSettings
) -> FeatureScore:
    """How well each label can be predicted from this feature alone. Labels share the explosion."""
    if settings.neighbors == "id" and lists.hashed:
        raise InputError("'neighbors: id' needs IDs that are signed 64-bit integers.")
    coded = encode(lists)
    feature = _Feature(coded.ids, coded.explode(rows.fit), coded.explode(rows.score))
    return FeatureScore(
        profile=profile(coded, feature.fit, rows),
        labels={name: _score_label(feature, target, settings) for name, target in targets.items()},
    )


def _score_label(feature: _Feature, target: Target, settings: EstimatorSettings) -> LabelScore:
    counts = count_ids(feature.fit, target)
    k = settings.k
    if k == "auto":
        k = choose_k(counts, feature.fit.tally, target.fit_labels)
    if settings.neighbors == "id":
        pooled = pooled_by_id(counts, feature.ids, k)
    else:
        pooled = pooled_by_frequency(counts, k)
    rates = backed_off_rates(counts, pooled, k, counts.prior)
    predictions = aggregate(rates, feature.score, settings.aggregate).compress(target.scored)

    outcomes = target.outcomes
    gain, error = ne_difference(target.reference_losses, outcomes.losses(predictions), outcomes)
    return LabelScore(score=gain, ne_se=error, k=k, quality=evaluate(predictions, outcomes))
