"""Finds the lists that were saved with a numbered column for each slot, for `lofar inspect`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.errors import InputError
from lofar_spark.estimator.lists import PLACEHOLDER
from lofar_spark.metrics import Ints

_NUMBERED = re.compile(r"(.*?)[_.]?(\d+)")
_NO_HEADER = "_c"
# Without names there is less to go by, and a few small categories in a row can look like a list.
_MIN_SLOTS, _MIN_UNNAMED_SLOTS = 3, 10
_MIN_OVERLAP, _MAX_GAPS = 0.3, 0.02


@dataclass(frozen=True)
class Slots:
    names: tuple[str, ...]
    is_padded: bool

    @property
    def span(self) -> str:
        return f"{self.names[0]}..{self.names[-1]}"


def slot_lists(columns: Mapping[str, pa.ChunkedArray]) -> dict[str, Slots]:
    """Neighbours with one stem are slots if they hold the same IDs, and empty ones lie at an end.

    The numbered fields of Criteo's logs, which are separate features, fail both tests.
    """
    found = {}
    for stem, group in groupby(columns, key=_stem):
        ids = {name: _ids(columns[name]) for name in group} if stem else {}
        for names in _runs(ids):
            slots = np.array([ids[name] for name in names])
            least = _MIN_UNNAMED_SLOTS if stem == _NO_HEADER else _MIN_SLOTS
            if len(names) >= least and _fills_from_one_end(slots):
                name = f"{stem}_list" if len(names) == len(ids) else f"{names[0]}_list"
                found[name] = Slots(tuple(names), is_padded=bool((slots == 0).any()))
    return found


def _stem(name: str) -> str | None:
    return (numbered := _NUMBERED.fullmatch(name)) and numbered[1]


def _ids(column: pa.ChunkedArray) -> Ints:
    """An ID for each row. A column of lists or of fractions has only placeholders."""
    ids = np.full(len(column), PLACEHOLDER)
    try:
        lists = id_lists(column)
    except InputError:
        return ids
    if (lengths := np.diff(lists.offsets)).max() <= 1:
        ids[lengths == 1] = lists.ids
    return ids


def _runs(ids: Mapping[str, Ints]) -> Iterator[list[str]]:
    """A run ends where the IDs change, or where the slots start to fill the other way."""
    run, changes = list(ids)[:1], np.zeros(2)
    for before, name in pairwise(ids):
        steps = _is_empty(ids[name]).astype(np.int8) - _is_empty(ids[before])
        changes += [(steps == way).mean() for way in (-1, 1)]
        has_turned = changes.min() > min(_MAX_GAPS, changes.max() / 2)
        if has_turned or _overlap(ids[before], ids[name]) < _MIN_OVERLAP:
            yield run
            run, changes = [], np.zeros(2)
        run.append(name)
    if run:
        yield run


def _overlap(one: Ints, other: Ints) -> float:
    """The overlap coefficient of the two columns' distributions of IDs."""
    sides = [ids[~_is_empty(ids)] for ids in (one, other)]
    distinct, codes = np.unique(np.concatenate(sides), return_inverse=True)
    shares = [
        np.bincount(own, minlength=len(distinct)) / max(len(own), 1)
        for own in np.split(codes, [len(sides[0])])
    ]
    return float(np.minimum(*shares).sum())


def _fills_from_one_end(slots: Ints) -> bool:
    steps = np.diff(_is_empty(slots).astype(np.int8), axis=0)
    gaps = min(float((steps == step).any(axis=0).mean()) for step in (-1, 1))
    return gaps <= _MAX_GAPS and steps.any(axis=0).mean() > gaps


def _is_empty(ids: Ints) -> np.ndarray:
    return np.asarray((ids == 0) | (ids == PLACEHOLDER))
