"""Gives each table the size at which all together keep the most gain within a byte limit."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lofar_spark.decision.gain_model import GainModel, Part
from lofar_spark.decision.shrinking.multiple_choice import MultipleChoice
from lofar_spark.decision.shrinking.options import Options, kept_by_rows
from lofar_spark.decision.signals import Signals
from lofar_spark.estimator.joint.results import ALONE_SHARE, ROW_SHARES
from lofar_spark.runs.plans import Size

_PINNED_WORTH, _UNDECIDED_WORTH = 0.01, 1.0
"""An undecided feature may hold all the gain, so its table is the last to shrink."""
_DOUBT_SHARE = 0.02
_MAX_REPAIRS = 3
_NEAR_COPY = 0.95
_SIZE_POWER = 0.2
"""Between the two other orders: a cheap copy comes before its original, and a crude form after."""


@dataclass(frozen=True)
class Plan:
    features: frozenset[str]
    resized: dict[str, Size]


class Planner:
    """Plans for any limit, from the `candidates` and the features that must be kept.

    A signal that several features carry is credited to the first of them. Three orders are tried,
    and the gain model picks among their plans. Without `shrink`, a table stays whole or goes.
    """

    def __init__(
        self,
        model: GainModel,
        candidates: Collection[str],
        pinned: Sequence[str],
        undecided: Sequence[str],
        shrink: bool,
        serving: bool,
    ) -> None:
        self._shrinks = shrink
        self._model, self._fixed = model, frozenset([*pinned, *undecided])
        self._tables = model.sizes.pruned([*candidates, *self._fixed])
        self._index = {table.name: index for index, table in enumerate(self._tables)}
        curves = model.row_curves.values()
        can_cut_rows = [
            all(f not in undecided and any(f in own for own in curves) for f in table.features)
            for table in self._tables
        ]
        widths = [model.widths[table.name] for table in self._tables]
        self._options = Options.of(self._tables, can_cut_rows, widths, serving)
        self._options = self._options if shrink else self._options.unchanged()
        self._bytes = self._options.bytes
        self.smallest = dict(zip(self._index, self._bytes.min(axis=1).tolist(), strict=True))

        label = model.scores.labels[0]
        given = [model.own_part(label, feature, _PINNED_WORTH) for feature in pinned]
        given += [model.own_part(label, feature, _UNDECIDED_WORTH) for feature in undecided]
        ranked = [f for f in model.scores.order(model.incumbents) if f in candidates]
        orders = [model.cheapest_first(ranked)]
        orders += [ranked, self._by_gain_alone(ranked)] if model.signals else []
        credits = [[*given, *self._parts([*pinned, *undecided, *order])] for order in orders]
        self._problems = [(parts, self._knapsack(parts)) for parts in credits]

    @property
    def least(self) -> int:
        """The bytes of the tables that must be kept, at their smallest."""
        return self._problems[0][1].least

    def plan(self, limit: int) -> Plan:
        model = self._model

        def merit(plan: Plan) -> tuple[float, int]:
            shares = (model.expected_share(x, plan.features, plan.resized) for x in self._labels)
            size = 0 if self._shrinks else model.sizes.bytes_of(plan.features)
            return round(sum(shares), 4), -size

        return max((self._solved(*problem, limit) for problem in self._problems), key=merit)

    @cached_property
    def _labels(self) -> list[str]:
        """A label with no clear signal would only add noise."""
        scores = self._model.scores
        is_clear = scores.beyond_chance().any()
        return [label for label in scores.labels if is_clear[label]] or scores.labels

    def _by_gain_alone(self, features: Sequence[str]) -> list[str]:
        all_signals, table_of = self._model.signals.values(), self._model.sizes.table_of

        def merit(feature: str) -> float:
            gain = sum(own.gains[own.own[feature]] for own in all_signals if feature in own.own)
            return float(gain / max(table_of[feature].bytes, 1) ** _SIZE_POWER)

        return sorted(features, key=merit, reverse=True)

    def _parts(self, order: Sequence[str]) -> Iterator[Part]:
        """Each label's parts add up to 1, but for what is in doubt."""
        for label in self._labels:
            parts = self._model.parts(label, order)
            if self._shrinks and (signals := self._model.signals.get(label)):
                parts += _alone_parts(signals, order)
            total = sum(part.gain for part in parts)
            yield from (replace(part, gain=part.gain / total) for part in parts)
        doubts = self._doubts
        yield from (Part((f,), doubts[f], ((),)) for f in order if doubts.get(f, 0) > 0)

    @cached_property
    def _doubts(self) -> dict[str, float]:
        """What a feature might gain counts for a little, so it goes only for lack of room.

        Of a copy and its cover one is enough, and of a pair one is no use, so those are left out.
        """
        scores = self._model.scores
        totals = scores.scores.clip(lower=0).sum() + scores.errors.max()
        doubts = (_DOUBT_SHARE * scores.errors / totals).sum(axis=1)
        relations = scores.relations.values()
        related = {f for own in relations for f in (*own.covered_by.values(), *own.paired)}
        return dict(doubts.drop([*related, *scores.covered()]))

    def _knapsack(self, parts: Sequence[Part]) -> MultipleChoice:
        """A pair counts in full for both its tables, since either can lose it.

        The last option is to drop the table. Where that is not allowed, it repeats the first.
        """
        hot_shares = self._options.hot_shares
        of_vectors, of_matches = np.zeros((2, *hot_shares.shape))
        for part in parts:
            for name, curve in self._model.curves_by_table(part).items():
                index, by_rows = self._index[name], of_matches if part.is_match else of_vectors
                by_rows[index] += part.gain * kept_by_rows(curve, hot_shares[index])
        stays = np.array([not self._fixed.isdisjoint(table.features) for table in self._tables])
        sizes = np.column_stack([self._bytes, self._bytes[:, 0] * stays])
        values = self._options.values(of_vectors, of_matches)
        return MultipleChoice(sizes, np.pad(values, [(0, 0), (0, 1)]))

    def _solved(self, parts: list[Part], knapsack: MultipleChoice, limit: int) -> Plan:
        """If a pair is split, its gain is given up, and the bytes are spent again."""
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
        resized = {t.name: s for i, s in sizes if s != Size.of_table(t := self._tables[i])}
        features = self._fixed.union(*(part.features for part in whole))
        return Plan(features, resized)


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
