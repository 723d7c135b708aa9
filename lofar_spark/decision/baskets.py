"""The most gain that fits in a number of bytes, when features may carry the same signal."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lofar_spark.decision.signals import Regression, Signals
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.estimator.joint.results import Name

_HEAD_STARTS = (0, 1, 2, 4, 16, None)


@dataclass(frozen=True)
class Market:
    """`fixed` features are paid for first. Those in `order` are for sale, the best ranked first."""

    signals: Sequence[Signals]
    sizes: TableSizes
    limit: int
    fixed: Sequence[str]
    order: Sequence[str]

    def best_basket(self) -> frozenset[str]:
        """Takes the most gain per byte, in turn.

        Alone, that would fill up on small tables and leave no room for a large one that is worth
        more than them all. So it is also tried after a head start of the best ranked features.
        """
        place = {feature: index for index, feature in enumerate(self.order)}
        names = {name for signals in self.signals for name in signals.names}
        for_sale = {tuple(f for f in name if f not in self.fixed) for name in names}
        ranked = sorted(
            (offer for offer in for_sale if offer and all(f in place for f in offer)),
            key=lambda offer: (max(map(place.__getitem__, offer)), -len(offer), offer),
        )
        shared = [t.features for t in self.sizes.pruned(self.order) if len(t.features) > 1]

        baskets = []
        for head_start in _HEAD_STARTS:
            basket = _Basket(self).taking(ranked[:head_start])
            for _ in range(2):
                held = basket.filled([*ranked, *shared]).features
                # A small table that came first may be covered by a large one that came later.
                basket = _Basket(self).taking(filter(held.issuperset, ranked))
            baskets.append(basket)
        best = max(baskets, key=lambda basket: (round(basket.gain, 3), basket.room))
        return frozenset(best.features.difference(self.fixed))


class _Basket:
    def __init__(self, market: Market) -> None:
        self.features, self.gain, self.room = set[str](), 0.0, market.limit
        self._sizes, self._paid = market.sizes, set[str]()
        self._regressions = [Regression(signals) for signals in market.signals]
        self._add(tuple(market.fixed))

    def taking(self, offers: Iterable[Name]) -> "_Basket":
        for offer in offers:
            if self._gain_per_byte(offer) > 0:
                self._add(offer)
        return self

    def filled(self, offers: Iterable[Name]) -> "_Basket":
        """Gains shrink as the basket fills, so only the leading offer is valued again."""
        queue = sorted((-self._gain_per_byte(offer), offer) for offer in offers)
        while queue:
            _, offer = heapq.heappop(queue)
            if (value := self._gain_per_byte(offer)) == 0:
                continue
            if queue and value < -queue[0][0]:
                heapq.heappush(queue, (-value, offer))
            else:
                self._add(offer)
        return self

    def _gain_per_byte(self, offer: Name) -> float:
        price = sum(self._unpaid(offer).values())
        return self._gain(offer) / max(price, 1) if price <= self.room else 0.0

    def _gain(self, offer: Name) -> float:
        return sum(regression.gain(offer) for regression in self._regressions)

    def _unpaid(self, offer: Name) -> dict[str, int]:
        tables = map(self._sizes.table_of.__getitem__, offer)
        return {table.name: table.bytes for table in tables if table.name not in self._paid}

    def _add(self, offer: Name) -> None:
        unpaid = self._unpaid(offer)
        self.gain, self.room = self.gain + self._gain(offer), self.room - sum(unpaid.values())
        self._paid.update(unpaid)
        self.features.update(offer)
        for regression in self._regressions:
            regression.add(offer)
