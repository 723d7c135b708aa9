"""An additive model, and the greedy search that adds features to it."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.joint.fitting.effects import Effects, Fit, fit_term, refit_term
from lofar_spark.estimator.joint.fitting.prediction import Prediction
from lofar_spark.estimator.joint.fitting.terms import Term
from lofar_spark.estimator.joint.results import (
    WORTH_A_STEP,
    Copies,
    Gain,
    Name,
    Step,
    TermName,
    own,
)


@dataclass(frozen=True)
class Model:
    """`term` fetches a term when it is needed. One whose `effects` are None is never refitted."""

    term: Callable[[TermName], Term]
    prediction: Prediction
    effects: Mapping[TermName, Effects | None]

    def with_terms(self, names: Iterable[TermName]) -> "Model":
        prediction, effects = self.prediction, dict(self.effects)
        for name in names:
            fit = fit_term(self.term(name), prediction)
            prediction, effects[name] = fit.prediction, fit.effects
        return Model(self.term, prediction, effects)

    def refitted(self) -> "Model":
        """One pass of backfitting, which fits each term again given all the others."""
        prediction, effects = self.prediction, dict(self.effects)
        for name, before in self.effects.items():
            if before:
                fit = refit_term(self.term(name), Fit(before, prediction))
                prediction, effects[name] = fit.prediction, fit.effects
        return Model(self.term, prediction, effects)

    def gain_over(self, before: "Model") -> Gain:
        gain = self.prediction.gain_over(before.prediction, by_segment=True)
        return self.prediction.validated_over(before.prediction, gain)


@dataclass(frozen=True)
class Structure:
    """A feature brings its own effects to a model, and the `interactions` that it completes."""

    interactions: Sequence[TermName]
    copies: Copies

    def added(self, model: Model, features: Name) -> Model:
        """A copy of a term in the model is not fitted, since it would only undo the shrinkage."""
        completed = [
            name
            for name in self.interactions
            if not set(name.features).isdisjoint(features)
            and all(f in features or own(f) in model.effects for f in name.features)
        ]
        for name in (*map(own, features), *completed):
            if model.effects.keys().isdisjoint(self.copies.get(name, ())):
                model = model.with_terms([name])
            else:
                model = replace(model, effects={**model.effects, name: None})
        return model

    def partners(self, features: Name) -> set[str]:
        pairs = (name.features for name in self.interactions)
        return {f for pair in pairs if not set(pair).isdisjoint(features) for f in pair}


def extended(
    model: Model, worths: Mapping[Name, float], structure: Structure, limit: int
) -> tuple[Model, list[Step]]:
    """Adds the best feature or pair, up to `limit` times. `worths` are gains per feature added.

    This is lazy greedy selection: gains rarely grow as the model does, so only the leader is
    scored again, and it is taken if it still leads.
    """
    queue = [(-worth, features) for features, worth in worths.items() if worth > WORTH_A_STEP]
    heapq.heapify(queue)
    steps: list[Step] = []
    while queue and len(steps) < limit:
        _, features = heapq.heappop(queue)
        if any(own(feature) in model.effects for feature in features):
            continue
        trial = structure.added(model, features)
        step = Step(features, trial.gain_over(model))
        if step.worth <= WORTH_A_STEP:
            continue
        if queue and (-step.worth, features) > queue[0]:
            heapq.heappush(queue, (-step.worth, features))
            continue
        model = trial
        steps.append(step)
        # A partner now brings its interactions with it, so its last gain is out of date.
        for partner in structure.partners(features):
            heapq.heappush(queue, (-np.inf, (partner,)))
    return model, steps
