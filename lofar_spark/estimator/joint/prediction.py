"""A logit for each training row, and what a change to those logits gains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lofar_spark.estimator.joint.results import Gain
from lofar_spark.metrics import Floats, Ints, Outcomes, Singles

_LARGEST_LOGIT = 30
_TRUST_IN_FIT = 8.0


@dataclass(frozen=True)
class Training:
    """One label on the training rows, of which the first `fit_rows` are fitted and the rest scored.

    A row with no label has weight 0.
    """

    labels: Singles
    weights: Singles
    groups: Ints | None
    fit_rows: int

    @classmethod
    def of(cls, labels: Ints, weights: Floats, groups: Ints | None, fit_rows: int) -> "Training":
        """Scales the weights so that a unit of weighted loss is as much evidence as a plain one."""
        positive, weights = labels == 1, weights * (labels >= 0)
        errors = weights * (positive - np.average(positive, weights=weights))
        weights = weights * (errors * positive).sum() / np.square(errors).sum()
        return cls(positive.astype(np.float32), weights.astype(np.float32), groups, fit_rows)

    @property
    def labelled_fit_rows(self) -> int:
        return int(np.count_nonzero(self.weights[: self.fit_rows]))

    @cached_property
    def scored(self) -> Ints:
        return self.fit_rows + np.flatnonzero(self.weights[self.fit_rows :])

    @cached_property
    def outcomes(self) -> Outcomes:
        groups = None if self.groups is None else self.groups[self.scored]
        weights = self.weights[self.scored].astype(np.float64)
        return Outcomes(self.labels[self.scored] == 1, weights, groups)

    def base_logits(self, chances: Floats | None) -> Singles:
        """A chance of 0, of 1 or of NaN has no logit, so each gets the rate of its fitted rows."""
        known = np.full(len(self.labels), np.nan) if chances is None else chances.copy()
        rate = np.average(self.labels[: self.fit_rows], weights=self.weights[: self.fit_rows])
        for alike in (known == 0, known == 1, np.isnan(known)):
            weights = (self.weights * alike)[: self.fit_rows]
            positives = (weights * self.labels[: self.fit_rows]).sum(dtype=np.float64)
            known[alike] = (positives + rate) / (weights.sum(dtype=np.float64) + 1)
        return np.asarray(np.log(known / (1 - known)), np.float32)

    @cached_property
    def base_loss(self) -> float:
        """The loss of knowing nothing, over all scored rows: a gain over this is a gain in NE."""
        return self.outcomes.total_weight * self.outcomes.entropy


@dataclass(frozen=True)
class Prediction:
    training: Training
    logits: Singles

    def plus(self, change: Singles) -> "Prediction":
        return Prediction(self.training, self.logits + change)

    @cached_property
    def fit_slopes(self) -> tuple[Singles, Singles]:
        """Each fitted row's residual, and the curvature of its loss."""
        fit = slice(self.training.fit_rows)
        chances, weights = _sigmoid(self.logits[fit]), self.training.weights[fit]
        return weights * (self.training.labels[fit] - chances), weights * chances * (1 - chances)

    @cached_property
    def scored_logits(self) -> Singles:
        return self.logits.take(self.training.scored)

    @cached_property
    def scored_curvatures(self) -> Floats:
        chances = _sigmoid(self.scored_logits)
        return self.training.outcomes.weights * chances * (1 - chances)

    @cached_property
    def scored_losses(self) -> Singles:
        signs = 2 * self.training.outcomes.positive.astype(np.float32) - 1
        return -np.log(_sigmoid(signs * self.scored_logits))

    def gain_over(self, before: "Prediction") -> Gain:
        """Weighs what the scored rows measure against what the fitted effects promise.

        If the effects are true, they gain half their variance. That rests on several times more
        rows, so it leads for a faint feature. But only the scored rows can show effects that do not
        last, and they lead as soon as they have the evidence.
        """
        outcomes = self.training.outcomes
        falls = (before.scored_losses - self.scored_losses).astype(np.float64)
        measured = outcomes.mean(falls) * outcomes.total_weight
        change = self.scored_logits - before.scored_logits
        variance = float((before.scored_curvatures * np.square(change)).sum())
        return Gain(
            measured=measured,
            error=outcomes.standard_error(falls) * outcomes.total_weight,
            promised=variance / 2,
            expected=variance * (measured + _TRUST_IN_FIT / 2) / (variance + _TRUST_IN_FIT),
        )


def _sigmoid(logits: Singles) -> Singles:
    chances: Singles = 1 / (1 + np.exp(-logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)))
    return chances
