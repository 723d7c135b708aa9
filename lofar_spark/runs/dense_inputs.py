"""The ranking of the dense inputs, which a ranking of the features holds in its provenance."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from lofar_spark.runs.rankings import Provenance
from lofar_spark.runs.record import Record, RunRecord

_NOTE = "dense"
LEAK_WARNING = "The dense input {name!r} may leak label {label!r}"
"""How the run's warning about such an input starts."""


class DenseInput(Record):
    """In `joint`, `score` is what it adds to the inputs above it. In `lofar`, it is `alone`."""

    name: str
    score: float
    ne_se: float
    alone: float


def dense_leaks(record: RunRecord) -> list[tuple[str, str]]:
    """Each dense input that `lofar rank` warned of, with its label."""
    starts = {warning.partition(": alone it scores")[0] for warning in record.warnings}
    pairs = product(record.columns.dense, record.label_names)
    return [(n, label) for n, label in pairs if LEAK_WARNING.format(name=n, label=label) in starts]


def dense_note(best_first: Iterable[DenseInput]) -> dict[str, Any]:
    return {_NOTE: [dense.model_dump() for dense in best_first]}


def dense_inputs_of(provenance: Provenance, label: str) -> list[DenseInput]:
    """The best come first. A ranking by another method, or of format 1, lists none."""
    return list(map(DenseInput.model_validate, provenance.notes.get(label, {}).get(_NOTE, ())))
