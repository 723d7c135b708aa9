"""The pieces of a joint ranking that fit and score models. They run on executors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.joint.arrays import ModelRef, SearchArrays
from lofar_spark.estimator.joint.correlations import EffectCorrelations, sketch_of
from lofar_spark.estimator.joint.fitting.effects import Effects, fit_term
from lofar_spark.estimator.joint.fitting.model import Model, Structure, extended
from lofar_spark.estimator.joint.hot_rows import own_curve
from lofar_spark.estimator.joint.results import FAINT, Entry, Gain, Name, RowCurve, Step, TermName

_MIN_Z_FOR_A_CURVE = 3.0


@dataclass(frozen=True)
class SearchTasks:
    arrays: SearchArrays

    def fit(self, start: ModelRef, stage: str, names: Sequence[TermName]) -> ModelRef:
        model = self.arrays.model_to_refit(start).with_terms(names).refitted()
        return self.arrays.put_model(model, stage)

    def start(self, base: ModelRef, given: Sequence[TermName]) -> tuple[ModelRef, list[Entry]]:
        """Fits the dense inputs, and ranks them by forward selection."""
        empty, structure = self.arrays.model(base), Structure((), {})
        alone = {name.features: empty.with_terms([name]).gain_over(empty) for name in given}
        worths = {name: gain.expected for name, gain in alone.items()}
        model, steps = extended(empty, worths, structure, len(given))
        rest = [
            Step(name.features, model.with_terms([name]).gain_over(model))
            for name in given
            if name not in model.effects
        ]
        steps += sorted(rest, key=lambda step: -step.worth)
        unit = empty.prediction.training.base_loss
        entries = [Entry.of(step.features[0], step, alone[step.features], unit) for step in steps]
        return self.fit(base, "start", given), entries

    def add_block(self, start: ModelRef, names: Sequence[TermName]) -> ModelRef:
        return self.arrays.put_model(self.arrays.model(start).with_terms(names), f"with {names[0]}")

    def refit_block(self, merged: ModelRef, length: float, block: ModelRef) -> ModelRef:
        """Refits one block's terms, whose effects went into the merged model times `length`."""
        effects = {
            name: e and Effects(length * e.values, e.ridge, length * e.slope)
            for name, e in self.arrays.model_to_refit(block).effects.items()
        }
        model = replace(self.arrays.model(merged), effects=effects).refitted()
        return self.arrays.put_model(model, f"refitted {block.stage}")

    def merge(
        self, start: ModelRef, stage: str, blocks: Sequence[ModelRef]
    ) -> tuple[ModelRef, float]:
        """Sums the changes that blocks made side by side, as in block Jacobi iteration.

        Correlated blocks would overshoot, so a line search may shorten the step. That is returned.
        """
        before = self.arrays.model(start)
        change = np.zeros_like(before.prediction.logits)
        for block in blocks:
            change += self.arrays.model(block).prediction.logits - before.prediction.logits
        loss = before.prediction.fitted
        descent = (loss.derivatives[0] * change[: len(loss.labels)]).sum(dtype=np.float64)
        length = loss.line_search(change, float(descent))
        merged = Model(before.term, before.prediction.plus(np.float32(length) * change), {})
        return self.arrays.put_model(merged, stage), length

    def extend(
        self, start: ModelRef, structure: Structure, limit: int, worths: Mapping[Name, float]
    ) -> tuple[ModelRef, list[Step]]:
        model, steps = extended(self.arrays.model_to_refit(start), worths, structure, limit)
        return self.arrays.put_model(model.refitted(), f"after {limit}"), steps

    def gains(
        self, start: ModelRef, structure: Structure, candidates: Sequence[Name]
    ) -> list[Gain]:
        model = self.arrays.model(start)
        return [structure.added(model, features).gain_over(model) for features in candidates]

    def gains_alone(
        self, start: ModelRef, names: Sequence[TermName]
    ) -> list[tuple[Gain, RowCurve]]:
        """Each term's gain, with its row curve if that gain is clear."""
        model = self.arrays.model(start)
        return [self._alone(model, name) for name in names]

    def _alone(self, model: Model, name: TermName) -> tuple[Gain, RowCurve]:
        term, (feature,) = self.arrays.term(name), name.features
        fit = fit_term(term, model.prediction)
        gain = self.sketched(model, replace(model, prediction=fit.prediction), name)
        if not gain.exceeds(_MIN_Z_FOR_A_CURVE):
            return gain, ()
        changes = self.arrays.input_changes(feature) if fit.effects.slope else None
        depths = self.arrays.vocabulary(feature).depths
        return gain, own_curve(term, depths, changes, model.prediction, fit)

    def sketched(self, before: Model, after: Model, name: TermName) -> Gain:
        """The term's gain. If that counts, a sketch of its effects is stored for `correlations`."""
        gain = after.gain_over(before)
        if max(gain.expected, gain.measured) > FAINT:
            old, new = before.prediction.scored, after.prediction.scored
            sketch = sketch_of(new.logits - old.logits, old.derivatives[1])
            self.arrays.put(("sketch", name), {"sketch": sketch})
        return gain

    def correlations(self, names: Sequence[TermName]) -> EffectCorrelations:
        """It runs on the driver."""
        return EffectCorrelations.of({n: self.arrays.get(("sketch", n))["sketch"] for n in names})
