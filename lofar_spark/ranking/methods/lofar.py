"""LO-FAR's ranking (the paper's stage 6)."""

from typing import ClassVar

import pyarrow as pa

from lofar_spark.config.names import is_among
from lofar_spark.estimator.flags import UNDECIDED, Flag, flags_of
from lofar_spark.estimator.results import ESTIMATOR_VERSION
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.base import Method, Ranked, Row
from lofar_spark.ranking.scoring import ScoredColumns
from lofar_spark.runs.dense_inputs import DenseInput, dense_note
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.rankings import SEGMENT_GAINS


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
        "segments": SEGMENT_GAINS,
    }

    def rank(self, context: Context, scores: ScoredColumns, fingerprint: Fingerprint) -> Ranked:
        labels = context.record.label_names
        return Ranked(
            {label: lofar_rows(context, scores, label) for label in labels},
            {label: dense_note(_dense_alone(scores, label)) for label in labels if scores.dense},
        )


def lofar_rows(context: Context, scores: ScoredColumns, label: str) -> list[Row]:
    rows, rows_unread = list[Row](), context.unread_rows > 0
    for name, found in scores.results.items():
        scored, result = scores.by_feature[name], found.labels[label]
        raised = flags_of(found.profile, result, rows_unread)
        raised += [doubt.flag for doubt in scored.doubts]
        # A score sees only how a row divides its weight, and a network sees the size too.
        if scored.by_weight_size.get(label, 0) > max(result.score, 0):
            raised = [*(flag for flag in raised if flag is not Flag.CONSTANT), Flag.WEIGHT_SIZE]
        is_trusted = is_among(name, context.record.config.trust)
        own = {
            "feature": name,
            "flags": [str(flag) for flag in raised if not (is_trusted and flag in UNDECIDED)],
            "segments": list(map(vars, result.segments)),
            "seconds": scored.seconds,
            "source_vocabulary": scored.source_vocabulary,
        }
        rows.append(vars(result) | vars(result.quality) | vars(found.profile) | own)
    return sorted(rows, key=lambda row: (-row["score"], row["feature"]))


def _dense_alone(scores: ScoredColumns, label: str) -> list[DenseInput]:
    own = {name: x.result.labels[label] for name, x in scores.dense.items() if x.result}
    found = (
        DenseInput(name=n, score=s.score, ne_se=s.ne_se, alone=s.score) for n, s in own.items()
    )
    return sorted(found, key=lambda dense: (-dense.score, dense.name))
