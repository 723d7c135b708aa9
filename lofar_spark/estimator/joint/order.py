"""Turns the results of the search into one order of all the features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from lofar_spark.estimator.joint.correlations import EffectCorrelations
from lofar_spark.estimator.joint.results import (
    ALONE_SHARE,
    COVERED_SHARE,
    Copies,
    Entry,
    Gain,
    Interaction,
    Kind,
    Name,
    RowCurve,
    Signal,
    Step,
    TermName,
    own,
)
from lofar_spark.estimator.joint.screens.tasks import Confirmed


@dataclass(frozen=True)
class Findings:
    """`steps` are the features that entered the model. `rest` has what each other would add."""

    alone: Mapping[TermName, Gain]
    confirmed: Mapping[TermName, Confirmed]
    correlations: EffectCorrelations
    copies: Copies
    steps: Sequence[Step]
    rest: Mapping[Name, Gain]
    base_loss: float
    row_curves: Mapping[str, RowCurve]
    hot_lookups: Mapping[str, RowCurve]

    def entries(self) -> tuple[Entry, ...]:
        entered = {feature for step in self.steps for feature in step.features}
        pairs = [
            found.features for found in self.interactions() if entered.issuperset(found.features)
        ]
        found: dict[str, Entry] = {}
        for feature, step in self._in_order().items():
            cover = None if feature in entered else self._cover(feature, step, found, entered)
            found[feature] = replace(
                Entry.of(feature, step, self.alone[own(feature)], self.base_loss),
                covered_by=cover,
                paired_with=tuple({f: 0 for p in pairs if feature in p for f in p if f != feature}),
                row_curve=self.row_curves[feature] or self.hot_lookups[feature],
            )
        return tuple(found.values())

    def signals(self) -> tuple[Signal, ...]:
        gains = {**self.alone, **{name: found.gain for name, found in self.confirmed.items()}}
        curves = {
            name: found.row_curves or tuple(self.hot_lookups[f] for f in name.features)
            for name, found in self.confirmed.items()
        }
        return tuple(
            Signal(
                features=name.features,
                gain=gains[name].expected / self.base_loss,
                overlaps=self.correlations.overlaps(name),
                row_curves=curves.get(name, ()),
                is_match=name.kind is Kind.MATCH,
            )
            for name in self.correlations.names
        )

    def interactions(self) -> tuple[Interaction, ...]:
        found = (
            Interaction(
                kind=name.kind,
                features=name.features,
                score=check.gain.measured / self.base_loss,
                ne_se=check.gain.error / self.base_loss,
                is_leak=check.is_leak,
            )
            for name, check in self.confirmed.items()
        )
        return tuple(sorted(found, key=lambda interaction: -interaction.score))

    def clear(self, errors: float) -> set[str]:
        """The features that interact, or gain so many errors alone or in turn, and their copies.

        The error of g nats is √(2g) before control variates, which do not make a feature strong.
        """
        gains = [(name.features, gain) for name, gain in self.alone.items()]
        gains += [*self.rest.items(), *((step.features, step.gain) for step in self.steps)]
        strong = (
            own for own, gain in gains if gain.exceeds(errors) and gain.measured > 2 * errors**2
        )
        clear = {feature for features in strong for feature in features}
        clear.update(*(name.features for name in self.confirmed))
        return clear.union(*map(self._copies_of, clear))

    def terms_of(self, features: set[str]) -> list[TermName]:
        """The terms that those of these features bring which entered the model."""
        entered = [f for step in self.steps for f in step.features if f in features]
        pairs = (name for name in self.confirmed if set(entered).issuperset(name.features))
        return [*map(own, entered), *pairs]

    def _in_order(self) -> dict[str, Step]:
        """The model's features, then the rest, then copies of any of them."""

        def priority(step: Step) -> float:
            return step.worth + ALONE_SHARE * self.alone[TermName(step.features)].expected

        rest = [Step(name, gain) for name, gain in self.rest.items() if len(name) == 1]
        placed = {
            feature: step
            for step in self.steps
            for feature in sorted(step.features, key=lambda f: -self.alone[own(f)].expected)
        }
        copies: dict[str, Step] = {}
        for step in sorted(rest, key=lambda step: (-priority(step), step.features)):
            (feature,) = step.features
            is_copy = not placed.keys().isdisjoint(self._copies_of(feature))
            (copies if is_copy else placed)[feature] = step
        return placed | copies

    def _cover(
        self, feature: str, step: Step, above: Collection[str], entered: Collection[str]
    ) -> str | None:
        """Its original or, if it has lost its gain, the model's feature that explains the most."""
        copies = self._copies_of(feature)
        if copies and (original := next((other for other in above if other in copies), None)):
            return original
        alone = self.alone[own(feature)]
        left = max(step.gain.expected, step.gain.measured * step.gain.exceeds(2))
        if not alone.exceeds(2) or left >= COVERED_SHARE * alone.expected:
            return None
        # A gain is half the variance of the effects, so this is in proportion to the covariance.
        explained = {
            other.features[0]: correlation * max(self.alone[other].expected, 0) ** 0.5
            for other, correlation in self.correlations.correlated_with(own(feature)).items()
            if other in self.alone and other.features[0] in above and other.features[0] in entered
        }
        return max(explained, key=explained.__getitem__, default=None)

    def _copies_of(self, feature: str) -> set[str]:
        return {
            copy.features[0] for copy in self.copies.get(own(feature), ()) if copy in self.alone
        }
