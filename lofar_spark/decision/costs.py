"""The paper's recurring cost, C = C_rank + R (C_train + C_store + C_serve), for R refreshes."""

from collections.abc import Sequence
from dataclasses import dataclass

from lofar_spark.config.decision import GB, Prices
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.runs.plans import TablePlan, resizes_of
from lofar_spark.runs.retrains import ALL_FEATURES, SELECTION
from lofar_spark.runs.searches import INCREMENTAL
from lofar_spark.runs.selection import Selection
from lofar_spark.timing import Timing

PAPER_BUDGETS = (0.21, 0.42, 0.63, 0.84)
"""100 to 400 of 475 features. They stand in until the user retrains budgets of their own."""

_HOUR = 3_600


@dataclass(frozen=True)
class Cost:
    """Each term covers all R refreshes. It is None where a price or a measurement is missing."""

    label: str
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


def recurring_costs(
    evidence: Evidence, sizes: TableSizes, prices: Prices, selection: Selection | None = None
) -> list[Cost]:
    """For each label's model: no pruning, the selection, and then each method at each budget.

    The sets are those that a retrain takes. A ranking's time covers all labels.
    """

    def cost(
        label: str,
        method: str,
        features: Sequence[str],
        ranking: Timing,
        plan: Sequence[TablePlan] = (),
    ) -> Cost:
        kept_bytes = sum(t.bytes_kept for t in plan) if plan else sizes.bytes_of(features)
        trainable = set(features).intersection(evidence.trainable)
        retrained = evidence.retrains.exactly(trainable, label, resizes_of(plan, trainable))
        seconds = retrained.seconds if retrained else None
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
        return Cost(label, method, len(features), kept_bytes, seconds, *terms)

    costs, budgets = [], _budgets(evidence)
    for label in evidence.record.label_names:
        costs.append(cost(label, ALL_FEATURES, evidence.trainable, Timing()))
        if selection:
            timing = evidence.scores(selection.method).provenance.timing
            costs.append(cost(label, SELECTION, selection.keep, timing, selection.plan))
        for method, scores in evidence.all_scores.items():
            order = evidence.results.trainable_order(method, label) if method != INCREMENTAL else []
            timing = scores.provenance.timing
            costs += [cost(label, method, order[:n], timing) for n in budgets if n <= len(order)]
    return costs


def _budgets(evidence: Evidence) -> list[int]:
    sets = evidence.retrains.sets
    retrained = {len(s.features) for s in sets if not s.methods.isdisjoint(evidence.rankings)}
    count = len(evidence.features)
    return sorted(retrained or {max(round(share * count), 1) for share in PAPER_BUDGETS})


def _priced(*parts: tuple[float | None, float | None]) -> float | None:
    """The sum of amounts times prices. An amount of 0 needs no price."""
    total = 0.0
    for amount, price in parts:
        if amount is None or (amount and price is None):
            return None
        total += amount * (price or 0)
    return total
