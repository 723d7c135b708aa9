"""Derives fingerprints for the results of format 1, which stored none.

They come from the `run.json` and `shards.json` that format 1 wrote. The run folder keeps a copy of
each when it replaces them, so later settings never pass for those that made an old result.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from lofar_spark.runs.fingerprints import NETWORK_INPUTS, SELECTION_INPUTS, Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.rankings import Ranking, Stage
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.retrains import ALL_FEATURES
from lofar_spark.runs.selection import Selection
from lofar_spark.runs.shards import Manifest, manifest_file

_ALL_METHODS = (Input.SAMPLE, Input.FEATURES, Input.LISTS)
_CPU_INPUTS = {
    "lofar": (*_ALL_METHODS, Input.ESTIMATOR),
    "coverage": _ALL_METHODS,
    "joint": (*_ALL_METHODS, Input.DENSE),
    "incremental": (*_ALL_METHODS, Input.BASE_SCORE),
}


@dataclass(frozen=True)
class Format1:
    """A folder's settings and shards, as format 1 left them."""

    record: RunRecord
    manifest: Manifest | None

    @classmethod
    def of(cls, run: RunFolder) -> Self | None:
        """None if the folder no longer has those settings."""
        record = run.format_1(run.record_file, RunRecord)
        return cls(record, run.format_1(manifest_file(run), Manifest)) if record else None

    def of_ranking(self, ranking: Ranking) -> Fingerprint:
        if inputs := _CPU_INPUTS.get(ranking.method):
            fingerprint = Fingerprint.of(self.record, inputs, ranking.method)
        else:
            fingerprint = self._of_trained(ranking.method)
        if Stage.of(ranking.method):
            return fingerprint
        return _with_features(fingerprint, ranking.features)

    def of_retrains(self, retrains: pa.Table) -> Fingerprint:
        fingerprint = self._of_trained("retrains")
        full = next((row for row in retrains.to_pylist() if row["method"] == ALL_FEATURES), None)
        return _with_features(fingerprint, full["features"]) if full else fingerprint

    def of_selection(self, selection: Selection, of_ranking: Iterable[Input]) -> Fingerprint:
        given = [t for t in selection.tables if t.name not in selection.estimated_tables]
        inputs = {*SELECTION_INPUTS, *of_ranking}
        if selection.goal.retain_gain is not None:
            inputs.update(NETWORK_INPUTS)
        if given == list(self.record.tables):
            inputs.add(Input.TABLES)
        fingerprint = Fingerprint.of(self.record, inputs, "selection")
        only_in_tables = {f for t in given for f in t.features} - {*self.record.columns.features}
        return _with_features(fingerprint, selection.reasons.keys() - only_in_tables)

    def _of_trained(self, name: str) -> Fingerprint:
        """The shards tell best what was trained on, since `lofar rank` may have run after them."""
        fingerprint = Fingerprint.of(self.record, NETWORK_INPUTS, name)
        if self.manifest is None:
            return fingerprint
        inputs = fingerprint.inputs | self.manifest.fingerprint_in(self.record).inputs
        return fingerprint.model_copy(update={"inputs": inputs, "shards": self.manifest.id})


def _with_features(fingerprint: Fingerprint, features: Collection[str]) -> Fingerprint:
    """Format 1 kept results when the features changed, so a result's own features count."""
    inputs = fingerprint.inputs | {Input.FEATURES: part_key(sorted(features))}
    return fingerprint.model_copy(update={"inputs": inputs})
