"""What an executor measures of a faint feature in the sample, beside its counts in all rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.joint.arrays import ModelRef, SearchArrays, Stored
from lofar_spark.estimator.joint.correlations import EffectCorrelations, sketch_of
from lofar_spark.estimator.joint.fitting.controls import Controls
from lofar_spark.estimator.joint.fitting.newton import sigmoid
from lofar_spark.estimator.joint.fitting.prediction import Prediction, Training
from lofar_spark.estimator.joint.judging.covariance import Covariance
from lofar_spark.estimator.joint.results import own
from lofar_spark.metrics import Floats

_MAX_CONTROLS = 32
"""Each makes every gain slower to measure, and a faint feature takes out little noise."""


@dataclass(frozen=True)
class Explained:
    """The covariance of a feature's effects with a model's predictions, which needs no label.

    What is left of its covariance with the label, squared, is a gain in NE once it is multiplied
    by `unit`.
    """

    value: float
    error: float
    unit: float


@dataclass(frozen=True)
class Measured:
    covariance: Covariance
    by_dense_inputs: Explained
    by_clear_features: Explained

    @property
    def explained_share(self) -> float:
        """The share of its covariance that the clear features have, where that is beyond chance."""
        model, whole = self.by_clear_features, max(self.covariance.value, self.covariance.error)
        return min(model.value / whole, 0.9) if model.value > 2 * model.error else 0.0


@dataclass(frozen=True)
class JudgingTasks:
    arrays: SearchArrays

    def controlled(self, training: Training, covariances: Mapping[str, float]) -> Training:
        """Makes control variates of the features with the largest `covariances`, on the driver."""
        best = sorted(covariances, key=lambda feature: (-covariances[feature], feature))
        stored = [self._stored(feature) for feature in best[:_MAX_CONTROLS]]

        def with_controls(rows: Training, known: list[tuple[float, float]]) -> Training:
            effects = np.array([own[rows.scored - rows.fit_rows] for _, own in stored], np.float64)
            # A covariance grows with the label's variance, and these rows have their own rate.
            rate, counted = rows.outcomes.positive_rate, np.array([own.rate for own, _ in stored])
            scaled = np.transpose(known) * rate * (1 - rate) / (counted * (1 - counted))
            return replace(rows, controls=Controls.of(rows.outcomes, effects, *scaled))

        if not stored:
            return training
        validation = training.validation and with_controls(
            training.validation, [(own.validated, own.validated_error) for own, _ in stored]
        )
        known = [(own.value, own.error) for own, _ in stored]
        return replace(with_controls(training, known), validation=validation)

    def measure(self, start: ModelRef, clear: ModelRef, features: Sequence[str]) -> list[Measured]:
        predictions = [self.arrays.model(model).prediction for model in (start, clear)]
        training, found = predictions[0].training, []
        for feature in features:
            covariance, effects = self._stored(feature)
            effects = effects[training.scored - training.fit_rows].astype(np.float64)
            sketch = sketch_of(effects, training.outcomes.weights)
            self.arrays.put(("judged sketch", feature), {"sketch": sketch})
            explained = (_explained(effects, prediction) for prediction in predictions)
            found.append(Measured(covariance, *explained))
        return found

    def correlations(self, features: Sequence[str]) -> EffectCorrelations:
        """It runs on the driver."""
        sketches = {own(f): self.arrays.get(("judged sketch", f))["sketch"] for f in features}
        return EffectCorrelations.of(sketches)

    def _stored(self, feature: str) -> tuple[Covariance, np.ndarray]:
        stored = self.arrays.store.get((Stored.JUDGED, feature, self.arrays.label))
        return Covariance(*stored["covariance"].tolist()), stored["effects"]


def _explained(effects: Floats, prediction: Prediction) -> Explained:
    outcomes, rates = prediction.training.outcomes, sigmoid(prediction.scored.logits)
    unit = 1 / (2 * outcomes.mean(rates * (1 - rates)) * outcomes.entropy)
    effects, rates = effects - outcomes.mean(effects), rates - outcomes.mean(rates)
    weights = outcomes.weights / outcomes.total_weight
    by_chance = float(outcomes.mean(np.square(rates)) * weights @ weights) ** 0.5
    if (deviation := outcomes.mean(np.square(effects)) ** 0.5) < 1e-6:
        # The sample holds none of its IDs, so it cannot say what the model has of them.
        return Explained(0.0, 1.0, unit)
    value = outcomes.mean(effects * rates) / deviation
    influence = effects / deviation * (rates - value * effects / deviation / 2)
    # These rows need not vary as all rows do, which matters where they explain much.
    error = max(outcomes.standard_error(influence), by_chance, 1e-9)
    return Explained(value, error, unit)
