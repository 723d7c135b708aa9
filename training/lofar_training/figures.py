"""What `retrains.parquet` says of a model: its quality on held-out rows, and in each segment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lofar_spark.estimator.segments import Segment, cold_segments, segments_of
from lofar_spark.metrics import Bools, Floats, Outcomes, evaluate, ne_difference
from lofar_spark.runs.manifest import column_key
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_training.task import outcomes_of

Predictions = Mapping[Split, Floats]


@dataclass(frozen=True)
class HeldOut:
    """One label's validation and test rows, and the segments of the sample's test rows."""

    validation: Outcomes
    test: Outcomes
    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, shards: Shards, label: str, cold: Mapping[str, Bools]) -> "HeldOut":
        splits = Split.VALIDATION, Split.TEST
        validation, test = (shards.measured(label, split).outcomes for split in splits)
        rows = Split.TEST.rows(shards.sample, label)
        members = shards.sample.members(rows) | {name: marks[rows] for name, marks in cold.items()}
        return cls(validation, test, segments_of(outcomes_of(shards, label, Split.TEST), members))

    def figures(self, own: Predictions, references: Mapping[str, Predictions]) -> dict[str, Any]:
        """A row's measured columns. Those whose reference is not trained yet are left null."""

        def against(method: str, split: Split, outcomes: Outcomes) -> tuple[float, float]:
            theirs = outcomes.losses(references[method][split])
            return ne_difference(outcomes.losses(own[split]), theirs, outcomes)

        quality = evaluate(own[Split.TEST], self.test)
        figures: dict[str, Any] = {
            "ne": quality.ne,
            "auc": quality.auc,
            "log_loss": quality.log_loss,
            "calibration": _calibration(own[Split.TEST], self.test),
            "validation_ne": evaluate(own[Split.VALIDATION], self.validation).ne,
        }
        if DENSE_ONLY in references:
            difference, _ = against(DENSE_ONLY, Split.TEST, self.test)
            figures["delta_ne"] = difference / (quality.ne - difference)
        if ALL_FEATURES in references:
            on_test = against(ALL_FEATURES, Split.TEST, self.test)
            _, error = against(ALL_FEATURES, Split.VALIDATION, self.validation)
            figures["ne_vs_all"], figures["ne_vs_all_se"] = on_test
            figures["validation_ne_vs_all_se"] = error
        if references.keys() >= {DENSE_ONLY, ALL_FEATURES}:
            dense, full = (references[name][Split.TEST] for name in (DENSE_ONLY, ALL_FEATURES))
            figures["segments"] = list(self._by_segment(own[Split.TEST], dense, full))
        return figures

    def _by_segment(self, own: Floats, dense: Floats, full: Floats) -> Iterator[dict[str, Any]]:
        losses, dense_losses, full_losses = map(self.test.losses, (own, dense, full))
        for segment in self.segments:
            lost = segment.gain(losses - full_losses)
            yield {
                "name": segment.name,
                "share": lost.share,
                "gain": segment.gain(dense_losses - losses).gain,
                "ne_vs_all": lost.gain,
                "ne_vs_all_se": lost.error,
                "calibration": _calibration(own[segment.rows], segment.outcomes),
            }


def _calibration(predictions: Floats, outcomes: Outcomes) -> float:
    return outcomes.mean(predictions) / outcomes.positive_rate


def cold_rows(shards: Shards) -> dict[str, Bools]:
    """Marks the sample's test rows that are in each built-in segment."""
    tables = {feature: table for table in shards.manifest.tables for feature in table.features}
    scalars = {
        feature: (table.vocabulary, table.seen.get(feature, {}).get(0, 0.0))
        for feature, table in tables.items()
        if feature in table.spaces and table.spaces[feature].length == 1
    }
    found = {}
    for name, feature in cold_segments(scalars).items():
        found[name] = np.zeros(len(shards.sample), np.bool_)
        for shard in shards.manifest.order.shards[Split.TEST]:
            lists = shards.read(column_key(tables[feature].key, feature), shard)
            firsts = lists.values.to_numpy()[lists.offsets.to_numpy()[:-1]]
            found[name][shards.sampled_rows(shard)] = firsts == tables[feature].unseen_row
    return found
