"""An additive model, and the greedy search that adds features to it."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.joint.correlations import Copies
from lofar_spark.estimator.joint.effects import Effects, Fit, fit_term, refit_term
from lofar_spark.estimator.joint.prediction import Prediction
from lofar_spark.estimator.joint.results import WORTH_A_STEP, Gain, Name, Step, TermName, own
from lofar_spark.estimator.joint.terms import Arrays, Term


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
        by_segment = self.prediction.segment_gains_over(before.prediction)
        return replace(self.prediction.gain_over(before.prediction), segments=by_segment)

    def packed(self) -> tuple[Arrays, Arrays]:
        """The logits, and apart from them the effects."""
        effects = [e or Effects(np.empty(0), 0.0) for e in self.effects.values()]
        return self.prediction.packed(), {
            "values": np.concatenate([np.empty(0), *(e.values for e in effects)]),
            "widths": np.array([len(e.values) for e in effects], np.int64),
            "ridges": np.array([e.ridge for e in effects]),
            "slopes": np.array([e.slope for e in effects]),
        }


def unpacked_effects(names: Sequence[TermName], packed: Arrays) -> dict[TermName, Effects | None]:
    values = np.split(packed["values"], packed["widths"].cumsum()[:-1])
    effects = map(Effects, values, packed["ridges"].tolist(), packed["slopes"].tolist())
    return {name: e if len(e.values) else None for name, e in zip(names, effects, strict=True)}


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
