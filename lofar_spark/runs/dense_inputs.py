"""The ranking of the dense inputs, which a ranking of the features holds in its provenance."""

from collections.abc import Iterable
from typing import Any

from lofar_spark.runs.rankings import Provenance
from lofar_spark.runs.record import Record

_NOTE = "dense"


class DenseInput(Record):
    """In `joint`, `score` is what it adds to the inputs above it. In `lofar`, it is `alone`."""

    name: str
    score: float
    ne_se: float
    alone: float


def dense_note(best_first: Iterable[DenseInput]) -> dict[str, Any]:
    return {_NOTE: [dense.model_dump() for dense in best_first]}


def dense_inputs_of(provenance: Provenance, label: str) -> list[DenseInput]:
    """The best come first. A ranking by another method lists none."""
    return list(map(DenseInput.model_validate, provenance.notes.get(label, {}).get(_NOTE, ())))
