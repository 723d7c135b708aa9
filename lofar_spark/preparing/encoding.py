"""Turns columns into a network's inputs, by what the training rows alone show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.estimator.lists import PLACEHOLDER, CodedLists
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.shards import RARE_ROW

ENCODING_VERSION = 1
"""Raise it when a change here would change a stored shard."""

ROW_LISTS = pa.list_(pa.int32())
_MAX_DEVIATIONS = 6.0


@dataclass(frozen=True)
class Vocabulary:
    """The IDs that have an embedding row of their own, in order, after the row for all others.

    An empty list holds the placeholder, so a model can learn what absence means.
    """

    ids: Ints

    @classmethod
    def of(cls, features: Sequence[CodedLists], train: Ints, min_count: int) -> "Vocabulary":
        ids, counts = _occurrences(features, train)
        return cls(ids[counts >= min_count])

    @property
    def rows(self) -> int:
        return len(self.ids) + 1

    def encode(self, lists: CodedLists, shards: Sequence[Ints]) -> list[pa.Array]:
        """For each shard's rows, their lists of embedding rows."""
        place = pc.index_in(lists.ids, pa.array(self.ids))
        row_of_code = (place.fill_null(RARE_ROW - 1).to_numpy() + 1).astype(np.int32)
        exploded = (lists.explode(rows) for rows in shards)
        return [pa.ListArray.from_arrays(e.offsets, row_of_code[e.codes]) for e in exploded]


def distinct_ids(features: Sequence[CodedLists], rows: Ints) -> int:
    """How many IDs these rows hold, without the placeholder."""
    ids, _ = _occurrences(features, rows)
    return int(np.count_nonzero(ids != PLACEHOLDER))


def _occurrences(features: Sequence[CodedLists], rows: Ints) -> tuple[Ints, Floats]:
    """The IDs in these rows, in order, and how often each occurs over all the features."""
    ids, places = np.unique(np.concatenate([lists.ids for lists in features]), return_inverse=True)
    counts = [np.bincount(f.explode(rows).codes, minlength=len(f.ids)) for f in features]
    totals = np.bincount(places, np.concatenate(counts))
    return ids[totals > 0], totals[totals > 0].astype(np.float64)


def scaled(values: Floats, train: Ints) -> Floats:
    """Takes a signed logarithm, for heavy tails, then standard scores that are clipped.

    Infinities count as missing. A column that is constant in training is zero everywhere.
    """
    logs = np.where(np.isfinite(values), np.sign(values) * np.log1p(np.abs(values)), np.nan)
    known = logs[train][~np.isnan(logs[train])]
    if len(known) == 0 or known.min() == known.max():
        return np.where(np.isnan(logs), np.nan, 0.0)
    scores: Floats = (logs - known.mean()) / known.std()
    return scores.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
