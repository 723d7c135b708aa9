"""A logit for each training row, and what a change to those logits gains."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lofar_spark.estimator.joint.fitting.controls import Controls
from lofar_spark.estimator.joint.fitting.newton import (
    LogisticLoss,
    sigmoid,
    weighted_product,
    with_best_intercept,
)
from lofar_spark.estimator.joint.results import Gain, Validated
from lofar_spark.estimator.segments import Segment, segments_of
from lofar_spark.metrics import Bools, Floats, Ints, Outcomes, Singles, bounded, weight_error

_PRIOR_VARIANCE = 8.0
"""At this variance of a change, in nats, the measured gain and the promised one count equally."""
_SURE_ERRORS = 3.0
_ARRAYS, _MEMBERS = ("labels", "weights", "groups", "blocks"), "members:"


@dataclass(frozen=True)
class Training:
    """One label on the training rows, of which the first `fit_rows` are fitted and the rest scored.

    A row with no label has weight 0. `weight_error` is what uneven weights add to the error of a
    gain in NE. `members` marks each segment's rows among those that are not fitted. If it
    `is_by_time`, the scored rows are later than the fitted ones. `blocks` are those of `Outcomes`.

    Validation rows come last, and have the weight 0, so no fit and no choice can see their labels.
    In `validation`, which is for measuring alone, they take the place of the scored rows.
    """

    labels: Singles
    weights: Singles
    groups: Ints | None
    fit_rows: int
    weight_error: float = 0.0
    members: Mapping[str, Bools] = field(default_factory=dict)
    is_by_time: bool = False
    blocks: Ints | None = None
    controls: Controls | None = None
    validation: "Training | None" = None

    @classmethod
    def of(
        cls, labels: np.ndarray, weights: Floats, groups: Ints | None, fit_rows: int
    ) -> "Training":
        """Scales the weights so that a unit of weighted loss is as much evidence as a plain one.

        For a label that is a share, that divides them by Pearson's estimate of the dispersion.
        """
        positive, weights = labels.clip(0), bounded(weights * (labels >= 0))
        errors = weights * (positive - np.average(positive, weights=weights))
        of_coins = ((errors + weights * (1 - positive)) * positive).sum()
        weights = weights * of_coins / np.square(errors).sum()
        fit, scored = (
            Outcomes.of(positive[part][weights[part] > 0], weights[part][weights[part] > 0])
            for part in (slice(fit_rows), slice(fit_rows, None))
        )
        error = weight_error(fit, scored, scored.losses(fit.positive_rate))
        return cls(positive.astype(np.float32), weights.astype(np.float32), groups, fit_rows, error)

    def packed(self) -> dict[str, np.ndarray]:
        """All but its `validation`."""
        arrays = {name: own for name, own in vars(self).items() if name in _ARRAYS}
        arrays["facts"] = np.array([self.fit_rows, self.weight_error, self.is_by_time])
        arrays |= {_MEMBERS + name: own.view(np.int8) for name, own in self.members.items()}
        arrays |= self.controls.packed() if self.controls else {}
        return {name: own for name, own in arrays.items() if own is not None}

    @classmethod
    def unpacked(cls, packed: dict[str, np.ndarray]) -> "Training":
        fit_rows, error, is_by_time = packed["facts"].tolist()
        members = {
            name.removeprefix(_MEMBERS): marks.view(np.bool_)
            for name, marks in packed.items()
            if name.startswith(_MEMBERS)
        }
        outcomes = packed["labels"], packed["weights"], packed.get("groups")
        training = cls(*outcomes, int(fit_rows), error, members, bool(is_by_time))
        controls = Controls.unpacked(packed) if "excess" in packed else None
        return replace(training, blocks=packed.get("blocks"), controls=controls)

    def total_and_error(self, values: Floats) -> tuple[float, float]:
        """The weighted sum of a value for each scored row, and its standard error."""
        outcomes = self.outcomes
        if self.controls:
            mean, error = self.controls.mean_and_error(outcomes, values)
        else:
            mean, error = outcomes.mean(values), outcomes.standard_error(values)
        return mean * outcomes.total_weight, error * outcomes.total_weight

    @property
    def labelled_fit_rows(self) -> int:
        return int(np.count_nonzero(self.weights[: self.fit_rows]))

    @cached_property
    def scored(self) -> Ints:
        return self.fit_rows + np.flatnonzero(self.weights[self.fit_rows :])

    @cached_property
    def scored_labels_and_weights(self) -> tuple[Singles, Singles]:
        return self.labels[self.scored], self.weights[self.scored]

    @cached_property
    def outcomes(self) -> Outcomes:
        labels, weights = self.scored_labels_and_weights
        groups = None if self.groups is None else self.groups[self.scored]
        blocks = None if self.blocks is None else self.blocks[self.scored]
        return replace(Outcomes.of(labels, weights.astype(np.float64), groups), blocks=blocks)

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        places = self.scored - self.fit_rows
        return segments_of(self.outcomes, {name: m[places] for name, m in self.members.items()})

    def base_logits(self, probabilities: Floats | None) -> Singles:
        """A probability of 0, 1 or NaN has no logit, so each gets the rate of its fitted rows."""
        known = np.full(len(self.labels), np.nan) if probabilities is None else probabilities.copy()
        rate = np.average(self.labels[: self.fit_rows], weights=self.weights[: self.fit_rows])
        for alike in (known == 0, known == 1, np.isnan(known)):
            weights = (self.weights * alike)[: self.fit_rows]
            positives = (weights * self.labels[: self.fit_rows]).sum(dtype=np.float64)
            known[alike] = (positives + rate) / (weights.sum(dtype=np.float64) + 1)
        return np.asarray(np.log(known / (1 - known)), np.float32)

    @cached_property
    def base_loss(self) -> float:
        """The total loss of the scored rows' own rate. A gain divided by this is a gain in NE."""
        return self.outcomes.total_weight * self.outcomes.entropy


@dataclass(frozen=True)
class Prediction:
    """`optimism` is the fall in the scored rows' loss that comes from fitting slopes on them.

    `refused_slopes` is the variance, in nats squared, from inputs that were tested and left out.
    """

    training: Training
    logits: Singles
    optimism: float = 0.0
    refused_slopes: float = 0.0

    def plus(self, change: Singles) -> "Prediction":
        return replace(self, logits=self.logits + change)

    @cached_property
    def fitted(self) -> LogisticLoss:
        training, fit = self.training, slice(self.training.fit_rows)
        return LogisticLoss(self.logits, training.labels[fit], training.weights[fit])

    @cached_property
    def scored(self) -> LogisticLoss:
        """Later rows get an intercept of their own, so nothing gains by following the base rate."""
        logits = self.logits.take(self.training.scored, mode="clip")
        loss = LogisticLoss(logits, *self.training.scored_labels_and_weights)
        return replace(loss, logits=with_best_intercept(loss)) if self.training.is_by_time else loss

    @cached_property
    def dispersion(self) -> float:
        """Pearson's estimate. A share or an amount has less noise left as the model grows."""
        if self.training.outcomes.is_binary:
            return 1.0
        residuals, curvatures = self.fitted.derivatives
        return max(float(np.square(residuals, dtype=np.float64).sum() / curvatures.sum()), 1e-3)

    @cached_property
    def scored_losses(self) -> Singles:
        positive, logits = self.scored.labels, self.scored.logits
        if self.training.outcomes.is_binary:
            return -np.log(sigmoid((2 * positive - 1) * logits))
        return -positive * np.log(sigmoid(logits)) - (1 - positive) * np.log(sigmoid(-logits))

    def gain_over(self, before: "Prediction", by_segment: bool = False) -> Gain:
        """Shrinks the gain that the scored rows measure towards what the fitted effects imply.

        If the effects are true, they gain half their variance. That rests on several times more
        rows, so it leads for a faint feature. But only the scored rows can show effects that do not
        last, and they lead as soon as they have the evidence. A slope that was fitted on the
        scored rows implies nothing, so its gain is the measured one, less its optimism.
        """
        falls = (before.scored_losses - self.scored_losses).astype(np.float64)
        optimism = self.optimism - before.optimism
        total, error = self.training.total_and_error(falls)
        measured = total - optimism
        errors = (
            error,
            self.training.weight_error * self.training.base_loss,
            abs(self.refused_slopes - before.refused_slopes) ** 0.5,
        )
        change = self.scored.logits - before.scored.logits
        variance = weighted_product(before.scored.derivatives[1], change, change)
        shrunk = variance * (measured + _PRIOR_VARIANCE / 2) / (variance + _PRIOR_VARIANCE)
        return Gain(
            measured=measured,
            error=math.hypot(*errors),
            promised=variance / 2,
            expected=measured if optimism else shrunk,
            segments=tuple(own.gain(falls) for own in self.training.segments if by_segment),
        )

    def validated_over(self, before: "Prediction", gain: Gain) -> Gain:
        """Measures the same gain on the validation rows, and states it in the scored rows' nats.

        Effects that are noise lose what they promised, and hundreds of such losses would hide a
        real cost. So a doubtful gain is half of the loss's slope along the effects, which is 0 for
        noise, and for true effects their gain.
        """
        if not (self._validation and before._validation):
            return gain
        found = self._validation.gain_over(before._validation)
        scale = self.training.base_loss / self._validation.training.base_loss
        value, error = scale * found.measured, scale * found.error
        if not gain.exceeds(_SURE_ERRORS):
            value, error = (value + scale * found.promised) / 2, error / 2
        refused = abs(self.refused_slopes - before.refused_slopes) ** 0.5
        return replace(gain, validated=Validated(value, math.hypot(error, refused)))

    @cached_property
    def _validation(self) -> "Prediction | None":
        rows = self.training.validation
        return Prediction(rows, self.logits) if rows else None
