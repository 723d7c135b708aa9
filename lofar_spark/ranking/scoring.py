"""Scores each feature and dense input alone. Every method starts from these scores."""

from dataclasses import dataclass

from lofar_spark.estimator.results import ESTIMATOR_VERSION, FeatureScore
from lofar_spark.progress import log
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.score_task import Scored, ScoreTask
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import SCORES


@dataclass(frozen=True)
class ScoredColumns:
    """`fresh` names the features that were scored now, and not found in the run folder."""

    by_feature: dict[str, Scored]
    dense: dict[str, Scored]
    fresh: tuple[str, ...]

    @property
    def results(self) -> dict[str, FeatureScore]:
        return {name: scored.result for name, scored in self.by_feature.items() if scored.result}

    @property
    def failed(self) -> dict[str, str]:
        return {name: scored.error for name, scored in self.by_feature.items() if scored.error}

    @property
    def counts(self) -> dict[str, int]:
        return {
            "scored": len(self.fresh) - len(self.failed),
            "reused": len(self.by_feature) - len(self.fresh),
            "failed": len(self.failed),
        }


def score_columns(context: Context) -> ScoredColumns:
    record, store, parts = context.record, context.store, context.run.parts(SCORES, Scored)
    features, dense = record.columns.features, record.columns.dense
    of_features = Fingerprint.of(
        record, [Input.SAMPLE, Input.LISTS, Input.ESTIMATOR], "score", ESTIMATOR_VERSION
    )
    of_dense = Fingerprint.of(record, [Input.SAMPLE], "dense score", ESTIMATOR_VERSION)
    keys = {n: of_features.key(n) for n in features} | {n: of_dense.key(n) for n in dense}
    found = {scored.feature: scored for scored in parts.read(keys.values()).values()}
    fresh = tuple(name for name in features if name not in found)

    rows = context.background if fresh else None
    if rows:
        with context.stages.timed("count"):
            log.info("%s rows beside the sample can be learned from", f"{rows.totals.any_rows:,}")
        # Only groups tie a background row to a fold.
        if record.config.folds and record.config.group:
            rows = store.background(record.config.folds)
    shared = parts if store.is_shared else None
    task = ScoreTask(store.sample, record.config, frozenset(dense), shared, keys)
    title = "Counting IDs in all rows, and scoring features" if rows else "Scoring features"
    with context.stages.timed("score") as cpu_seconds:
        for scored in store.map(title, task, [(n,) for n in keys if n not in found], rows):
            found[scored.feature] = scored
            cpu_seconds.append(scored.cpu_seconds)
    return ScoredColumns({n: found[n] for n in features}, {n: found[n] for n in dense}, fresh)
