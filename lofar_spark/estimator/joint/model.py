"""An additive model, and the greedy search that adds features to it."""

import heapq
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.joint.effects import Effects, Fit, fit_term, refit_term
from lofar_spark.estimator.joint.prediction import Prediction
from lofar_spark.estimator.joint.results import WORTH_A_STEP, Gain, Name, Step
from lofar_spark.estimator.joint.terms import Arrays, Term


@dataclass(frozen=True)
class Model:
    """`term` fetches a term when it is needed, so only one is in memory at a time.

    A term is named for its column, or for the two of a cross. The cross of each of the `pairs`
    comes in with the later of its two features.
    """

    term: Callable[[Name], Term]
    prediction: Prediction
    effects: Mapping[Name, Effects]
    pairs: Sequence[Name] = ()

    def with_terms(self, names: Iterable[Name]) -> "Model":
        prediction, effects = self.prediction, dict(self.effects)
        for name in names:
            fit = fit_term(self.term(name), prediction)
            prediction, effects[name] = fit.prediction, fit.effects
        return Model(self.term, prediction, effects, self.pairs)

    def with_features(self, features: Name) -> "Model":
        singles = [(feature,) for feature in features if (feature,) not in self.effects]
        crosses = [
            pair
            for pair in self.pairs
            if not set(pair).isdisjoint(features)
            and all(member in features or (member,) in self.effects for member in pair)
        ]
        return self.with_terms([*singles, *crosses])

    def refitted(self) -> "Model":
        """One pass of backfitting, which fits each term again given all the others."""
        prediction, effects = self.prediction, dict(self.effects)
        for name in effects:
            fit = refit_term(self.term(name), Fit(effects[name], prediction))
            prediction, effects[name] = fit.prediction, fit.effects
        return Model(self.term, prediction, effects, self.pairs)

    def gain_over(self, before: "Model") -> Gain:
        return self.prediction.gain_over(before.prediction)

    def packed(self) -> tuple[Arrays, Arrays]:
        """The logits, and apart from them the effects, which only a refit needs."""
        effects = self.effects.values()
        return self.prediction.packed(), {
            "values": np.concatenate([np.empty(0), *(e.values for e in effects)]),
            "widths": np.array([len(e.values) for e in effects]),
            "ridges": np.array([e.ridge for e in effects]),
            "slopes": np.array([e.slope for e in effects]),
        }


def unpacked_effects(names: Sequence[Name], packed: Arrays) -> dict[Name, Effects]:
    values = np.split(packed["values"], packed["widths"].cumsum()[:-1])
    effects = map(Effects, values, packed["ridges"].tolist(), packed["slopes"].tolist())
    return dict(zip(names, effects, strict=True))


def extended(
    model: Model, worths: Mapping[Name, float], copies: Mapping[str, Collection[str]], limit: int
) -> tuple[Model, list[Step]]:
    """Adds the best feature or pair, up to `limit` times. `worths` are gains per feature added.

    This is lazy greedy selection: gains rarely grow as the model does, so only the leader is
    scored again, and it is taken if it still leads.
    """
    queue = [(-worth, features) for features, worth in worths.items() if worth > WORTH_A_STEP]
    heapq.heapify(queue)
    steps: list[Step] = []
    excluded: set[str] = set()
    while queue and len(steps) < limit:
        _, features = heapq.heappop(queue)
        if not excluded.isdisjoint(features):
            continue
        trial = model.with_features(features)
        step = Step(features, trial.gain_over(model))
        if step.worth <= WORTH_A_STEP:
            continue
        if queue and (-step.worth, features) > queue[0]:
            heapq.heappush(queue, (-step.worth, features))
            continue
        model = trial
        steps.append(step)
        excluded.update(features, *(copies.get(feature, ()) for feature in features))
        # A partner now brings its cross with it, so its last gain is out of date.
        partners = {f for pair in model.pairs if set(pair) & set(features) for f in pair} - excluded
        for partner in partners.intersection(f for (f, *_) in worths):
            heapq.heappush(queue, (-np.inf, (partner,)))
    return model, steps
