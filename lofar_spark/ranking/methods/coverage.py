"""The paper's naive baseline, which uses no label."""

from dataclasses import asdict
from typing import ClassVar

import pyarrow as pa

from lofar_spark.estimator.results import ESTIMATOR_VERSION
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.base import Method, Ranked, Row
from lofar_spark.ranking.scoring import ScoredColumns
from lofar_spark.runs.fingerprints import Fingerprint, Input


class Coverage(Method):
    """Ranks by the share of rows that have an ID, and then by the entropy of the IDs."""

    inputs = Input.SAMPLE, Input.FEATURES, Input.LISTS
    version = ESTIMATOR_VERSION
    columns: ClassVar = {
        "coverage": pa.float64(),
        "entropy": pa.float64(),
        "vocabulary": pa.int64(),
    }

    def rank(self, context: Context, scores: ScoredColumns, fingerprint: Fingerprint) -> Ranked:
        rows: list[Row] = [
            {"feature": name, "score": result.profile.coverage, **asdict(result.profile)}
            for name, result in scores.results.items()
        ]
        rows.sort(key=lambda row: (-row["score"], -row["entropy"], row["feature"]))
        return Ranked(dict.fromkeys(context.record.label_names, rows))
