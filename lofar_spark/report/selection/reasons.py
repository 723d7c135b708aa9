"""Why each feature is kept or dropped. A cause is checked against the plan and the figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from lofar_spark.config.decision import bytes_in
from lofar_spark.decision.selection.goals import Chooser
from lofar_spark.decision.stand_ins import stand_in
from lofar_spark.decision.units import format_bytes, format_share
from lofar_spark.report.selection.figures import Figures
from lofar_spark.runs.plans import TablePlan
from lofar_spark.runs.selection import Cause

_NEXT_TO_NOTHING = 2e-4
"""The least rise in NE on which users decide."""
_SMALL_PART = 0.2
"""If a drop costs less than this share of what the feature gains, others carry that gain."""

Why = tuple[Cause, str]


@dataclass(frozen=True, eq=False)
class Reasons:
    """`on_merit` is what would be kept without `--previous`, and `undecided` has each cause."""

    chooser: Chooser
    figures: Figures
    on_merit: frozenset[str]
    undecided: Mapping[str, str]

    def action(self, feature: str) -> str:
        """What happens to the feature and its table."""
        table = self.chooser.candidates.sizes.table_of[feature]
        plan, before = self._plan[table.name], format_bytes(table.bytes)
        if feature not in self.figures.kept:
            if plan.after:
                return f"Dropped, which frees nothing, since the table {table.name!r} stays."
            rest = f" with the rest of the table {table.name!r}" * (len(table.features) > 1)
            return f"Dropped{rest}, which frees {before}."
        shared = f"the shared table {table.name!r}" if len(table.features) > 1 else "its table"
        if plan.action == "shrink":
            return f"Kept, and {shared} shrinks from {before} to {format_bytes(plan.bytes_kept)}."
        return f"Kept, and {shared} stays at {before}."

    def why(self, feature: str, it: str = "it") -> Why:
        """The sentence calls the feature `it`."""
        is_kept = feature in self.figures.kept
        cause, sentence = (self._why_kept if is_kept else self._why_dropped)(feature, it)
        return cause, sentence[:1].upper() + sentence[1:]

    def _why_kept(self, feature: str, it: str) -> Why:
        settings, candidates = self.chooser.settings, self.chooser.candidates
        if feature in candidates.pinned:
            return Cause.PINNED, f"--keep names {it}."
        if feature in self.undecided:
            return Cause.UNDECIDED, f"the run could not judge {it}. {self.undecided[feature]}"
        if feature not in self.on_merit:
            return Cause.PREVIOUS, f"{it} was in the previous plan, and no newcomer is far better."
        if self._helps(feature):
            if partner := self.figures.partners.get(feature):
                return Cause.PARTNER, f"{it} helps mainly together with {partner.feature!r}."
            if other := self._stands_in_for.get(feature):
                return Cause.STAND_IN, f"{it} helps, and stands in for {other!r}, which is dropped."
            is_free = self._payers[candidates.sizes.table_of[feature].name] != feature
            return Cause.FREE if is_free else Cause.GAIN, f"{it} helps." * self._has_errors
        if feature in self.chooser.evidence.constant:
            return Cause.SPARE_ROOM, f"{it} never varies in the sample, but there is room for it."
        if others := [f for f, own in self._stand_ins.items() if own == feature]:
            return (
                Cause.SPARE_ROOM,
                f"{it} adds little, but stands in for the dropped {others[0]!r}.",
            )
        if twin := self._twins.get(feature):
            return Cause.SPARE_ROOM, f"{it} shares its signal with {twin!r}, so do not drop both."
        if settings.retain_gain:
            return Cause.SPARE_ROOM, f"{it} is in the retrained set that was chosen."
        if settings.max_loss:
            return Cause.SPARE_ROOM, f"we cannot show that the plan can afford to lose {it} too."
        return (
            Cause.SPARE_ROOM,
            f"we are not sure that {it} helps, so it stays while there is room.",
        )

    def _why_dropped(self, feature: str, it: str) -> Why:
        candidates, figures = self.chooser.candidates, self.figures
        if feature not in candidates.free:
            return Cause.PINNED, f"--drop names {it}."
        if feature in self.chooser.evidence.constant:
            return Cause.CONSTANT, f"{it} is the same in every training row of the sample."
        if carriers := self._carriers(feature):
            return Cause.REPLACED, f"{carriers} most of what {it} predicts."
        tops = [cost.top for cost in figures.of_features.get(feature, {}).values()]
        if feature in candidates.noise and max(tops, default=0) < _NEXT_TO_NOTHING:
            return Cause.NO_SIGNAL, f"{it} adds next to nothing."
        cause, limit = self._limit_met(feature) or (None, "")
        if not self._helps(feature):
            limit = limit or "The ranking found no gain from it beside the kept features."
            return Cause.CANNOT_TELL, f"we are not sure that {it} helps. {limit}"
        if feature in self.on_merit:
            return Cause.PREVIOUS, f"{it} is not far better than what the previous plan has."
        partner = figures.partners.get(feature)
        if partner and partner.feature not in figures.kept and cause is not Cause.TOO_LARGE:
            together = f"{it} helps mainly together with {partner.feature!r}, which is dropped too."
            return Cause.LOST_PARTNER, f"{together} {limit}".strip()
        if cause:
            together = f" mainly together with {partner.feature!r}" if partner else ""
            return cause, f"{it} helps{together}. {limit}" if self._has_errors else limit
        return Cause.CANNOT_TELL, f"the ranking found no gain from {it} beside the kept features."

    def _limit_met(self, feature: str) -> Why | None:
        """None if the goal would have had room for the feature."""
        settings, sizes = self.chooser.settings, self.chooser.candidates.sizes
        if settings.budget:
            return Cause.OUTRANKED, f"Other features fill the budget of {settings.budget:,}."
        if settings.retain_gain:
            share = format_share(settings.retain_gain)
            return Cause.OUTRANKED, f"A retrained set without it keeps {share} of the gain."
        if settings.max_loss:
            return Cause.OUTRANKED, f"Without it, the plan still costs under {settings.max_loss}."
        if not settings.max_bytes or self._plan[sizes.table_of[feature].name].after:
            return None
        limit, by_bytes = bytes_in(settings.max_bytes, sizes.total), self.chooser.by_bytes
        need = f"Its table needs at least {format_bytes(least := by_bytes.smallest(feature))}"
        if least > (room := limit - by_bytes.least):
            rest = " beside what must be kept" * bool(by_bytes.least)
            return Cause.TOO_LARGE, f"{need}, but the limit allows {format_bytes(room)}{rest}."
        if least > (room := limit - self._bytes_kept):
            left = f"better tables leave only {format_bytes(room)} of the limit"
            return Cause.OUTRANKED, f"{need}, but {left}."
        return None

    def _helps(self, feature: str) -> bool:
        """Both the rows that rank and those that state its cost must show it.

        A method with no errors cannot tell, and is taken at its word.
        """
        costs = self.figures.of_features.get(feature, {}).values()
        is_shown = feature in self._with_signal and any(cost.is_clear for cost in costs)
        return is_shown or not self._has_errors

    def _carriers(self, feature: str) -> str | None:
        """What else carries a dropped feature's gain, with the verb."""
        costs, scores = self.figures.of_features.get(feature, {}), self.chooser.scores
        # A cost has no interval where the feature's stand-in loses too many rows.
        if not all(cost.interval for cost in costs.values()):
            return None
        if other := self._stand_ins.get(feature):
            return f"the kept features, above all {other!r}, already carry"
        gains = dict(self._gains_alone.get(feature, {}))
        if partner := self.figures.partners.get(feature):
            gains[partner.label] = max(gains.get(partner.label, 0), partner.gain)

        def is_carried(label: str) -> bool:
            left = max(costs[label].top, scores.scores[label][feature])
            cover = scores.relations[label].covered_by.get(feature)
            return left < _SMALL_PART * gains[label] and cover in (None, *self.figures.kept)

        if not (gains and gains.keys() <= costs.keys() and all(map(is_carried, gains))):
            return None
        if leaks := self.chooser.evidence.leaks_in_models:
            return f"{leaks[0]!r}, which may leak the label, already carries"
        return "the model's other inputs already carry"

    @cached_property
    def _plan(self) -> dict[str, TablePlan]:
        return {table.name: table for table in self.figures.plan}

    @cached_property
    def _bytes_kept(self) -> int:
        return sum(table.bytes_kept for table in self.figures.plan)

    @cached_property
    def _has_errors(self) -> bool:
        return self.chooser.scores.has_errors

    @cached_property
    def _payers(self) -> dict[str, str]:
        """For each table that stays, the feature that it stays for."""
        candidates, kept = self.chooser.candidates, self.figures.kept
        order = [*candidates.fixed, *candidates.features]
        return {candidates.sizes.table_of[f].name: f for f in reversed(order) if f in kept}

    @cached_property
    def _with_signal(self) -> frozenset[str]:
        return self.chooser.evidence.with_signal(self.chooser.scores)

    @cached_property
    def _gains_alone(self) -> dict[str, dict[str, float]]:
        """By feature and label, what `lofar` finds, if the ranking followed is `joint`."""
        alone, gains = self.chooser.evidence.all_scores.get("lofar"), dict[str, dict[str, float]]()
        for label in alone.labels if alone and self.chooser.scores.relations else ():
            assert alone
            for feature in alone.only(label).with_signal():
                gains.setdefault(feature, {})[label] = alone.scores[label][feature]
        return gains

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        """The dropped features that are replaced for every label. Half of a pair is not."""
        model, kept, found = self.figures.model, self.figures.kept, {}
        scores = model.scores
        needs = {x: model.evidence.with_signal(scores.only(x)) for x in scores.relations}
        for feature in sorted(self._with_signal - kept - self.figures.partners.keys()):
            others = [stand_in(model, x, feature, kept) for x in needs if feature in needs[x]]
            if others and others[0] and all(others):
                found[feature] = others[0]
        return found

    @cached_property
    def _twins(self) -> dict[str, str]:
        """The kept features that carry a signal together with another kept one."""
        relations, kept = self.chooser.scores.relations.values(), self.figures.kept
        pairs = (pair for own in relations for pair in own.covered_by.items())
        twins = (pair for pair in pairs if kept.issuperset(pair) and pair[1] in self._with_signal)
        return {one: other for pair in twins for one, other in (pair, pair[::-1])}

    @cached_property
    def _stands_in_for(self) -> dict[str, str]:
        """The kept features that took the place of one that ranks above them."""
        places = {feature: place for place, feature in enumerate(self.chooser.candidates.features)}
        return {own: f for f, own in self._stand_ins.items() if places[f] < places[own]}
