"""The pieces of a joint ranking that run on executors, and the shelf by which they share arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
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


def chances_key(column: str) -> object:
    return "chances", column


@dataclass(frozen=True)
class ModelRef:
    """A model on the shelf."""

    stage: str
    terms: tuple[Name, ...]


@dataclass(frozen=True)
class SearchTasks:
    """One search's view of the shelf, on which every column's term already lies."""

    shelf: ArrayStore
    search: str
    pairs: tuple[Name, ...] = ()

    def put_training(self, training: Training, base_score: str | None) -> ModelRef:
        arrays: Arrays = {"labels": training.labels, "weights": training.weights}
        arrays |= {} if training.groups is None else {"groups": training.groups}
        self._put("training", arrays | {"fit_rows": np.array([training.fit_rows])})
        chances = self.shelf.get(chances_key(base_score))["chances"] if base_score else None
        self._put("logits", {"logits": training.base_logits(chances)}, "base")
        return ModelRef("base", ())

    def fit(self, start: ModelRef, names: Sequence[Name], stage: str) -> ModelRef:
        return self._shelve(self._model(start).with_terms(names).refitted(), stage)

    def extend(
        self,
        start: ModelRef,
        worths: Mapping[Name, float],
        copies: Mapping[str, Collection[str]],
        most: int,
    ) -> tuple[ModelRef, list[Step]]:
        model, steps = extended(self._model(start), worths, copies, most)
        return self._shelve(model.refitted(), f"after {most}"), steps

    def appraise(self, start: ModelRef, candidates: Sequence[Name]) -> list[Gain]:
        model = self._model(start)
        return [model.with_features(features).gain_over(model) for features in candidates]

    def appraise_crosses(self, start: ModelRef, pairs: Sequence[Name]) -> list[Gain]:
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

    def _model(self, shelved: ModelRef) -> Model:
        stored = self._get("training")
        fit_rows = int(stored["fit_rows"][0])
        training = Training(stored["labels"], stored["weights"], stored.get("groups"), fit_rows)
        prediction = Prediction(training, self._get("logits", shelved.stage)["logits"])
        effects = {}
        if shelved.terms:
            effects = unpacked_effects(shelved.terms, self._get("effects", shelved.stage))
        return Model(self._term, prediction, effects, self.pairs)

    def _shelve(self, model: Model, stage: str) -> ModelRef:
        logits, effects = model.packed()
        self._put("logits", logits, stage)
        self._put("effects", effects, stage)
        return ModelRef(stage, tuple(model.effects))

    def _term(self, name: Name) -> Term:
        terms = [Term.unpacked(self.shelf.get(term_key(column))) for column in name]
        return terms[0] if len(terms) == 1 else terms[0].crossed(terms[1])

    def _put(self, kind: str, arrays: Arrays, *which: str) -> None:
        self.shelf.put((self.search, kind, which), arrays)

    def _get(self, kind: str, *which: str) -> Arrays:
        return self.shelf.get((self.search, kind, which))
