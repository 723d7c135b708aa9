"""Finds dense inputs that reveal the label. They would leave the features nothing to add."""

from collections.abc import Iterator, Mapping, Sequence

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.flags import Flag, flags_of, outliers
from lofar_spark.estimator.results import FeatureScore
from lofar_spark.metrics import Floats
from lofar_spark.runs.dense_inputs import LEAK_WARNING
from lofar_spark.runs.sample import Sample
from lofar_spark.runs.targets import rows_and_targets

_QUANTILES = 256


def score_dense(values: Floats, sample: Sample) -> FeatureScore:
    """Scores a dense input like a feature whose IDs are its quantiles."""
    # Imported here, since the driver has no use for the compiler.
    from lofar_spark.estimator.lists import binned
    from lofar_spark.estimator.score import score_feature

    rows, targets = rows_and_targets(sample)
    return score_feature(binned(values, rows.fit, _QUANTILES), rows, targets, EstimatorSettings())


def dense_leak_warnings(
    dense: Mapping[str, FeatureScore], feature_scores: Mapping[str, Sequence[float]]
) -> Iterator[str]:
    """Applies the `leak` flag to each, as if it were ranked among that label's `feature_scores`."""
    for label, sparse in feature_scores.items():
        scores = sorted([*sparse, *(one.labels[label].score for one in dense.values())])[::-1]
        leaks = scores[: outliers(scores)]
        for name, alone in dense.items():
            result = alone.labels[label]
            if Flag.LEAK in flags_of(alone.profile, result, result.score in leaks):
                yield (
                    f"{LEAK_WARNING.format(name=name, label=label)}: alone it scores "
                    f"{result.score:.3f}, with an AUC of {result.quality.auc:.3f}. That would "
                    "spoil a joint ranking and every retrain. If it is not known before the "
                    "outcome, leave it out with --exclude."
                )
