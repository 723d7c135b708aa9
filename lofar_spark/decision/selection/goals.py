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
from lofar_spark.decision.selection.candidates import Candidates, Choice
from lofar_spark.decision.units import counted
from lofar_spark.errors import InputError


@dataclass(frozen=True, eq=False)
class Chooser:
    evidence: Evidence
    settings: SelectSettings
    scores: Scores
    candidates: Candidates

    def choose(self) -> Choice:
        settings, candidates = self.settings, self.candidates
        if settings.budget is not None:
            return self._by_count(settings.budget)
        if settings.max_bytes is not None:
            return self._within(settings.max_bytes)
        if settings.retain_gain is not None:
            share, shrink = settings.retain_gain, settings.shrink
            return by_retained_gain(self.evidence, self._substituted, candidates, share, shrink)
        useful = self._substituted.worth_room().union(self._substituted.with_signal())
        return Choice(candidates.free.intersection(useful) - candidates.noise)

    @cached_property
    def by_bytes(self) -> ByBytes:
        estimate = Estimate(
            self.evidence, self._substituted, self.candidates.sizes, self.candidates.incumbents
        )
        return ByBytes(estimate, self.candidates, self.settings.shrink)

    @cached_property
    def _substituted(self) -> Scores:
        candidates = self.candidates
        favoured, allowed = (
            candidates.incumbents.union(candidates.fixed),
            candidates.free.union(candidates.fixed),
        )
        return self.scores.with_substitutes(favoured, allowed)

    def _within(self, limit: str) -> Choice:
        """If nothing with a clear gain fits, the choice is a best guess, and says so."""
        doubt = (
            f"The choice is inconclusive: nothing with a clear gain fits {limit}, so the gain "
            "of what is kept could be chance. Raise the limit, or rank with a larger --sample."
        )
        try:
            choice = self.by_bytes(limit)
        except InputError:
            candidates = replace(self.candidates, noise=self.evidence.constant)
            with suppress(InputError):
                return replace(replace(self.by_bytes, candidates=candidates)(limit), doubts=[doubt])
            raise
        unclear = self.scores.worth_room() - self.evidence.with_signal(self.scores)
        is_guess = choice.taken <= unclear and not self.candidates.fixed
        return replace(choice, doubts=[doubt]) if is_guess else choice

    def _by_count(self, budget: int) -> Choice:
        candidates = self.candidates
        places = budget - len(candidates.fixed)
        if places < 0:
            raise candidates.too_much_is_fixed(
                f"--budget {budget}",
                counted(len(candidates.fixed), "feature"),
                f"--budget {len(candidates.fixed)}",
            )
        order = [f for f in self._substituted.order(candidates.incumbents) if f in candidates.free]
        return Choice(frozenset(order[:places]))
