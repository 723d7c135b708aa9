"""What the tasks of a search share: the store for their arrays, and the terms and models in it."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.estimator.id_space import IdSpace
from lofar_spark.estimator.joint.model import Model, unpacked_effects
from lofar_spark.estimator.joint.prediction import Prediction, Training
from lofar_spark.estimator.joint.results import Kind, RowCurve, TermName
from lofar_spark.estimator.joint.terms import Arrays, Term
from lofar_spark.metrics import Bools, Ints, Singles

_CACHE_BYTES = 256 << 20
_SEGMENT = "segment:"


class ArrayStore(Protocol):
    """What is put under a key never changes, so a task can be repeated safely."""

    def put(self, key: object, arrays: Arrays) -> None: ...

    def get(self, key: object) -> Arrays:
        """Raises `FileNotFoundError` if nothing was put there."""


def term_key(column: str) -> object:
    return "term", column


def ids_key(column: str) -> object:
    return "ids", column


def hot_key(column: str) -> object:
    return "hot", column


def pooled_key(column: str, label: str) -> object:
    return "pooled", column, label


def background_key(column: str, label: str) -> object:
    return "background", column, label


def probabilities_key(column: str) -> object:
    return "probabilities", column


@dataclass(frozen=True)
class ColumnFacts:
    """`width` counts a term's codes. Copies that only spell IDs differently share a `digest`.

    `distinct` counts the IDs of fitted rows. If each row has one ID, `cold_share` is the share of
    scored rows whose ID was hardly seen.
    """

    space: IdSpace
    width: int
    digest: str
    hot_lookups: RowCurve
    distinct: int
    cold_share: float


@dataclass(frozen=True)
class ModelRef:
    """Names a model that is in the store."""

    stage: str
    terms: tuple[TermName, ...]


@dataclass(frozen=True)
class SearchArrays:
    """One label's view of the store, in which every column's term must be already."""

    store: ArrayStore
    label: str

    def put(self, key: object, arrays: Arrays) -> None:
        self.store.put(("search", self.label, key), arrays)

    def get(self, key: object) -> Arrays:
        return self.store.get(("search", self.label, key))

    def put_training(self, training: Training, base_score: str | None) -> ModelRef:
        arrays: Arrays = {"labels": training.labels, "weights": training.weights}
        arrays |= {} if training.groups is None else {"groups": training.groups}
        arrays["weight_error"] = np.array([training.weight_error])
        arrays |= {_SEGMENT + name: m.view(np.int8) for name, m in training.members.items()}
        self.put("training", arrays | {"split": np.array([training.fit_rows, training.is_by_time])})
        probabilities = (
            self.store.get(probabilities_key(base_score))["probabilities"] if base_score else None
        )
        base = Prediction(training, training.base_logits(probabilities))
        return self.put_model(Model(self.term, base, {}), "base")

    def put_model(self, model: Model, stage: str) -> ModelRef:
        logits, effects = model.packed()
        self.put(("logits", stage), logits)
        self.put(("effects", stage), effects)
        return ModelRef(stage, tuple(model.effects))

    def model(self, ref: ModelRef) -> Model:
        """A model to add terms to. It lacks the effects that it has, which only a refit needs."""
        stored = self.get("training")
        (fit_rows, is_by_time), (error,) = stored["split"].tolist(), stored["weight_error"].tolist()
        members = {
            key.removeprefix(_SEGMENT): marks.view(np.bool_)
            for key, marks in stored.items()
            if key.startswith(_SEGMENT)
        }
        labels, weights = stored["labels"], stored["weights"]
        groups = stored.get("groups")
        training = Training(labels, weights, groups, fit_rows, error, members, bool(is_by_time))
        prediction = Prediction.unpacked(training, self.get(("logits", ref.stage)))
        return Model(self.term, prediction, dict.fromkeys(ref.terms))

    def model_to_refit(self, ref: ModelRef) -> Model:
        """A model with its effects. It uses terms several times, and so keeps those it fetched."""
        effects = unpacked_effects(ref.terms, self.get(("effects", ref.stage)))
        cached = replace(self, store=_Cached(self.store))
        return replace(cached.model(ref), effects=effects)

    def ids_of(self, column: str) -> Ints:
        """The raw ID of each of a term's codes, but for the one that rare IDs share."""
        return self.store.get(ids_key(column))["ids"]

    def cold_rows(self, column: str) -> Bools:
        """Marks the rows, after the fitted ones, whose one ID was hardly seen."""
        return self.store.get(hot_key(column))["is_cold"].view(np.bool_)

    def code_depths(self, column: str) -> Ints:
        """For each of a term's codes, at how many of `ROW_SHARES` it is hot."""
        return self.store.get(hot_key(column))["of_codes"]

    def id_depths(self, column: str, ids: Ints) -> Ints:
        """The same for raw IDs."""
        hot = self.store.get(hot_key(column))
        places = pc.index_in(ids, pa.array(hot["ids"])).fill_null(len(hot["ids"]))
        return np.asarray(np.append(hot["depths"], 0)[places.to_numpy()])

    def input_changes(self, column: str) -> Singles:
        """How the scored rows' background inputs move at each of `ROW_SHARES`."""
        return self.store.get(pooled_key(column, self.label))["changes"].astype(np.float32)

    def term(self, name: TermName) -> Term:
        if name.kind is Kind.MATCH:
            return Term.of_scalars(self.get(name)["cells"])
        if name.kind is Kind.AFFINITY:
            inputs = self.get(name)["inputs"].astype(np.float32)
            return replace(Term.of_scalars(np.zeros(len(inputs), np.int32)), inputs=inputs)
        stored = [self.store.get(term_key(column)) for column in name.features]
        term, *others = map(Term.unpacked, stored)
        if others:
            return term.crossed(others[0])
        if "has_background" not in stored[0]:
            return term
        inputs = self.store.get(background_key(name.features[0], self.label))["inputs"]
        return replace(term, inputs=inputs.astype(np.float32)) if len(inputs) else term


class _Cached:
    """Keeps what it reads until it is full. Passes are cyclic, so evicting would gain nothing."""

    def __init__(self, store: ArrayStore) -> None:
        self._store, self._held, self._size = store, dict[object, Arrays](), 0

    def put(self, key: object, arrays: Arrays) -> None:
        self._store.put(key, arrays)

    def get(self, key: object) -> Arrays:
        if key in self._held:
            return self._held[key]
        arrays = self._store.get(key)
        self._size += sum(values.nbytes for values in arrays.values())
        if self._size <= _CACHE_BYTES:
            self._held[key] = arrays
        return arrays
