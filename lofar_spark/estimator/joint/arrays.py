"""What the tasks of a search share: the store for their arrays, and the terms and models in it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from lofar_spark.enums import StrEnum
from lofar_spark.estimator.id_space import IdSpace
from lofar_spark.estimator.joint.fitting.effects import Effects
from lofar_spark.estimator.joint.fitting.model import Model
from lofar_spark.estimator.joint.fitting.prediction import Prediction, Training
from lofar_spark.estimator.joint.fitting.terms import Arrays, Term
from lofar_spark.estimator.joint.results import Kind, RowCurve, TermName
from lofar_spark.estimator.lists import places_of
from lofar_spark.metrics import Ints, Singles

_CACHED_ENTRIES = 40_000_000
"""About 250 MB of terms."""


class ArrayStore(Protocol):
    """What is put under a key never changes, so a task can be repeated safely."""

    def put(self, key: object, arrays: Arrays) -> None: ...

    def get(self, key: object) -> Arrays:
        """Raises `FileNotFoundError` if nothing was put there."""


class Stored(StrEnum):
    """What is stored of a column. Its key is one of these, the column and, for inputs, a label."""

    TERM = "term"
    VOCABULARY = "vocabulary"
    PROBABILITIES = "probabilities"
    INPUTS = "background inputs"
    INPUT_CHANGES = "changes of the background inputs"
    JUDGED = "covariance in all judging rows"


@dataclass(frozen=True)
class ColumnFacts:
    """`width` counts a term's codes. Copies that only spell IDs differently share a `digest`.

    `distinct` counts the IDs of fitted rows. If each row has one ID, `cold_share` is the share of
    scored rows whose ID was hardly seen. `judged` has its covariance with each label
    for which the whole source can judge it.
    """

    space: IdSpace
    width: int
    digest: str
    hot_lookups: RowCurve
    distinct: int
    cold_share: float
    judged: dict[str, float] = field(default_factory=dict)
    is_refreshed: bool = False


class Vocabulary(NamedTuple):
    """An ID's depth says at how many of `ROW_SHARES` it is hot.

    `ids` and `depths` are by a term's code, and the codes that IDs share have no ID. `is_cold`
    marks the rows, after the fitted ones, whose one ID was hardly seen.
    """

    ids: Ints
    depths: Ints
    hot_ids: Ints
    hot_depths: Ints
    is_cold: Ints

    def depths_of(self, ids: Ints) -> Ints:
        return np.append(self.hot_depths, 0)[places_of(ids, self.hot_ids)]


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
        self.put("training", training.packed())
        self.put("validation", training.validation.packed() if training.validation else {})
        known = self.store.get((Stored.PROBABILITIES, base_score)) if base_score else {}
        base = Prediction(training, training.base_logits(known.get("probabilities")))
        return self.put_model(Model(self.term, base, {}), "base")

    def put_model(self, model: Model, stage: str) -> ModelRef:
        slope_fits = np.array([model.prediction.optimism, model.prediction.refused_slopes])
        self.put(("logits", stage), {"logits": model.prediction.logits, "slopes": slope_fits})
        effects = enumerate(model.effects.values())
        packed = {str(at): np.append([e.ridge, e.slope], e.values) for at, e in effects if e}
        self.put(("effects", stage), packed)
        return ModelRef(stage, tuple(model.effects))

    def model(self, ref: ModelRef) -> Model:
        """A model to add terms to. It lacks the effects that it has, which only a refit needs."""
        training, stored = Training.unpacked(self.get("training")), self.get(("logits", ref.stage))
        if validation := self.get("validation"):
            training = replace(training, validation=Training.unpacked(validation))
        prediction = Prediction(training, stored["logits"], *stored["slopes"].tolist())
        return Model(self.term, prediction, dict.fromkeys(ref.terms))

    def model_to_refit(self, ref: ModelRef) -> Model:
        """A model with its effects. It uses terms several times, and so keeps those it fetched."""
        held: dict[TermName, Term] = {}

        def term(name: TermName) -> Term:
            found = held.get(name) or self.term(name)
            # Passes are cyclic, so evicting a term would gain nothing.
            if sum(len(own.codes) for own in (found, *held.values())) <= _CACHED_ENTRIES:
                held[name] = found
            return found

        effects = {
            ref.terms[int(at)]: Effects(packed[2:], *packed[:2].tolist())
            for at, packed in self.get(("effects", ref.stage)).items()
        }
        return Model(term, self.model(ref).prediction, {n: effects.get(n) for n in ref.terms})

    def vocabulary(self, column: str) -> Vocabulary:
        return Vocabulary(**self.store.get((Stored.VOCABULARY, column)))

    def input_changes(self, column: str) -> Singles:
        """How the scored rows' background inputs move at each of `ROW_SHARES`."""
        stored = self.store.get((Stored.INPUT_CHANGES, column, self.label))
        return stored["changes"].astype(np.float32)

    def term(self, name: TermName) -> Term:
        if name.kind is Kind.MATCH:
            return Term.of_scalars(self.get(name)["cells"])
        if name.kind is Kind.AFFINITY:
            inputs = self.get(name)["inputs"].astype(np.float32)
            return replace(Term.of_scalars(np.zeros(len(inputs), np.int32)), inputs=inputs)
        stored = [self.store.get((Stored.TERM, column)) for column in name.features]
        term, *others = map(Term.unpacked, stored)
        if others:
            return term.crossed(others[0])
        if "has_background" not in stored[0]:
            return term
        inputs = self.store.get((Stored.INPUTS, name.features[0], self.label))["inputs"]
        return replace(term, inputs=inputs.astype(np.float32)) if len(inputs) else term
