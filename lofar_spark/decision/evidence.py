"""All that a run folder knows, read once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lofar_spark.decision.retrained import Retrains
from lofar_spark.decision.scores import Scores
from lofar_spark.errors import InputError, listed, suggestion
from lofar_spark.estimator.flags import Flag
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import Ranking
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.searches import JOINT

PREFERRED_METHODS = (JOINT, "lofar")
"""A decision follows the first of these that the run has, unless `--method` names another."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """`rankings` starts with the method that a decision follows by default."""

    run: RunFolder
    record: RunRecord
    rankings: dict[str, Ranking]

    @classmethod
    def read(cls, run: RunFolder) -> "Evidence":
        record, methods = run.read_record(), run.methods()
        if not methods:
            raise InputError(f"{run} has no ranking yet.\nRun lofar rank again to finish it.")
        in_order = dict.fromkeys([m for m in PREFERRED_METHODS if m in methods] + methods)
        return cls(run, record, {method: run.read_ranking(method) for method in in_order})

    @cached_property
    def all_scores(self) -> dict[str, Scores]:
        by_method = {method: Scores.of(ranking) for method, ranking in self.rankings.items()}
        # shufflegate@lofar-200 ranked the top 200 of lofar. A first stage has the shorter name.
        for method in sorted(by_method, key=len):
            first_stage = method.partition("@")[2].rpartition("-")[0]
            if first_stage in by_method:
                by_method[method] = by_method[method].after(by_method[first_stage])
        return by_method

    def scores(self, method: str | None = None) -> Scores:
        method = method or next(iter(self.rankings))
        if method not in self.rankings:
            hint = suggestion(method, self.rankings) or f" It has {listed(self.rankings)}."
            raise InputError(f"{self.run} has no ranking by {method!r}.{hint}")
        return self.all_scores[method]

    @cached_property
    def retrains(self) -> Retrains:
        return Retrains.of(self.run.read_retrains())

    @cached_property
    def features(self) -> list[str]:
        """The run's candidates, and any other feature that a ranking holds."""
        ranked = (feature for scores in self.all_scores.values() for feature in scores.features)
        return list(dict.fromkeys([*self.record.columns.features, *ranked]))

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return {feature: int(max(sizes)) for feature, sizes in self._values("vocabulary").items()}

    @cached_property
    def coverage(self) -> dict[str, float]:
        return {feature: max(shares) for feature, shares in self._values("coverage").items()}

    @cached_property
    def failures(self) -> dict[str, str]:
        return {feature: errors[0] for feature, errors in self._values("error").items()}

    @cached_property
    def flags(self) -> dict[str, list[str]]:
        """A feature has a flag if any label gave it one, but `no_signal` only if all did."""
        flags = {}
        for feature, by_label in self._values("flags").items():
            raised = {flag for label_flags in by_label for flag in label_flags}
            if not all(Flag.NO_SIGNAL in label_flags for label_flags in by_label):
                raised.discard(Flag.NO_SIGNAL)
            flags[feature] = sorted(raised)
        return flags

    def flagged(self, flag: Flag) -> list[str]:
        return [feature for feature, flags in self.flags.items() if flag in flags]

    def _values(self, column: str) -> dict[str, list[Any]]:
        """Each feature's entries in this column, over the labels and the methods that have it."""
        values: dict[str, list[Any]] = {}
        for table in (ranking.table for ranking in self.rankings.values()):
            if column in table.column_names:
                features, entries = table["feature"].to_pylist(), table[column].to_pylist()
                for feature, entry in zip(features, entries, strict=True):
                    if entry is not None:
                        values.setdefault(feature, []).append(entry)
        return values
