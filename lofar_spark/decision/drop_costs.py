"""What dropping a feature costs a plan, with all else in the plan as it is."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.rise import Lost
from lofar_spark.decision.signals import Regression
from lofar_spark.decision.stand_ins import MOST
from lofar_spark.runs.plans import Size
from lofar_spark.runs.rankings import MODEL_MEASURED
from lofar_spark.runs.selection import Rise

_ALIKE = 0.3
"""At a lower correlation, a feature carries under a tenth of another's signal."""


class DropCosts:
    """One label's costs. A ranking that has only scores gives those, if they are changes of NE."""

    def __init__(
        self, model: GainModel, label: str, kept: frozenset[str], resized: Mapping[str, Size]
    ) -> None:
        self._model, self._label, self._shrunk = model, label, model.shrunk(resized)
        scores = model.scores.scores[label].dropna()
        self._scores = dict(zip(scores.index, scores.tolist(), strict=True))
        self._errors = dict(model.scores.errors[label])
        self._steps = model.steps.get(label)
        if self._steps:
            self._entries = {entry.feature: entry for entry in self._steps.search.entries}
            self._carried = model.scores.relations[label].carried(kept)
            self._kept = model.cheapest_first(kept.intersection(self._steps.signals.of_feature))

    def of(self, features: Sequence[str]) -> Rise | None:
        """Of one kept feature, or of dropped ones together. It is None if one was not judged."""
        scores = self._model.scores
        if not all(feature in self._scores for feature in features):
            return None
        if self._steps:
            rise = self._of_kept.get(features[0]) or self._taken_back(self._holding, features)
            if more := sum(map(self._lacking_in_stand_in, features)) / self._steps.full_ne:
                return Rise(value=max(rise.value, 0) + more, interval=None, up_to=rise.top + more)
            return rise
        score = sum((Lost(self._scores[f], self._errors[f] ** 2) for f in features), Lost())
        if scores.has_errors:
            return score.as_rise(1, is_validated=False)
        if scores.method == MODEL_MEASURED:
            return Rise(value=score.mean, interval=None, is_validated=False)
        return None

    def _lacking_in_stand_in(self, feature: str) -> float:
        """What the feature has of a signal that another table lost with most of its rows."""
        signals, others = self._model.signals[self._label], self._cut
        if (index := signals.own.get(feature)) is None or not signals.gains[index]:
            return 0.0
        alike = [
            own for own in others if own != index and signals.correlations[index, own] > _ALIKE
        ]
        left = self._model.left(self._model.own_part(self._label, feature, 0), self._shrunk)
        shares = zip(alike, signals.carried_by(alike, index).tolist(), strict=True)
        lacking = max((share * (left - others[own]) for own, share in shares), default=0.0)
        return signals.unit * float(signals.gains[index]) * max(lacking, 0)

    @cached_property
    def _cut(self) -> dict[int, float]:
        """The kept features' signals that shrinking leaves too little of, with that share."""
        model, own = self._model, self._model.signals[self._label].own
        parts = {own[f]: model.own_part(self._label, f, 0) for f in self._kept if f in own}
        lefts = {index: model.left(part, self._shrunk) for index, part in parts.items()}
        return {index: left for index, left in lefts.items() if left < MOST}

    @cached_property
    def _holding(self) -> Regression:
        regression = Regression(self._model.signals[self._label])
        self._model.added(self._label, regression, self._kept)
        return regression

    @cached_property
    def _of_kept(self) -> dict[str, Rise]:
        return dict(self._each_left_out(Regression(self._model.signals[self._label]), self._kept))

    def _each_left_out(self, others: Regression, features: list[str]) -> Iterator[tuple[str, Rise]]:
        """Leaves one out by halves, so that n features take n log n steps, and not n²."""
        if len(features) <= 1:
            yield from ((feature, self._taken_back(others, [feature])) for feature in features)
            return
        halves = features[: len(features) // 2], features[len(features) // 2 :]
        for held, asked in (halves, halves[::-1]):
            with others.undone():
                self._model.added(self._label, others, held)
                yield from self._each_left_out(others, asked)

    def _taken_back(self, others: Regression, features: Sequence[str]) -> Rise:
        """What the features add to the others, at the sizes that the plan gives their tables."""
        model, steps, lost = self._model, self._model.steps[self._label], Lost()
        # A feature that brings no signal of the regression loses rows by its own curve.
        parts = [model.own_part(self._label, feature, 1e-12) for feature in features]
        with others.undone():
            for feature in features:
                parts += (added := model.added(self._label, others, [feature]))
                now = steps.signals.unit * sum(part.gain for part in added)
                entry = self._entries[feature]
                if now and entry.covered_by and entry.covered_by not in [*features, *self._kept]:
                    # It has the gain that the search measured for the feature that covers it.
                    lost += steps.lost_with(self._entries[entry.covered_by], now, {})[1]
                else:
                    lost += steps.lost_with(entry, now, self._carried)[1]
        whole = sum(part.gain for part in parts)
        left = sum(part.gain * model.left(part, self._shrunk) for part in parts) / whole
        shrunk = Lost(left * lost.mean, left**2 * lost.variance)
        return shrunk.as_rise(steps.full_ne, steps.is_validated)
