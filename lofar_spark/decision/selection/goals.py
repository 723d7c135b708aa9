"""Chooses features for any goal. The two simple ones are here: by count, and all that may help."""

from dataclasses import dataclass, replace
from functools import cached_property

from lofar_spark.config.decision import SelectSettings
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection.by_bytes import ByBytes
from lofar_spark.decision.selection.by_loss import ByLoss
from lofar_spark.decision.selection.by_retrains import by_retained_gain
from lofar_spark.decision.selection.candidates import Candidates, Choice
from lofar_spark.decision.units import counted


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
        if settings.max_loss is not None:
            return ByLoss(self.by_bytes.model, self.stated, candidates, settings.max_loss).choose()
        hopeful = self._substituted.tops().gt(0).any(axis=1)
        useful = candidates.free.intersection(hopeful.index[hopeful])
        return Choice(useful - candidates.noise - self._replaced)

    @cached_property
    def stated(self) -> GainModel:
        """The model of what a plan costs, in which no feature is favoured."""
        return GainModel(self.evidence, self.scores, self.candidates.sizes)

    @cached_property
    def by_bytes(self) -> ByBytes:
        sizes, incumbents = self.candidates.sizes, self.candidates.incumbents
        model = GainModel(self.evidence, self._substituted, sizes, incumbents)
        return ByBytes(model, self.candidates, self.settings.shrink, self.settings.serving)

    @property
    def _replaced(self) -> set[str]:
        """The features that hold the place of a covered one, once substitutes have swapped."""
        places = self._substituted.ranks
        replaced = set(self.scores.features) if self.scores.relations else set()
        for label, relations in self.scores.relations.items():
            covered = self.scores.ranks[label][list(relations.covered_by)]
            replaced &= set(places.index[places[label].isin(covered)])
        return replaced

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
        choice, clear = self.by_bytes(limit), self.evidence.with_signal(self.scores)
        if self.candidates.fixed or not clear or not clear.isdisjoint(choice.taken):
            return choice
        doubt = (
            f"The choice is inconclusive: no feature that is shown to help fits {limit}, so "
            "the gain of what is kept could be chance. Raise the limit, or rank with a larger "
            "--sample."
        )
        return replace(choice, doubts=[doubt])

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
