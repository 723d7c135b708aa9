"""The most gain that fits in a number of bytes, when features may carry the same signal."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lofar_spark.decision.selection.signals import Regression, Signals
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.estimator.joint.results import Name

_PRICE_POWERS = (1, 0.5, 0.2, 0.02)


@dataclass(frozen=True)
class ByteBudget:
    """`fixed` features are paid for first, and the `free` are for sale."""

    signals: Sequence[Signals]
    sizes: TableSizes
    limit: int
    fixed: Sequence[str]
    free: frozenset[str]

    def best_basket(self) -> frozenset[str]:
        """Takes the most gain per byte, in turn.

        That can fill up on small tables, and leave no room for a large one that is worth more than
        them all. So it is also tried with prices that count for less and less.
        """
        names = {name for signals in self.signals for name in signals.names}
        unpaid = {tuple(f for f in name if f not in self.fixed) for name in names}
        start = FeatureSet(self)
        offers = sorted(filter(self.free.issuperset, unpaid), key=lambda o: (-start.gain_of(o), o))
        shared = [t.features for t in self.sizes.pruned(self.free) if len(t.features) > 1]

        baskets = []
        for power in _PRICE_POWERS:
            basket = FeatureSet(self)
            for _ in range(2):
                held = basket.filled([*offers, *shared], power).features
                # A small table that came first may be covered by a large one that came later.
                basket = FeatureSet(self).taking(filter(held.issuperset, offers))
            baskets.append(basket)
        best = max(baskets, key=lambda basket: (round(basket.gain, 3), basket.room))
        return self.free.intersection(best.features)


class FeatureSet:
    def __init__(self, market: ByteBudget) -> None:
        self.features, self.gain, self.room = set[str](), 0.0, market.limit
        self._sizes, self._paid = market.sizes, set[str]()
        self._regressions = [Regression(signals) for signals in market.signals]
        self._add(tuple(market.fixed))

    def taking(self, offers: Iterable[Name]) -> "FeatureSet":
        for offer in offers:
            if self.gain_of(offer) > 0:
                self._add(offer)
        return self

    def filled(self, offers: Iterable[Name], power: float) -> "FeatureSet":
        """Gains shrink as the basket fills, so only the leading offer is valued again."""
        queue = sorted((-self._value(offer, power), offer) for offer in offers)
        while queue:
            _, offer = heapq.heappop(queue)
            if (value := self._value(offer, power)) == 0:
                continue
            if queue and value < -queue[0][0]:
                heapq.heappush(queue, (-value, offer))
            else:
                self._add(offer)
        return self

    def gain_of(self, offer: Name) -> float:
        return sum(regression.gain(offer) for regression in self._regressions)

    def _value(self, offer: Name, power: float) -> float:
        price = sum(self._unpaid(offer).values())
        return self.gain_of(offer) / math.pow(max(price, 1), power) if price <= self.room else 0.0

    def _unpaid(self, offer: Name) -> dict[str, int]:
        tables = map(self._sizes.table_of.__getitem__, offer)
        return {table.name: table.bytes for table in tables if table.name not in self._paid}

    def _add(self, offer: Name) -> None:
        unpaid = self._unpaid(offer)
        self.gain, self.room = self.gain + self.gain_of(offer), self.room - sum(unpaid.values())
        self._paid.update(unpaid)
        self.features.update(offer)
        for regression in self._regressions:
            regression.add(offer)
