"""Gives each table the size at which all together keep the most gain within a byte limit."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lofar_spark.decision.estimate import Estimate, Part
from lofar_spark.decision.shrinking.multiple_choice import MultipleChoice
from lofar_spark.decision.shrinking.options import Options, kept_by_rows
from lofar_spark.estimator.joint.results import ALONE_SHARE
from lofar_spark.runs.plans import Size

_PINNED_WORTH, _UNDECIDED_WORTH = 0.01, 1.0
"""An undecided feature may hold all the gain, so its table is the last to shrink."""
_MAX_REPAIRS = 3


@dataclass(frozen=True)
class Plan:
    """`share` is that of the gain which it keeps, by the planner's own reckoning."""

    features: frozenset[str]
    resized: dict[str, Size]
    share: float


class Planner:
    """Plans for any limit, from the `candidates` and the features that must be kept.

    A signal that several features carry is credited to the first of them. Two orders are tried:
    the cheapest table first, and the ranking's.
    """

    def __init__(
        self,
        estimate: Estimate,
        candidates: Collection[str],
        pinned: Sequence[str],
        undecided: Sequence[str],
    ) -> None:
        self._estimate, self._fixed = estimate, frozenset([*pinned, *undecided])
        self._tables = estimate.sizes.pruned([*candidates, *self._fixed])
        self._index = {table.name: index for index, table in enumerate(self._tables)}
        curves = estimate.row_curves.values()
        can_cut_rows = [
            all(f not in undecided and any(f in own for own in curves) for f in table.features)
            for table in self._tables
        ]
        self._options = Options.of(self._tables, can_cut_rows, estimate.widths)
        self._bytes = self._options.bytes
        self.smallest = dict(zip(self._index, self._bytes.min(axis=1).tolist(), strict=True))

        label = estimate.scores.labels[0]
        given = [estimate.own_part(label, feature, _PINNED_WORTH) for feature in pinned]
        given += [estimate.own_part(label, feature, _UNDECIDED_WORTH) for feature in undecided]
        ranked = [f for f in estimate.scores.order(estimate.incumbents) if f in candidates]
        orders = [estimate.cheapest_first(ranked), ranked][: 1 + bool(estimate.signals)]
        credits = [[*given, *self._parts([*pinned, *undecided, *order])] for order in orders]
        self._problems = [(parts, self._knapsack(parts)) for parts in credits]

    @property
    def least(self) -> int:
        """The bytes of the tables that must be kept, at their smallest."""
        return self._problems[0][1].least

    def plan(self, limit: int) -> Plan:
        plans = (self._solved(parts, knapsack, limit) for parts, knapsack in self._problems)
        return max(plans, key=lambda plan: round(plan.share, 4))

    def _parts(self, order: Sequence[str]) -> Iterator[Part]:
        """Each label's parts add up to 1. A label with no clear signal would only add noise."""
        estimate, scores = self._estimate, self._estimate.scores
        is_clear = scores.beyond_chance().any()
        for label in [x for x in scores.labels if is_clear[x]] or scores.labels:
            parts = estimate.parts(label, order)
            if signals := estimate.signals.get(label):
                alone = ((f, signals.gains[signals.own[f]]) for f in order if f in signals.own)
                parts += [estimate.own_part(label, f, ALONE_SHARE * g) for f, g in alone if g > 0]
            total = sum(part.gain for part in parts)
            yield from (Part(p.features, p.gain / total, p.row_curves) for p in parts)

    def _knapsack(self, parts: Sequence[Part]) -> MultipleChoice:
        """A pair counts in full for both its tables, since either can lose it.

        The last option is to drop the table. Where that is not allowed, it repeats the first.
        """
        hot_shares = self._options.hot_shares
        by_rows = np.zeros(hot_shares.shape)
        for part in parts:
            for name, curve in self._estimate.curves_by_table(part).items():
                index = self._index[name]
                by_rows[index] += part.gain * kept_by_rows(curve, hot_shares[index])
        stays = np.array([not self._fixed.isdisjoint(table.features) for table in self._tables])
        sizes = np.column_stack([self._bytes, self._bytes[:, 0] * stays])
        return MultipleChoice(sizes, np.pad(self._options.values(by_rows), [(0, 0), (0, 1)]))

    def _solved(self, parts: list[Part], knapsack: MultipleChoice, limit: int) -> Plan:
        """If a pair is split, its gain is given up, and the bytes are spent again."""
        total = sum(part.gain for part in parts) or 1.0
        for repairs in range(_MAX_REPAIRS + 1):
            chosen = knapsack.best(limit)
            staying = np.flatnonzero(chosen < self._bytes.shape[1])
            paid = {feature for index in staying for feature in self._tables[index].features}
            split = [p for p in parts if 0 < len(paid.intersection(p.features)) < len(p.features)]
            if not split or repairs == _MAX_REPAIRS:
                break
            parts = [part for part in parts if part not in split]
            knapsack = self._knapsack(parts)

        whole = [part for part in parts if paid.issuperset(part.features)]
        sizes = zip(staying, self._options.sizes(staying, chosen[staying]), strict=True)
        resized = {t.name: s for i, s in sizes if s.bytes < (t := self._tables[i]).bytes}
        features = self._fixed.union(*(part.features for part in whole))
        return Plan(features, resized, self._estimate.gain_left(whole, resized) / total)
