"""The current results of a run folder, in the form that decisions use."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lofar_spark.decision.retrained import Retrains
from lofar_spark.decision.scores import SIGNIFICANT, Scores
from lofar_spark.errors import InputError, listed, suggestion
from lofar_spark.estimator.flags import UNDECIDED, Flag
from lofar_spark.estimator.joint.results import JointResult
from lofar_spark.runs.current import EARLIER_RANKING, Checked, LeftOut, Results, without_selection
from lofar_spark.runs.dense_inputs import DenseInput, dense_inputs_of
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import (
    MODEL_MEASURED,
    Ranking,
    SegmentGains,
    Stage,
    entries_by_feature,
    segment_gains_in,
)
from lofar_spark.runs.record import Doubt, RunRecord
from lofar_spark.runs.searches import JOINT, searches_behind
from lofar_spark.runs.selection import Selection
from lofar_spark.runs.training_data import TrainingData

PREFERRED_METHODS = (JOINT, "lofar")
"""A decision follows the first of these that the run has, unless `--method` names another.

What `compress` measured of the user's own model, for every label, outranks both.
"""


@dataclass(frozen=True, eq=False)
class Evidence:
    """`rankings` starts with the method that a decision follows by default."""

    results: Results
    rankings: dict[str, Ranking]

    @classmethod
    def read(cls, run: RunFolder) -> "Evidence":
        results = Results.of(run)
        current, left_out = results.rankings.current, results.rankings.left_out
        if not current and left_out:
            raise InputError("\n".join(ranking.sentence(run) for ranking in left_out.values()))
        if not current:
            raise InputError(f"{run} has no ranking yet.\nRun lofar rank again to finish it.")
        return cls(results, {m: current[m] for m in PREFERRED_METHODS if m in current} | current)

    @property
    def run(self) -> RunFolder:
        return self.results.run

    @property
    def record(self) -> RunRecord:
        return self.results.record

    @property
    def left_out(self) -> list[LeftOut]:
        """The rankings and retrains that are stale or damaged. A command should show them."""
        results = self.results
        return [*results.rankings.left_out.values(), *results.retrains.left_out.values()]

    @cached_property
    def all_scores(self) -> dict[str, Scores]:
        by_method = {method: Scores.of(ranking) for method, ranking in self.rankings.items()}
        # A first stage has a shorter name than the ranking that is staged on it.
        for method in sorted(by_method, key=len):
            if stage := Stage.of(method):
                by_method[method] = by_method[method].after(by_method[stage.first])
        return by_method

    def scores(self, method: str | None = None) -> Scores:
        left_out = self.results.rankings.left_out
        own = self.rankings.get(MODEL_MEASURED)
        if not method and own and set(own.labels) == set(self.record.label_names):
            method = MODEL_MEASURED
        if not method:
            # `joint` may give way to `lofar`, but neither to a baseline such as `coverage`.
            candidates = (m for m in PREFERRED_METHODS if m in left_out)
            first = next(iter(self.rankings))
            method = first if first in PREFERRED_METHODS else next(candidates, first)
        if method in left_out:
            raise InputError(left_out[method].sentence(self.run))
        if method not in self.rankings:
            hint = suggestion(method, self.rankings) or f" It has {listed(self.rankings)}."
            raise InputError(f"{self.run} has no ranking by {method!r}.{hint}")
        return self.all_scores[method]

    @cached_property
    def retrains(self) -> Retrains:
        return Retrains.of(self.results.retrains.current)

    @cached_property
    def training_data(self) -> TrainingData:
        """What the current retrains trained on."""
        stored = TrainingData.stored_in(self.results.retrains.current)
        return stored or TrainingData.of_sample(self.run, self.record)

    @cached_property
    def selection(self) -> Checked[Selection | None]:
        """The stored selection, if it is current and its ranking still has the same order."""
        stored = self.results.selection
        if stored.current and stored.current.ranking_id != self.scores(stored.current.method).id:
            return without_selection(EARLIER_RANKING)
        return stored

    @cached_property
    def dense_inputs(self) -> tuple[str, dict[str, list[DenseInput]]] | None:
        """The first method that ranked any dense inputs, and its ranking of them for each label."""
        for method, ranking in self.rankings.items():
            by_label = {x: dense_inputs_of(ranking.provenance, x) for x in ranking.labels}
            if any(by_label.values()):
                return method, by_label
        return None

    @cached_property
    def features(self) -> list[str]:
        return list(self.record.columns.features)

    @cached_property
    def trainable(self) -> list[str]:
        """The features that a retrain on all of them has."""
        return self.record.trainable

    @cached_property
    def doubts(self) -> dict[str, Doubt]:
        """The columns that the run could not judge. A flag alone stands for a doubt too."""
        strong = {f for ranking in self.rankings.values() for f in ranking.merely_strong}
        flagged = {
            feature: Doubt(flag=flag)
            for flag in reversed(UNDECIDED)
            for feature in self.flagged(flag)
            if not (flag is Flag.LEAK and feature in strong)
        }
        return flagged | self.record.audit.doubts

    @cached_property
    def leaks_in_models(self) -> list[str]:
        """The suspected leaks that `joint` and retrains did see, as in an earlier release."""
        seen = (*self.record.columns.dense, *self.trainable)
        return [n for n in seen if n in self.doubts and self.doubts[n].flag is Flag.LEAK]

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return {feature: int(max(sizes)) for feature, sizes in self._values("vocabulary").items()}

    @cached_property
    def source_vocabulary(self) -> dict[str, int]:
        """The distinct IDs in all the rows that were read, for the features that have a count."""
        counts = self._values("source_vocabulary")
        return {feature: int(max(sizes)) for feature, sizes in counts.items()}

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

    @cached_property
    def joint_searches(self) -> dict[str, JointResult]:
        """Each label's, or none if the run has no `joint` ranking or has lost its private files."""
        with suppress(InputError, KeyError):
            return searches_behind(self.run, self.rankings[JOINT].provenance)
        return {}

    @cached_property
    def constant(self) -> frozenset[str]:
        """The features that are the same in every row. Any score of theirs is rounding."""
        return frozenset([*self.flagged(Flag.CONSTANT), *self.flagged(Flag.EMPTY)])

    def judged(self, method: str) -> frozenset[str]:
        """The features whose place in this ranking can be trusted."""
        scores = self.scores(method)
        return frozenset(scores.features).difference(
            scores.failed, self.doubts, [self.record.columns.group]
        )

    def with_signal(self, scores: Scores) -> frozenset[str]:
        """The features with a clear score and, under `joint`, those that are clear in another way.

        That is in a pair, or alone although the features above them carry the same signal.
        """
        clear, alone = set(scores.with_signal()), self.all_scores.get("lofar")
        for label, relations in scores.relations.items():
            clear |= relations.paired
            clear |= {copy for copy, cover in relations.covered_by.items() if cover in clear}
            if alone and label in alone.labels:
                floors = (SIGNIFICANT * alone.errors[label]).to_dict()
                own = alone.only(label).with_signal()
                clear |= {f for f in own if relations.alone.get(f, 0) > floors[f]}
        return frozenset(clear - self.constant)

    def segment_gains(self, method: str) -> SegmentGains:
        """Those of this ranking or, if it has none, of `joint` or `lofar`."""
        rankings = (self.rankings[m] for m in (method, *PREFERRED_METHODS) if m in self.rankings)
        return next(filter(None, map(segment_gains_in, rankings)), {})

    def flagged(self, flag: Flag) -> list[str]:
        return [feature for feature, flags in self.flags.items() if flag in flags]

    def _values(self, column: str) -> dict[str, list[Any]]:
        return entries_by_feature(self.rankings.values(), column)
