"""Chooses features for any goal. The two simple ones are here: by count, and by signal alone."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from lofar_spark.config.decision import SelectSettings
from lofar_spark.decision.estimate import Estimate
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection.by_bytes import ByBytes
from lofar_spark.decision.selection.by_retrains import by_retained_gain
from lofar_spark.decision.selection.pool import Choice, Pool
from lofar_spark.decision.units import counted
from lofar_spark.errors import InputError


@dataclass(frozen=True, eq=False)
class Chooser:
    evidence: Evidence
    settings: SelectSettings
    scores: Scores
    pool: Pool

    def choose(self) -> Choice:
        settings, pool = self.settings, self.pool
        if settings.budget is not None:
            return self._by_count(settings.budget)
        if settings.max_bytes is not None:
            return self._within(settings.max_bytes)
        if settings.retain_gain is not None:
            share, shrink = settings.retain_gain, settings.shrink
            return by_retained_gain(self.evidence, self._substituted, pool, share, shrink)
        return Choice(pool.free.intersection(self._substituted.with_signal()) - pool.noise)

    @cached_property
    def by_bytes(self) -> ByBytes:
        estimate = Estimate(self.evidence, self._substituted, self.pool.sizes, self.pool.incumbents)
        return ByBytes(estimate, self.pool, self.settings.shrink)

    @cached_property
    def _substituted(self) -> Scores:
        pool = self.pool
        favoured, allowed = pool.incumbents.union(pool.fixed), pool.free.union(pool.fixed)
        return self.scores.with_substitutes(favoured, allowed)

    def _within(self, limit: str) -> Choice:
        """If nothing with a clear gain fits, the choice is a best guess, and says so."""
        try:
            return self.by_bytes(limit)
        except InputError:
            hopeful = replace(self.by_bytes, pool=replace(self.pool, noise=self.evidence.constant))
            doubt = (
                f"The choice is inconclusive: nothing with a clear gain fits {limit}, so the gain "
                "of what is kept could be chance. Raise the limit, or rank with a larger --sample."
            )
            with suppress(InputError):
                return replace(hopeful(limit), doubts=[doubt])
            raise

    def _by_count(self, budget: int) -> Choice:
        pool = self.pool
        places = budget - len(pool.fixed)
        if places < 0:
            raise pool.too_much_is_fixed(
                f"--budget {budget}",
                counted(len(pool.fixed), "feature"),
                f"--budget {len(pool.fixed)}",
            )
        order = [f for f in self._substituted.order(pool.incumbents) if f in pool.free]
        return Choice(frozenset(order[:places]))
