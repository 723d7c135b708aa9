"""Turns the results of the search into one order of all the features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from lofar_spark.estimator.joint.correlations import EffectCorrelations
from lofar_spark.estimator.joint.results import Entry, Gain, Name, Signal, Step

ALONE_SHARE = 0.02
"""What a covered feature is taken to be worth to a network, as a share of its gain alone."""
_COVERED_SHARE = 0.1


@dataclass(frozen=True)
class Findings:
    """`steps` are the features that entered the model. `rest` has what each other would add."""

    alone: Mapping[Name, Gain]
    pairs: Mapping[Name, Gain]
    correlations: EffectCorrelations
    steps: Sequence[Step]
    rest: Mapping[Name, Gain]
    base_loss: float

    def entries(self) -> tuple[Entry, ...]:
        entered = {feature for step in self.steps for feature in step.features}
        pairs = [pair for pair in self.pairs if entered.issuperset(pair)]
        found: dict[str, Entry] = {}
        for feature, step in self._in_order().items():
            share = len(step.features) * self.base_loss
            found[feature] = Entry(
                feature=feature,
                score=step.gain.measured / share,
                ne_se=step.gain.error / share,
                alone=self.alone[feature,].measured / self.base_loss,
                covered_by=None
                if feature in entered
                else self._cover(feature, step, found, entered),
                paired_with=tuple(f for p in pairs if feature in p for f in p if f != feature),
            )
        return tuple(found.values())

    def signals(self) -> tuple[Signal, ...]:
        gains = {**self.alone, **self.pairs}
        return tuple(
            Signal(name, gains[name].expected / self.base_loss, self.correlations.overlaps(name))
            for name in self.correlations.names
        )

    def _in_order(self) -> dict[str, Step]:
        """The model's features, then the rest, then copies of any of them."""

        def priority(step: Step) -> float:
            return step.worth + ALONE_SHARE * self.alone[step.features].expected

        rest = [Step(name, gain) for name, gain in self.rest.items() if len(name) == 1]
        placed = {feature: step for step in self.steps for feature in step.features}
        copies: dict[str, Step] = {}
        for step in sorted(rest, key=lambda step: (-priority(step), step.features)):
            (feature,) = step.features
            is_copy = not placed.keys().isdisjoint(self.correlations.copies.get(feature, ()))
            (copies if is_copy else placed)[feature] = step
        return placed | copies

    def _cover(
        self, feature: str, step: Step, above: Collection[str], entered: Collection[str]
    ) -> str | None:
        """Its original or, if it has lost its gain, the model's feature that explains the most."""
        copies = self.correlations.copies.get(feature)
        if copies and (original := next((other for other in above if other in copies), None)):
            return original
        alone = self.alone[feature,]
        left = max(step.gain.expected, step.gain.measured * step.gain.exceeds(2))
        if not alone.exceeds(2) or left >= _COVERED_SHARE * alone.expected:
            return None
        # A gain is half the variance of the effects, so this is in proportion to the covariance.
        explained = {
            other: correlation * max(self.alone[other,].expected, 0) ** 0.5
            for other, correlation in self.correlations.correlated_with(feature).items()
            if other in above and other in entered
        }
        return max(explained, key=explained.__getitem__, default=None)
