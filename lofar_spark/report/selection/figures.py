"""Each feature's and each table's one figure: what its drop or its new size costs the plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lofar_spark.decision.drop_costs import DropCosts
from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.units import format_cost, weightiest
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.plans import Size, TablePlan
from lofar_spark.runs.rankings import MODEL_MEASURED
from lofar_spark.runs.selection import ByLabel


@dataclass(frozen=True)
class Partner:
    """The feature with which another gains more than it does alone, and what the two gain."""

    feature: str
    label: str
    gain: float


@dataclass(frozen=True, eq=False)
class Figures:
    model: GainModel
    plan: Sequence[TablePlan]
    kept: frozenset[str]
    resized: Mapping[str, Size]
    unjudged: frozenset[str]

    @cached_property
    def of_features(self) -> dict[str, ByLabel]:
        """Half of a pair would bring nothing back, so two that go together have one cost."""
        judged = (f for f in self.model.sizes.table_of if f not in self.unjudged)
        costs = {f: self._of_dropping([f, *self._dropped_with(f)]) for f in judged}
        return {feature: own for feature, own in costs.items() if own}

    @cached_property
    def of_tables(self) -> dict[str, ByLabel]:
        costs: dict[str, ByLabel] = {}
        for table in self.model.sizes.tables:
            if self.kept.isdisjoint(table.features) and self.unjudged.isdisjoint(table.features):
                costs[table.name] = self._of_dropping(self._dropped_for(table.features))
        for label in self.model.scores.labels:
            for name, cost in self.model.shrinking_costs(label, self.kept, self.resized).items():
                costs.setdefault(name, {})[label] = cost
        # A table with an undecided feature loses an unknown amount.
        unknown = {self.model.sizes.table_of[feature].name for feature in self.unjudged}
        return {name: own for name, own in costs.items() if own and name not in unknown}

    @cached_property
    def partners(self) -> dict[str, Partner]:
        """A kept feature's is its best among the kept, and a dropped one's its best of all."""
        scores, partners = self.model.scores, dict[str, Partner]()
        pairs = [(i, x) for x in scores.labels for i in interactions_of(scores.provenance, x)]
        for pair, label in sorted(pairs, key=lambda entry: -entry[0].score):
            for one, other in (pair.features, pair.features[::-1]):
                is_there = other in self.kept or one not in self.kept
                if is_there and pair.score > scores.relations[label].alone[one]:
                    partners.setdefault(one, Partner(other, label, pair.score))
        return partners

    def sentence_on_feature(self, feature: str) -> str:
        scores = self.model.scores
        if costs := self.of_features.get(feature):
            what = " and ".join(["it", *map(repr, self._dropped_with(feature))])
            return self._sentence(f"Dropping {what}", costs, is_done=feature not in self.kept)
        if feature in self.unjudged or scores.has_errors:
            return ""
        own = {label: scores.scores[label][feature] for label in scores.labels}
        if not (labels := [label for label in own if not math.isnan(own[label])]):
            return f"The first stage of {scores.method} cut it."
        best = min(labels, key=lambda label: scores.ranks[label][feature])
        return f"Its {scores.method} score for {best!r} is {own[best]:.3g}."

    def sentence_on_table(self, table: TablePlan, features: Sequence[str]) -> str:
        if not (costs := self.of_tables.get(table.name)):
            return ""
        if table.after:
            return self._sentence("We estimate that this", costs, is_done=True)
        others = self._dropped_for(features)[len(features) :]
        what = " and ".join(["the table", *map(repr, others)])
        return self._sentence(f"Dropping {what}", costs, is_done=True)

    def _sentence(self, change: str, costs: ByLabel, is_done: bool) -> str:
        scores, shown = self.model.scores, weightiest(costs).items()
        by = ", and ".join(
            f"for {label!r} " * (len(scores.labels) > 1) + f"by {format_cost(rise)}"
            for label, rise in shown
        )
        if self.model.steps or scores.method == MODEL_MEASURED:
            return f"{change} {'raises' if is_done else 'would raise'} NE {by}."
        return f"By its {scores.method} score, it lowers NE {by}."

    def _dropped_with(self, feature: str) -> list[str]:
        partner = self.partners.get(feature) if self.model.steps else None
        return [partner.feature] if partner and partner.feature not in self.kept else []

    def _dropped_for(self, features: Sequence[str]) -> list[str]:
        partners = (other for feature in features for other in self._dropped_with(feature))
        return list(dict.fromkeys([*features, *partners]))

    def _of_dropping(self, features: Sequence[str]) -> ByLabel:
        varying = sorted(set(features) - self.model.evidence.constant)
        costs = {label: own.of(varying) for label, own in self._by_label.items() if varying}
        return {label: cost for label, cost in costs.items() if cost}

    @cached_property
    def _by_label(self) -> dict[str, DropCosts]:
        labels = self.model.scores.labels
        return {label: DropCosts(self.model, label, self.kept, self.resized) for label in labels}
