"""The pieces of a joint ranking that run on executors, and the store for their arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from lofar_spark.estimator.joint.correlations import sketch
from lofar_spark.estimator.joint.model import Model, extended, unpacked_effects
from lofar_spark.estimator.joint.pairs import Subsample, interactions
from lofar_spark.estimator.joint.prediction import Prediction, Training
from lofar_spark.estimator.joint.results import Gain, Name, Step
from lofar_spark.estimator.joint.terms import Arrays, Term
from lofar_spark.metrics import Floats


class ArrayStore(Protocol):
    """What is put under a key never changes, so a task can be repeated safely."""

    def put(self, key: object, arrays: Arrays) -> None: ...

    def get(self, key: object) -> Arrays: ...


def term_key(column: str) -> object:
    return "term", column


def background_key(column: str, label: str) -> object:
    return "background", column, label


def probabilities_key(column: str) -> object:
    return "probabilities", column


@dataclass(frozen=True)
class ModelRef:
    """Names a model that is in the store."""

    stage: str
    terms: tuple[Name, ...]


@dataclass(frozen=True)
class SearchTasks:
    """The tasks of one search. Every column's term must be in the store already.

    `label` says whose background inputs to use, and is needed if any column has them.
    """

    store: ArrayStore
    search: str
    label: str | None = None
    pairs: tuple[Name, ...] = ()

    def put_training(self, training: Training, base_score: str | None) -> ModelRef:
        arrays: Arrays = {"labels": training.labels, "weights": training.weights}
        arrays |= {} if training.groups is None else {"groups": training.groups}
        arrays["weight_error"] = np.array([training.weight_error])
        self._put("training", arrays | {"fit_rows": np.array([training.fit_rows])})
        probabilities = (
            self.store.get(probabilities_key(base_score))["probabilities"] if base_score else None
        )
        self._put(
            "logits", Prediction(training, training.base_logits(probabilities)).packed(), "base"
        )
        return ModelRef("base", ())

    def fit(self, start: ModelRef, names: Sequence[Name], stage: str) -> ModelRef:
        return self._put_model(self._model(start).with_terms(names).refitted(), stage)

    def extend(
        self,
        start: ModelRef,
        worths: Mapping[Name, float],
        copies: Mapping[str, Collection[str]],
        limit: int,
    ) -> tuple[ModelRef, list[Step]]:
        model, steps = extended(self._model(start), worths, copies, limit)
        return self._put_model(model.refitted(), f"after {limit}"), steps

    def gains(self, start: ModelRef, candidates: Sequence[Name]) -> list[Gain]:
        model = self._model(start)
        return [model.with_features(features).gain_over(model) for features in candidates]

    def cross_gains(self, start: ModelRef, pairs: Sequence[Name]) -> list[Gain]:
        model = self._model(start)
        return [model.with_terms([pair]).gain_over(model) for pair in pairs]

    def sketch(self, start: ModelRef, names: Sequence[Name]) -> list[np.ndarray]:
        model = self._model(start)
        return [sketch(model.prediction, model.with_terms([name]).prediction) for name in names]

    def put_buckets(self, full: ModelRef, rows: int, features: Sequence[str]) -> None:
        subsample = Subsample.of(self._model(full).prediction, rows)
        buckets = [self._term((name,)).buckets()[subsample.rows] for name in features]
        arrays = {"buckets": np.concatenate(buckets), "residuals": subsample.residuals}
        self._put("buckets", arrays, *features)

    def screen(self, blocks: tuple[Sequence[str], Sequence[str]]) -> Floats:
        stored = [self._get("buckets", *block) for block in blocks]
        residuals = stored[0]["residuals"]
        left, right = (arrays["buckets"].reshape(-1, len(residuals)) for arrays in stored)
        return interactions(left, right, residuals, blocks[0] == blocks[1])

    def _model(self, ref: ModelRef) -> Model:
        stored = self._get("training")
        scalars = int(stored["fit_rows"][0]), float(stored["weight_error"][0])
        training = Training(stored["labels"], stored["weights"], stored.get("groups"), *scalars)
        prediction = Prediction.unpacked(training, self._get("logits", ref.stage))
        effects = {}
        if ref.terms:
            effects = unpacked_effects(ref.terms, self._get("effects", ref.stage))
        return Model(self._term, prediction, effects, self.pairs)

    def _put_model(self, model: Model, stage: str) -> ModelRef:
        logits, effects = model.packed()
        self._put("logits", logits, stage)
        self._put("effects", effects, stage)
        return ModelRef(stage, tuple(model.effects))

    def _term(self, name: Name) -> Term:
        stored = [self.store.get(term_key(column)) for column in name]
        term, *others = map(Term.unpacked, stored)
        if others:
            return term.crossed(others[0])
        if "has_background" not in stored[0]:
            return term
        if self.label is None:
            raise ValueError("A search over columns with background counts must name its label.")
        inputs = self.store.get(background_key(name[0], self.label))["inputs"]
        return replace(term, background=inputs.astype(np.float32)) if len(inputs) else term

    def _put(self, kind: str, arrays: Arrays, *which: str) -> None:
        self.store.put((self.search, kind, which), arrays)

    def _get(self, kind: str, *which: str) -> Arrays:
        return self.store.get((self.search, kind, which))
