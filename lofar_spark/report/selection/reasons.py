"""Why each feature is kept or dropped. A reason is derived from the figures that it quotes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lofar_spark.config.decision import SelectSettings, bytes_in
from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.selection.candidates import Candidates
from lofar_spark.decision.stand_ins import StandIn, stand_in
from lofar_spark.decision.units import format_bytes, format_gain, format_share
from lofar_spark.runs.interactions import ListedInteraction, interactions_of
from lofar_spark.runs.plans import TablePlan
from lofar_spark.runs.selection import Cause

REPLACED_SHARE = 0.8
"""A feature is replaced if the kept ones carry this much of its signal, for every label."""

Why = tuple[Cause, str]


@dataclass(frozen=True, eq=False)
class Reasons:
    """`on_merit` is what would be kept without `--previous`, and `undecided` has each cause.

    `smallest` gives the least that a feature's table can take, and `least` what must be kept.
    """

    model: GainModel
    settings: SelectSettings
    candidates: Candidates
    plan: Mapping[str, TablePlan]
    kept: frozenset[str]
    on_merit: frozenset[str]
    undecided: Mapping[str, str]
    smallest: Callable[[str], int]
    least: int

    def action(self, feature: str) -> str:
        """What happens to the feature and its table."""
        table = self.model.sizes.table_of[feature]
        plan, before = self.plan[table.name], format_bytes(table.bytes)
        if feature not in self.kept:
            if plan.after:
                return f"Dropped, which frees nothing, since the table {table.name!r} stays."
            rest = f" with the rest of the table {table.name!r}" * (len(table.features) > 1)
            return f"Dropped{rest}, which frees {before}."
        if (payer := self._payers[table.name]) != feature:
            return f"Kept at no cost, since the table {table.name!r} stays for {payer!r}."
        if plan.action == "shrink":
            return f"Kept, in a table shrunk from {before} to {format_bytes(plan.bytes_kept)}."
        return f"Kept, in a table of {before}."

    def why(self, feature: str) -> Why:
        return self._why_kept(feature) if feature in self.kept else self._why_dropped(feature)

    def _why_kept(self, feature: str) -> Why:
        if feature in self.candidates.pinned:
            return Cause.PINNED, "--keep names it."
        if feature in self.undecided:
            return Cause.UNDECIDED, f"The run could not judge it. {self.undecided[feature]}"
        figure = self._figure(feature)
        if feature not in self.on_merit:
            return (
                Cause.PREVIOUS,
                f"It was in --previous, and no newcomer is clearly better. {figure}",
            )
        if pair := self._best_pair(feature, has_partner=True):
            return Cause.PARTNER, f"{pair}, but only if both are kept."
        if feature in self._clear:
            is_free = self._payers[self.model.sizes.table_of[feature].name] != feature
            return Cause.FREE if is_free else Cause.GAIN, figure
        if other := self._stands_in_for.get(feature):
            return Cause.STAND_IN, f"It stands in for {other!r}, which is dropped. {figure}"
        if self.settings.retain_gain:
            return Cause.SPARE_ROOM, f"It is in the retrained set that was chosen. {figure}"
        if self.settings.max_loss:
            return Cause.SPARE_ROOM, f"We cannot tell that the plan can afford to lose it. {figure}"
        return Cause.SPARE_ROOM, f"There is room for it, though its own gain is not clear. {figure}"

    def _why_dropped(self, feature: str) -> Why:
        if feature not in self.candidates.free:
            return Cause.PINNED, "--drop names it."
        if feature in self.model.evidence.constant:
            return Cause.CONSTANT, "It is the same in every training row of the sample."
        if found := self._stand_ins.get(feature):
            return Cause.REPLACED, self._replacement(found)
        figure = self._figure(feature)
        if feature not in self._with_signal and self.model.scores.has_errors:
            return self._without_signal(feature, figure)
        if too_large := self._too_large(feature):
            return Cause.TOO_LARGE, f"{too_large} {figure}"
        if feature in self.on_merit:
            return Cause.PREVIOUS, f"It is not clearly better than what --previous has. {figure}"
        if pair := self._best_pair(feature, has_partner=False):
            return Cause.LOST_PARTNER, f"{pair}, but the two are not both kept."
        return Cause.OUTRANKED, f"{self._outranked} {figure}"

    def _figure(self, feature: str) -> str:
        """Its score for the label where that is clearest or, with no errors, ranks best."""
        scores = self.model.scores
        if feature not in self._best:
            return f"The first stage of {scores.method} cut it."
        label, rank, score, error = self._best[feature]
        if not scores.has_errors:
            return f"Its {scores.method} score for {label!r} is {score:z.3g}, at rank {rank:,}."
        gain = f"lowers NE for {label!r} by {format_gain(score, error)}"
        if relations := scores.relations.get(label):
            alone = format_gain(relations.alone[feature])
            return (
                f"At rank {rank:,}, it {gain} beside the features above it, and by {alone} alone."
            )
        return f"At rank {rank:,}, it {gain}."

    def _without_signal(self, feature: str, figure: str) -> Why:
        if feature not in self._lost_to_dense:
            tops = self._tops.loc[feature].fillna(0)
            top = f"{tops.max() + 5e-7:.6f}"
            if feature in self._negligible:
                return Cause.NO_SIGNAL, f"It is shown to lower NE by under {top}."
            why = self._too_large(feature) or self._outranked
            label = f" for {tops.idxmax()!r}" if len(tops) > 1 else ""
            doubt = f"We cannot tell whether it helps: it may lower NE by up to {top}{label}."
            return Cause.CANNOT_TELL, f"{doubt} {why} {figure}"
        if leaks := self.model.evidence.leaks_in_models:
            cause = f"none beside {leaks[0]!r}, which may leak the label"
            return Cause.REPLACED, f"It has a signal by itself, but {cause}."
        cause = "no clear one beside the dense inputs and the features above it"
        return Cause.REPLACED, f"It has a signal by itself, but {cause}. {figure}"

    def _replacement(self, found: StandIn) -> str:
        is_cut = self.plan[self.model.sizes.table_of[found.feature].name].hot_share < 1
        signal = "of its signal" + " before it loses rows" * is_cut
        if found.own >= REPLACED_SHARE:
            return f"{found.feature!r} is kept, and carries {format_share(found.own)} {signal}."
        share = format_share(found.carried)
        return f"With the other kept features, {found.feature!r} carries {share} {signal}."

    def _too_large(self, feature: str) -> str | None:
        table = self.model.sizes.table_of[feature]
        if self.settings.max_bytes is None or self.plan[table.name].after:
            return None
        room = bytes_in(self.settings.max_bytes, self.model.sizes.total) - self.least
        if (smallest := self.smallest(feature)) <= room:
            return None
        start = f"Even at {format_bytes(smallest)}, its" if smallest < table.bytes else "Its"
        limit = "that the limit leaves" if self.least else "of the limit"
        return f"{start} table is too large for the {format_bytes(room)} {limit}."

    @cached_property
    def _outranked(self) -> str:
        settings = self.settings
        if settings.budget:
            return f"The budget of {settings.budget:,} is filled by other features."
        if settings.retain_gain:
            share = format_share(settings.retain_gain)
            return f"A retrained set without it keeps {share} of the gain."
        if settings.max_loss:
            return f"The plan can lose it, and still cost under {settings.max_loss} of NE."
        if settings.max_bytes:
            return "What it would add to the kept features is not worth its bytes at this limit."
        return "It adds nothing clear."

    def _best_pair(self, feature: str, has_partner: bool) -> str | None:
        """Its best interaction, if that gains more than it does alone."""
        for found, label in self._pairs.get(feature, ()):
            alone = self.model.scores.relations[label].alone[feature]
            if self.kept.issuperset(found.features) == has_partner and found.score > alone:
                gain = format_gain(found.score, found.ne_se)
                return f"{found.quoted_phrase}, which lowers NE for {label!r} by {gain}"
        return None

    @cached_property
    def _pairs(self) -> dict[str, list[tuple[ListedInteraction, str]]]:
        scores, pairs = self.model.scores, dict[str, list[tuple[ListedInteraction, str]]]()
        found = [(i, x) for x in scores.labels for i in interactions_of(scores.provenance, x)]
        for entry in sorted(found, key=lambda entry: -entry[0].score):
            for feature in entry[0].features:
                pairs.setdefault(feature, []).append(entry)
        return pairs

    @cached_property
    def _best(self) -> dict[str, tuple[str, int, float, float]]:
        scores = self.model.scores
        ranks, values, errors = (f.to_numpy() for f in (scores.ranks, scores.scores, scores.errors))
        merit = values / (errors + 1e-12) if scores.has_errors else -ranks
        best = np.where(np.isnan(values), -np.inf, merit).argmax(axis=1)
        labels = scores.labels
        return {
            feature: (labels[at], int(ranks[row, at]), values[row, at], errors[row, at])
            for row, (feature, at) in enumerate(zip(scores.features, best, strict=True))
            if not np.isnan(values[row, at])
        }

    @cached_property
    def _payers(self) -> dict[str, str]:
        """For each table that stays, the feature that it stays for."""
        order = [*self.candidates.fixed, *self.model.scores.order()]
        table_of = self.model.sizes.table_of
        return {table_of[f].name: f for f in reversed(order) if f in self.kept}

    @cached_property
    def _clear(self) -> frozenset[str]:
        """A method with no errors cannot tell, and is taken at its word."""
        scores = self.model.scores
        clear = scores.with_signal() if scores.has_errors else scores.features
        return frozenset(clear) - self.model.evidence.constant

    @cached_property
    def _tops(self) -> pd.DataFrame:
        return self.model.scores.tops().reindex(list(self.candidates.free))

    @cached_property
    def _negligible(self) -> frozenset[str]:
        return self.model.scores.negligible()

    @cached_property
    def _with_signal(self) -> frozenset[str]:
        return self.model.evidence.with_signal(self.model.scores)

    @cached_property
    def _lost_to_dense(self) -> frozenset[str]:
        """The features that `lofar` finds clear, if the ranking followed is `joint`."""
        alone = self.model.evidence.all_scores.get("lofar")
        return frozenset(alone.with_signal() if alone and self.model.scores.relations else ())

    @cached_property
    def _stand_ins(self) -> dict[str, StandIn]:
        """The dropped features that are replaced. One that gains most in a pair is not."""
        model, found = self.model, {}
        scores = model.scores
        needs = {x: model.evidence.with_signal(scores.only(x)) for x in scores.relations}
        for feature in sorted(self._with_signal - self.kept):
            by_label = [
                stand_in(model, x, feature, self.kept) for x in needs if feature in needs[x]
            ]
            enough = [own for own in by_label if own and own.carried >= REPLACED_SHARE]
            if enough and len(enough) == len(by_label) and not self._needs_its_pair(feature):
                found[feature] = min(enough, key=lambda own: own.carried)
        return found

    def _needs_its_pair(self, feature: str) -> bool:
        paired = any(own.is_paired(feature) for own in self.model.scores.relations.values())
        return paired and self._best_pair(feature, has_partner=False) is not None

    @cached_property
    def _stands_in_for(self) -> dict[str, str]:
        order = reversed(self.model.scores.order())
        return {self._stand_ins[f].feature: f for f in order if f in self._stand_ins}
