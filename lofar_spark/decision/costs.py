"""The paper's recurring cost, C = C_rank + R (C_train + C_store + C_serve), for R refreshes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lofar_spark.config.decision import GB, Prices
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.runs.retrains import ALL_FEATURES
from lofar_spark.runs.searches import INCREMENTAL
from lofar_spark.timing import Timing

PAPER_BUDGETS = (0.21, 0.42, 0.63, 0.84)
"""100 to 400 of 475 features. They stand in until the user retrains budgets of their own."""

_HOUR = 3_600


@dataclass(frozen=True)
class Cost:
    """Each term covers all R refreshes. It is None where a price or a measurement is missing."""

    method: str
    budget: int
    bytes: int
    train_seconds: float | None
    rank: float | None
    train: float | None
    store: float | None
    serve: float | None

    @property
    def terms(self) -> tuple[float | None, ...]:
        return self.rank, self.train, self.store, self.serve

    @property
    def total(self) -> float:
        return sum(term or 0 for term in self.terms)

    @property
    def is_complete(self) -> bool:
        return None not in self.terms


def recurring_costs(evidence: Evidence, sizes: TableSizes, prices: Prices) -> list[Cost]:
    """No pruning, then each method at each budget. The labels share the ranking and the tables."""

    def cost(method: str, features: Sequence[str], ranking: Timing) -> Cost:
        kept_bytes = sizes.bytes_of(features)
        seconds = _train_seconds(evidence, method, len(features))
        train_hours = None if seconds is None else seconds * prices.train_scale / _HOUR
        serving = [(kept_bytes / GB, prices.serve_gb), (len(features), prices.serve_feature)]
        each_refresh = (
            _priced(
                (ranking.cpu_seconds / _HOUR, prices.cpu_hour),
                (ranking.gpu_seconds / _HOUR, prices.gpu_hour),
            ),
            _priced((train_hours, prices.train_hour)),
            _priced((kept_bytes / GB, prices.store_gb)),
            # Serving may be priced by bytes, by lookups or by both.
            _priced(*([part for part in serving if part[1] is not None] or serving)),
        )
        terms = (None if term is None else term * prices.refreshes for term in each_refresh)
        return Cost(method, len(features), kept_bytes, seconds, *terms)

    costs = [cost(ALL_FEATURES, evidence.features, Timing())]
    for method, scores in evidence.all_scores.items():
        if method == INCREMENTAL:
            continue
        order = scores.order()
        for budget in _budgets(evidence):
            if budget <= len(order):
                costs.append(cost(method, order[:budget], scores.provenance.timing))
    return costs


def _budgets(evidence: Evidence) -> list[int]:
    sets = evidence.retrains.sets
    retrained = {len(s.features) for s in sets if not s.methods.isdisjoint(evidence.rankings)}
    count = len(evidence.features)
    return sorted(retrained or {max(round(share * count), 1) for share in PAPER_BUDGETS})


def _train_seconds(evidence: Evidence, method: str, budget: int) -> float | None:
    """The time to train one model for each label."""
    by_label = (
        {len(s.features): s.seconds for s in evidence.retrains.by(method, label)}
        for label in evidence.record.label_names
    )
    total = sum(seconds.get(budget, math.nan) for seconds in by_label)
    return None if math.isnan(total) else total


def _priced(*parts: tuple[float | None, float | None]) -> float | None:
    """The sum of amounts times prices. An amount of 0 needs no price."""
    total = 0.0
    for amount, price in parts:
        if amount is None or (amount and price is None):
            return None
        total += amount * (price or 0)
    return total
