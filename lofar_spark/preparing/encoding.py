"""Turns columns into a network's inputs, by what the training rows alone show."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lofar_spark.estimator.id_space import scattered
from lofar_spark.estimator.lists import PLACEHOLDER, CodedLists, IdLists
from lofar_spark.metrics import Floats, Ints, Singles
from lofar_spark.runs.column_files import read_shard, write_column
from lofar_spark.runs.manifest import RARE_ROW, CountShares, Scaling
from lofar_spark.runs.sample import Role, Sample, Split
from lofar_spark.storage import Location

ENCODING_VERSION = 1
"""Raise it when a change here would change a stored shard."""

VOCABULARY_BATCHES = 2
_MAX_DEVIATIONS = 6.0


class Stage(IntEnum):
    """What a row does with an ID that is new to it.

    Rare IDs can be very unlike new ones, as when negatives were drawn by popularity. So new IDs
    have an embedding row of their own. It is trained by a rehearsal: half of the `score` rows treat
    as unseen the IDs that the other training rows would have given no row.
    """

    TRAINING = 0
    REHEARSAL = 1
    HELD_OUT = 2


@lru_cache(maxsize=1)
def stages_of(sample: Sample) -> Ints:
    if sample.facts.periods:
        return np.full(len(sample), Stage.TRAINING, np.int8)
    is_rehearsal = (sample.roles == Role.SCORE) & (scattered(np.arange(len(sample)), 1) == 0)
    return np.where(sample.roles > Role.SCORE, Stage.HELD_OUT, is_rehearsal).astype(np.int8)


def learned_rows(sample: Sample) -> Ints:
    """Under `--refresh`, a network learns from each row once it has scored it."""
    if sample.facts.periods:
        return np.arange(len(sample), dtype=np.int32)
    return Split.TRAIN.rows(sample)


@dataclass(frozen=True)
class Vocabulary:
    """The IDs with an embedding row of their own, in order, between the rare and the unseen row.

    An empty list holds the placeholder, so a model can learn what absence means.
    """

    ids: Ints
    counts: Ints

    @classmethod
    def of(cls, features: Sequence[CodedLists], train: Ints, min_count: int) -> "Vocabulary":
        ids, counts = occurrences(features, train)
        return cls(ids[counts >= min_count], counts[counts >= min_count])

    @classmethod
    def read(cls, file: Location) -> "Vocabulary":
        return cls(*(read_shard(file, n).to_numpy() for n in range(VOCABULARY_BATCHES)))

    def write(self, file: Location) -> None:
        write_column(file, pa.int64(), [pa.array(self.ids), pa.array(self.counts)])

    @property
    def unseen_row(self) -> int:
        return len(self.ids) + 1

    def newcomers(self, features: Sequence[CodedLists], score: Ints, min_count: int) -> Ints:
        """The IDs that owe their row to the `score` rows, which are the newest training rows."""
        ids, counts = occurrences(features, score)
        rows = self._rows_of(ids)
        earlier = np.append(0, self.counts)[rows] - counts
        return ids.compress((rows != RARE_ROW) & (earlier < min_count))

    def encode(self, lists: CodedLists, stages: Ints, newcomers: Ints) -> pa.Array:
        """The lists of embedding rows. `stages` has the `Stage` of each row."""
        own = self._rows_of(lists.ids)
        exploded = lists.explode(np.arange(len(stages), dtype=np.int32))
        is_rare = own == RARE_ROW
        is_new = is_rare | np.isin(lists.ids, newcomers)
        by_stage = np.stack([own, *(np.where(x, self.unseen_row, own) for x in (is_new, is_rare))])
        values = by_stage[stages[exploded.rows], exploded.codes].astype(np.int32)
        return pa.ListArray.from_arrays(exploded.offsets, values)

    def count_shares(self, lists: CodedLists, rows: Ints) -> CountShares:
        """How often training saw the IDs in these rows. One with no row of its own counts 0."""
        ids, weights = occurrences([lists], rows)
        ids, weights = ids[ids != PLACEHOLDER], weights[ids != PLACEHOLDER]
        counts = np.append(0, self.counts)[self._rows_of(ids)]
        rounded = np.where(counts, np.exp2(np.log2(counts.clip(1)).round()), 0).astype(np.int64)
        return {
            count: round(float(weights[rounded == count].sum() / weights.sum()), 4)
            for count in np.unique(rounded).tolist()
        }

    def _rows_of(self, ids: Ints) -> Ints:
        """A binary search, since a hash table would be built again for each batch of a scan."""
        rows = np.full(len(ids), RARE_ROW, np.int32)
        if len(self.ids):
            order = np.argsort(ids)
            places = np.minimum(np.searchsorted(self.ids, ids[order]), len(self.ids) - 1)
            rows[order] = np.where(self.ids[places] == ids[order], places + 1, RARE_ROW)
        return rows


def usual_weight(lists: IdLists, rows: Ints) -> float:
    """The median of these rows' largest weights."""
    peaks = np.empty(0) if lists.peaks is None else lists.peaks[rows]
    return float(np.nanmedian(peaks)) if np.isfinite(peaks).any() else 1.0


def input_weights(lists: IdLists, usual: float) -> pa.Array:
    """The weights by which a network multiplies the IDs' vectors.

    They keep their ratios within a row. The largest is 1 where it has the `usual` size, and
    otherwise grows with its logarithm, since counts and times have heavy tails.
    """
    weights = np.ones(len(lists.ids)) if lists.weights is None else lists.weights
    if lists.peaks is not None:
        weights = weights * np.repeat(np.log2(1 + lists.peaks / usual), np.diff(lists.offsets))
    codes = np.zeros(len(weights), np.int32)
    coded = CodedLists(lists.offsets, codes, lists.ids, weights.astype(np.float32))
    exploded = coded.explode(np.arange(len(lists.offsets) - 1, dtype=np.int32))
    return pa.ListArray.from_arrays(exploded.offsets, exploded.weights)


def distinct_ids(features: Sequence[CodedLists], rows: Ints) -> int:
    """How many IDs these rows hold, without the placeholder."""
    ids, _ = occurrences(features, rows)
    return int(np.count_nonzero(ids != PLACEHOLDER))


def occurrences(features: Sequence[CodedLists], rows: Ints) -> tuple[Ints, Ints]:
    """The IDs in these rows, in order, and how often each occurs over all the features."""
    ids, places = np.unique(np.concatenate([lists.ids for lists in features]), return_inverse=True)
    counts = [np.bincount(f.explode(rows).codes, minlength=len(f.ids)) for f in features]
    totals = np.bincount(places, np.concatenate(counts))
    return ids[totals > 0], totals[totals > 0].astype(np.int64)


def scaling_of(values: Floats) -> Scaling | None:
    """None for values that are constant."""
    logs = _signed_logs(values)
    known = logs[~np.isnan(logs)]
    if len(known) == 0 or known.min() == known.max():
        return None
    return Scaling(mean=known.mean(), deviation=known.std())


def scaled(values: Floats, scaling: Scaling | None) -> Singles:
    """Takes a signed logarithm, for heavy tails, then standard scores that are clipped.

    Infinities count as missing. A column that is constant in training is zero everywhere.
    """
    logs = _signed_logs(values)
    if scaling is None:
        return np.where(np.isnan(logs), np.nan, 0.0).astype(np.float32)
    scores = (logs - scaling.mean) / scaling.deviation
    return scores.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS).astype(np.float32)


def _signed_logs(values: Floats) -> Floats:
    return np.where(np.isfinite(values), np.sign(values) * np.log1p(np.abs(values)), np.nan)
