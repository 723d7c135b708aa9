"""LO-FAR's ranking (the paper's stage 6)."""

from typing import ClassVar

import pyarrow as pa

from lofar_spark.estimator.flags import flags_of, outliers
from lofar_spark.estimator.results import ESTIMATOR_VERSION
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.base import Method, Ranked, Row
from lofar_spark.ranking.scoring import Scores
from lofar_spark.runs.fingerprints import Fingerprint, Input


class LoFar(Method):
    """Ranks by the held-out log loss of each feature alone."""

    inputs = Input.SAMPLE, Input.FEATURES, Input.LISTS, Input.ESTIMATOR
    version = ESTIMATOR_VERSION
    columns: ClassVar = {
        **dict.fromkeys(["log_loss", "ne", "ne_se", "auc", "average_precision"], pa.float64()),
        "k": pa.int64(),
        "coverage": pa.float64(),
        "vocabulary": pa.int64(),
        "p99_length": pa.int64(),
        "flags": pa.list_(pa.string()),
        "seconds": pa.float64(),
        "source_vocabulary": pa.int64(),
    }

    def rank(self, context: Context, scores: Scores, fingerprint: Fingerprint) -> Ranked:
        return Ranked(
            {label: lofar_rows(context, scores, label) for label in context.record.label_names}
        )


def lofar_rows(context: Context, scores: Scores, label: str) -> list[Row]:
    results, rows_unread = scores.results, context.unread_rows > 0
    names = sorted(results, key=lambda name: (-results[name].labels[label].score, name))
    ranked = [results[name].labels[label] for name in names]
    leaks = outliers([result.score for result in ranked])
    return [
        {
            "feature": name,
            **vars(result),
            **vars(result.quality),
            **vars(results[name].profile),
            "flags": list(
                map(str, flags_of(results[name].profile, result, place < leaks, rows_unread))
            ),
            "seconds": scores.by_feature[name].seconds,
            "source_vocabulary": scores.by_feature[name].source_vocabulary,
        }
        for place, (name, result) in enumerate(zip(names, ranked, strict=True))
    ]
