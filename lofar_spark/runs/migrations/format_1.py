"""Derives what format 1 did not store: the fingerprints of its results, and its default network.

They come from the originals of `run.json` and `shards.json`, so later settings never pass for those
that made an old result.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from lofar_spark.runs.fingerprints import NETWORK_INPUTS, SELECTION_INPUTS, Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.manifest import Manifest, manifest_file
from lofar_spark.runs.migrations.originals import read_original
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.rankings import Ranking, Stage
from lofar_spark.runs.record import DamagedError, RunRecord
from lofar_spark.runs.retrains import ALL_FEATURES, stored_fingerprint, with_fingerprint
from lofar_spark.runs.selection import Selection

_ALL_METHODS = (Input.SAMPLE, Input.FEATURES, Input.LISTS)
_CPU_INPUTS = {
    "lofar": (*_ALL_METHODS, Input.ESTIMATOR),
    "coverage": _ALL_METHODS,
    "joint": (*_ALL_METHODS, Input.DENSE),
    "incremental": (*_ALL_METHODS, Input.BASE_SCORE),
}


class LostSettingsError(DamagedError):
    problem = "was made with settings that the folder no longer has"


@dataclass(frozen=True)
class Fingerprinter:
    """Returns each result with a fingerprint. One of a later format comes back as it is."""

    run: RunFolder

    def ranking(self, ranking: Ranking) -> Ranking:
        if ranking.provenance.format_version > 1:
            return ranking
        if inputs := _CPU_INPUTS.get(ranking.method):
            fingerprint = Fingerprint.of(self._record, inputs, ranking.method)
        else:
            fingerprint = self._of_trained(ranking.method)
        if not Stage.of(ranking.method):
            fingerprint = _with_features(fingerprint, ranking.features)
        provenance = ranking.provenance.model_copy(update={"fingerprint": fingerprint})
        return replace(ranking, provenance=provenance)

    def retrains(self, retrains: pa.Table) -> pa.Table:
        if stored_fingerprint(retrains) or not len(retrains):
            return retrains
        fingerprint = self._of_trained("retrains")
        if full := next((r for r in retrains.to_pylist() if r["method"] == ALL_FEATURES), None):
            fingerprint = _with_features(fingerprint, full["features"])
        return with_fingerprint(retrains, fingerprint)

    def selection(self, selection: Selection, ranking: Ranking) -> Selection:
        """`ranking` is the one that it follows."""
        if selection.fingerprint:
            return selection
        record, of_ranking = self._record, ranking.provenance.fingerprint
        given = [t for t in selection.tables if t.name not in selection.estimated_tables]
        inputs = {*SELECTION_INPUTS, *(of_ranking.inputs if of_ranking else ())}
        if selection.goal.retain_gain is not None:
            inputs.update(NETWORK_INPUTS)
        if given == list(record.tables):
            inputs.add(Input.TABLES)
        only_in_tables = {f for t in given for f in t.features} - {*record.columns.features}
        features = selection.reasons.keys() - only_in_tables
        fingerprint = _with_features(Fingerprint.of(record, inputs, "selection"), features)
        return selection.model_copy(update={"fingerprint": fingerprint})

    @cached_property
    def _record(self) -> RunRecord:
        if record := read_original(self.run.record_file, self.run.private_root, RunRecord):
            return record
        raise LostSettingsError(f"{self.run} has lost the settings that format 1 stored.")

    def _of_trained(self, name: str) -> Fingerprint:
        """The shards tell best what was trained on, since `lofar rank` may have run after them."""
        fingerprint = Fingerprint.of(self._record, NETWORK_INPUTS, name)
        manifest = read_original(manifest_file(self.run), self.run.private_root, Manifest)
        if manifest is None:
            return fingerprint
        inputs = fingerprint.inputs | manifest.fingerprint_in(self._record).inputs
        return fingerprint.model_copy(update={"inputs": inputs, "shards": manifest.id})


def model_defaults(run: RunFolder) -> dict[str, object]:
    """The keys of the `model` section whose default was another when this folder was made."""
    is_format_1 = read_original(run.record_file, run.private_root, RunRecord)
    return {"network": "cross"} if is_format_1 else {}


def _with_features(fingerprint: Fingerprint, features: Collection[str]) -> Fingerprint:
    """Format 1 kept results when the features changed, so a result's own features count."""
    inputs = fingerprint.inputs | {Input.FEATURES: part_key(sorted(features))}
    return fingerprint.model_copy(update={"inputs": inputs})
