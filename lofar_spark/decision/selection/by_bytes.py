"""`--max-bytes`: the most gain that fits, by dropping tables or also by shrinking them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lofar_spark.config.decision import bytes_in
from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.selection.candidates import Candidates, Choice
from lofar_spark.decision.shrinking.planner import Plan, Planner
from lofar_spark.errors import InputError, listed
from lofar_spark.estimator.flags import Flag
from lofar_spark.estimator.joint.results import COVERED_SHARE
from lofar_spark.runs.searches import JOINT, searches_behind


@dataclass(frozen=True, eq=False)
class ByBytes:
    """It keeps what it has worked out, so that more limits cost little."""

    model: GainModel
    candidates: Candidates
    shrink: bool
    serving: bool

    def __call__(self, max_bytes: str) -> Choice:
        model, candidates = self.model, self.candidates
        if model.scores.method == JOINT and not model.signals:
            searches_behind(model.evidence.run, model.scores.provenance)  # Names what is lost.
        if self.serving and not any(curve.of_rounding for curve in model.widths.values()):
            raise InputError(
                "--serving needs the measured cost of each precision.\nRun lofar prepare RUN and "
                "lofar-train measure RUN, or give run= to compress."
            )
        limit = bytes_in(max_bytes, candidates.sizes.total)
        option = f"--max-bytes {max_bytes} ({limit:,} bytes)"
        if self.least > limit:
            percent = math.ceil(1000 * self.least / candidates.sizes.total) / 10
            least = f"--max-bytes {self.least}, or {percent:g}%"
            raise candidates.too_much_is_fixed(option, f"{self.least:,} bytes", least)

        plan = self._planner.plan(limit) if self._planner else Plan(frozenset(), {})
        taken, resized = plan.features & candidates.free, plan.resized
        if not candidates.fixed and not taken:
            raise self._nothing_to_buy(option, limit)
        kept = taken.union(candidates.fixed)
        paid = {candidates.sizes.table_of[feature].name for feature in kept}
        resized = {name: size for name, size in resized.items() if name in paid}
        room = 0 if self.shrink else limit - candidates.sizes.bytes_of(kept)
        return Choice(taken.union(self._also_fitting(kept, paid, room)), resized)

    def _also_fitting(self, kept: frozenset[str], paid: set[str], room: int) -> Iterator[str]:
        """The planner passes over a feature that others mostly carry, even if its score is clear.

        It is kept after all if its table stays anyway, or fits and is not that of a copy or of
        half a pair.
        """
        scores, table_of = self.model.scores, self.candidates.sizes.table_of
        carried = [scores.carried(kept, label) for label in scores.labels]
        for feature in filter(self._clear.__contains__, self.candidates.features):
            table = table_of[feature]
            is_copied = any(own.get(feature, 0) >= 1 - COVERED_SHARE for own in carried)
            is_paired = any(own.is_paired(feature) for own in scores.relations.values())
            if table.name not in paid and table.bytes <= room and not (is_copied or is_paired):
                paid, room = paid | {table.name}, room - table.bytes
            if table.name in paid:
                yield feature

    @cached_property
    def least(self) -> int:
        """The bytes that the fixed features take at the least."""
        return self._planner.least if self._planner else 0

    def smallest(self, feature: str) -> int:
        """The least that this feature's table can take."""
        table = self.candidates.sizes.table_of[feature]
        return self._planner.smallest.get(table.name, table.bytes) if self._planner else table.bytes

    def warnings(self, choice: Choice) -> Iterator[str]:
        model, scores = self.model, self.model.scores
        is_tight = choice.resized or not choice.taken.issuperset(self._offered)
        if is_tight and not scores.provenance.interaction_aware:
            yield (
                f"{scores.method} scores each feature alone, so --max-bytes may buy several cheap "
                "copies of one signal and drop a large table that nothing replaces. Rank with "
                "--methods joint, or retrain to check."
            )
        if self.shrink and not (
            any(model.row_curves.values()) or model.evidence.record.config.refresh
        ):
            yield (
                "No table loses rows, since only joint measures what they are worth. For that, run "
                "lofar rank again with --methods joint."
            )
        tables = map(self.candidates.sizes.table_of.get, model.evidence.flagged(Flag.STILL_RISING))
        cut = {t.name for t in tables if t and choice.resized.get(t.name, t).rows < t.rows}
        if cut:
            yield (
                f"The gain of {listed(sorted(cut))} still rises with the length of the log, "
                "so a model that has trained for longer loses more by having fewer table rows."
            )

    @cached_property
    def _worth_bytes(self) -> frozenset[str]:
        return self.candidates.free - self.candidates.noise

    @cached_property
    def _clear(self) -> frozenset[str]:
        return self._worth_bytes.intersection(self.model.scores.with_signal())

    @cached_property
    def _offered(self) -> list[str]:
        """The candidates that have a positive score."""
        worth = self.model.scores.worth(self.candidates.incumbents).sum(axis=1)
        return [feature for feature in self._worth_bytes if worth[feature] > 0]

    @cached_property
    def _planner(self) -> Planner | None:
        if not (self._worth_bytes or self.candidates.fixed):
            return None
        fixed, unjudged = self.candidates.fixed, self.candidates.unjudged
        pinned, undecided = (
            [f for f in fixed if f not in unjudged],
            [f for f in fixed if f in unjudged],
        )
        return Planner(self.model, self._worth_bytes, pinned, undecided, self.shrink, self.serving)

    def _nothing_to_buy(self, option: str, limit: int) -> InputError:
        if self._offered and (smallest := min(map(self.smallest, self._offered))) > limit:
            return InputError(
                f"{option} holds no table that has a positive score.\n"
                f"The smallest takes {smallest:,} bytes."
                + " With --shrink, a part of it may fit."
                * (not self.shrink)
            )
        return InputError(
            f"--max-bytes has nothing to buy: no feature has a positive "
            f"{self.model.scores.method} score"
            + (" that fits and is worth its bytes" if self._offered else "")
            + ".\nSelect with --budget, which goes by rank."
        )
