"""`--max-loss`: the fewest bytes whose rise in NE is under a limit, at the top of its interval.

The rows that ranked the features say which tables are to go, and in which order. The validation
rows can only cut that list short, as in fixed-sequence testing, so their interval still holds.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lofar_spark.config.decision import share_in
from lofar_spark.config.tables import Table
from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.rise import Z_90, Steps
from lofar_spark.decision.selection.candidates import Candidates, Choice
from lofar_spark.decision.units import format_bytes, format_rise
from lofar_spark.errors import InputError
from lofar_spark.estimator.joint.results import Entry
from lofar_spark.metrics import Floats

_ERROR_SHARES = (0.03, 0.1, 0.3, 0.6)
"""Guesses at a plan's error, as a share of the limit. Each gives variance a price."""
_STRIDES = 8
_MUCH_MORE = 0.05
"""More rows are worth a mention if they could free this share of the bytes that a plan keeps."""


@dataclass(frozen=True, eq=False)
class ByLoss:
    """Tables are kept whole or dropped, since the cost of a smaller size is not measured."""

    model: GainModel
    stated: GainModel
    candidates: Candidates
    max_loss: str

    def choose(self) -> Choice:
        self._check()
        means, variances = self._prices(lambda entry: entry.ne_se)
        drafts = (self._draft(means, variances, share) for share in _ERROR_SHARES)
        draft = max(drafts, key=_bytes)
        if not self._fits(()):
            raise InputError(
                f"the features that --drop names may cost more than --max-loss {self.max_loss}.\n"
                "Raise the limit, or drop fewer."
            )
        dropped = self._up_to_the_first_failure(draft)
        advice = self._rows_needed(dropped)
        taken = self.candidates.free.intersection(self._kept(dropped))
        if advice and not dropped:
            return Choice(taken, doubts=[f"The choice is inconclusive. {advice}"])
        return Choice(taken, warnings=[advice] if advice else [])

    def _check(self) -> None:
        steps = self.model.steps
        if not (steps and all(own.is_validated for own in steps.values())):
            raise InputError(
                "--max-loss needs a joint ranking whose gains were measured on validation rows, "
                "and this selection follows none.\nRank into a new folder with --methods joint. If "
                "you set --split or shares, reserve some rows for validation."
            )

    def _draft(self, means: Floats, variances: Floats, error_share: float) -> list[Table]:
        """A greedy knapsack, in which the error of the sum is linearised at a guess."""
        prices = (means + Z_90 * variances / (2 * error_share)).sum(axis=1)
        sizes = np.array([max(table.bytes, 1) for table in self._tables])
        mean, variance, draft = np.zeros(means.shape[1]), np.zeros(means.shape[1]), []
        for at in np.argsort(prices / sizes, kind="stable"):
            if (mean + means[at] + Z_90 * np.sqrt(variance + variances[at]) <= 1).all():
                mean, variance = mean + means[at], variance + variances[at]
                draft.append(self._tables[at])
        return draft

    def _up_to_the_first_failure(self, draft: list[Table]) -> list[Table]:
        """A long list is tested in strides, since each test takes a regression."""
        passed, end = 0, len(draft)
        while passed < end:
            reach = passed + max((end - passed) // _STRIDES, 1)
            passed, end = (reach, end) if self._fits(draft[:reach]) else (passed, reach - 1)
        return draft[:passed]

    def _fits(self, dropped: Iterable[Table]) -> bool:
        kept = self._kept(dropped)
        rises = (self.stated.cost(label, kept, {}).ne_rise for label in self.model.steps)
        return all(own and own.interval and own.interval[1] <= self._limit for own in rises)

    def _kept(self, dropped: Iterable[Table]) -> frozenset[str]:
        gone = {feature for table in dropped for feature in table.features}
        return self.candidates.free.union(self.candidates.fixed) - gone

    def _rows_needed(self, dropped: Sequence[Table]) -> str | None:
        """Half of the limit goes to the expected cost of more tables, and half to their error."""
        means, variances = self._prices(
            lambda entry: entry.validated.error if entry.validated else 0
        )
        if not (ideal := self._draft(2 * means, 0 * variances, 1)):
            return None
        more, names = _bytes(ideal) - _bytes(dropped), {table.name for table in ideal}
        variance = variances[[table.name in names for table in self._tables]].sum(axis=0).max()
        times = math.ceil((2 * Z_90) ** 2 * variance)
        if times < 2 or more <= _MUCH_MORE * self.candidates.sizes.bytes_of(self._kept(dropped)):
            return None
        record = self.model.evidence.record
        return (
            f"Another {format_bytes(more)} may be safe to drop, but these rows cannot show that it "
            f"costs under {format_rise(self._limit)} of NE. That takes about {times:,} times as "
            f"many: a log of {times * record.input_rows:,} rows, with --sample "
            f"{times * record.sample_rows}."
        )

    @property
    def _limit(self) -> float:
        return share_in(self.max_loss)

    @cached_property
    def _tables(self) -> list[Table]:
        """Those that may go."""
        sizes, fixed = self.candidates.sizes, set(self.candidates.fixed)
        needed = {sizes.table_of[feature].name for feature in fixed}
        return [table for table in sizes.pruned(self.candidates.free) if table.name not in needed]

    def _prices(self, error_of: Callable[[Entry], float]) -> tuple[Floats, Floats]:
        """[table, label]: the expected cost of a drop and its variance, in units of the limit."""
        means, variances = np.zeros((2, len(self._tables), len(self.model.steps)))
        for column, steps in enumerate(self.model.steps.values()):
            prices, unit = self._of_features(steps, error_of), self._limit * steps.full_ne
            for row, table in enumerate(self._tables):
                own = np.array([prices[feature] for feature in table.features]) / unit
                means[row, column], variances[row, column] = own[:, 0].sum(), own[:, 1] @ own[:, 1]
        return means, variances

    def _of_features(
        self, steps: Steps, error_of: Callable[[Entry], float]
    ) -> dict[str, tuple[float, float]]:
        """Either feature of a pair would take the pair along. Of exact copies, the largest go."""
        entries = {entry.feature: entry for entry in steps.search.entries}
        prices = {name: (steps.expected(own), error_of(own)) for name, own in entries.items()}
        for pair in steps.search.interactions:
            for feature in pair.features:
                prices[feature] = max(prices[feature][0], pair.score), prices[feature][1]
        allowed, holders = self._kept(()), dict[str, str]()
        for copy, entry in entries.items():
            cover = entries.get(entry.covered_by or "")
            if cover and copy in allowed and entry.alone >= cover.alone and not cover.paired_with:
                holder = holders.get(cover.feature, cover.feature)
                if holder not in allowed or self._is_better(copy, holder):
                    prices[copy], prices[holder] = prices[holder], prices[copy]
                    holders[cover.feature] = copy
        return prices

    def _is_better(self, copy: str, other: str) -> bool:
        def standing(feature: str) -> tuple[bool, bool, int]:
            size = self.candidates.sizes.table_of[feature].bytes
            return feature in self.candidates.free, feature not in self.candidates.incumbents, size

        return standing(copy) < standing(other)


def _bytes(tables: Iterable[Table]) -> int:
    return sum(table.bytes for table in tables)
