"""Gives each table the size at which all together keep the most gain within a byte limit."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.decision.estimate import Estimate, Part
from lofar_spark.decision.shrinking.multiple_choice import MultipleChoice
from lofar_spark.decision.shrinking.options import Options, kept_by_rows
from lofar_spark.decision.signals import Signals
from lofar_spark.estimator.joint.results import ALONE_SHARE, ROW_SHARES
from lofar_spark.runs.plans import Size

_PINNED_WORTH, _UNDECIDED_WORTH = 0.01, 1.0
"""An undecided feature may hold all the gain, so its table is the last to shrink."""
_MAX_REPAIRS = 3
_NEAR_COPY = 0.95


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
                parts += _alone_parts(signals, order)
            total = sum(part.gain for part in parts)
            yield from (replace(part, gain=part.gain / total) for part in parts)

    def _knapsack(self, parts: Sequence[Part]) -> MultipleChoice:
        """A pair counts in full for both its tables, since either can lose it.

        The last option is to drop the table. Where that is not allowed, it repeats the first.
        """
        hot_shares = self._options.hot_shares
        of_vectors, of_matches = np.zeros((2, *hot_shares.shape))
        for part in parts:
            for name, curve in self._estimate.curves_by_table(part).items():
                index, by_rows = self._index[name], of_matches if part.is_match else of_vectors
                by_rows[index] += part.gain * kept_by_rows(curve, hot_shares[index])
        stays = np.array([not self._fixed.isdisjoint(table.features) for table in self._tables])
        sizes = np.column_stack([self._bytes, self._bytes[:, 0] * stays])
        values = self._options.values(of_vectors, of_matches)
        return MultipleChoice(sizes, np.pad(values, [(0, 0), (0, 1)]))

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


def _alone_parts(signals: Signals, features: Sequence[str]) -> Iterator[Part]:
    """A network gains a little from a feature that others cover, unless it copies an earlier one.

    That is not worth a table that has lost rows, so its row curve is 0.
    """
    indexes = [signals.own[feature] for feature in features if feature in signals.own]
    for place, index in enumerate(indexes):
        is_copy = signals.correlations[index, indexes[:place]].max(initial=0) > _NEAR_COPY
        if signals.gains[index] > 0 and not is_copy:
            gain = ALONE_SHARE * float(signals.gains[index])
            yield Part(signals.names[index], gain, ((0.0,) * len(ROW_SHARES),))
