"""The most gain that fits in a number of bytes, when features may carry the same signal."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lofar_spark.decision.signals import Regression, Signals
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.estimator.joint.results import Name

_SIZE_POWERS = (1, 0.5, 0.2, 0.02)


@dataclass(frozen=True)
class ByteBudget:
    """The `fixed` features count against the limit first. The rest is chosen from the `free`."""

    signals: Sequence[Signals]
    sizes: TableSizes
    limit: int
    fixed: Sequence[str]
    free: frozenset[str]

    def best_set(self) -> frozenset[str]:
        """Greedy selection by gain per byte.

        That can fill up on small tables, and leave no room for a large one that is worth more than
        them all. So it is repeated with the size raised to smaller powers, and the best set wins.
        """
        names = {name for signals in self.signals for name in signals.names}
        unpaid = {tuple(f for f in name if f not in self.fixed) for name in names}
        start = FeatureSet(self)
        candidates = sorted(
            filter(self.free.issuperset, unpaid), key=lambda o: (-start.gain_of(o), o)
        )
        shared = [t.features for t in self.sizes.pruned(self.free) if len(t.features) > 1]

        attempts = []
        for power in _SIZE_POWERS:
            chosen = FeatureSet(self)
            for _ in range(2):
                held = chosen.fill([*candidates, *shared], power).features
                # A small table that came first may be covered by a large one that came later.
                chosen = FeatureSet(self).add_useful(filter(held.issuperset, candidates))
            attempts.append(chosen)
        best = max(attempts, key=lambda chosen: (round(chosen.gain, 3), chosen.room))
        return self.free.intersection(best.features)


class FeatureSet:
    def __init__(self, budget: ByteBudget) -> None:
        self.features, self.gain, self.room = set[str](), 0.0, budget.limit
        self._sizes, self._paid = budget.sizes, set[str]()
        self._regressions = [Regression(signals) for signals in budget.signals]
        self._add(tuple(budget.fixed))

    def add_useful(self, candidates: Iterable[Name]) -> "FeatureSet":
        for candidate in candidates:
            if self.gain_of(candidate) > 0:
                self._add(candidate)
        return self

    def fill(self, candidates: Iterable[Name], power: float) -> "FeatureSet":
        """Lazy greedy selection: gains rarely grow, so only the leader is scored again."""
        queue = sorted((-self._value(candidate, power), candidate) for candidate in candidates)
        while queue:
            _, candidate = heapq.heappop(queue)
            if (value := self._value(candidate, power)) == 0:
                continue
            if queue and value < -queue[0][0]:
                heapq.heappush(queue, (-value, candidate))
            else:
                self._add(candidate)
        return self

    def gain_of(self, candidate: Name) -> float:
        return sum(regression.gain(candidate) for regression in self._regressions)

    def _value(self, candidate: Name, power: float) -> float:
        size = sum(self._unpaid(candidate).values())
        return self.gain_of(candidate) / math.pow(max(size, 1), power) if size <= self.room else 0.0

    def _unpaid(self, candidate: Name) -> dict[str, int]:
        tables = map(self._sizes.table_of.__getitem__, candidate)
        return {table.name: table.bytes for table in tables if table.name not in self._paid}

    def _add(self, candidate: Name) -> None:
        unpaid = self._unpaid(candidate)
        self.gain, self.room = self.gain + self.gain_of(candidate), self.room - sum(unpaid.values())
        self._paid.update(unpaid)
        self.features.update(candidate)
        for regression in self._regressions:
            regression.add(candidate)
