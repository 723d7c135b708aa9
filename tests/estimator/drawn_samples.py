"""Draws a sample from arrays and counts the background, as a run does with a source."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.background import Background
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.lists import encode
from lofar_spark.estimator.score import score_feature
from lofar_spark.runs.sample import Role, Sample, SampleFacts
from lofar_spark.runs.targets import first_late_time, rows_and_targets
from tests.searches import searched


@dataclass
class Drawn:
    """`rows` are the sampled rows of the source, `fit` ones first, and `others` the background.

    If it is `by_time`, a row's time is its place in the source.
    """

    labels: np.ndarray
    rows: np.ndarray
    others: np.ndarray
    sampling_weights: np.ndarray | None = None
    weights: np.ndarray | None = None
    by_time: bool = False

    @classmethod
    def of(cls, labels, share, by_time=False, positive_share=None, weights=None, seed=0):
        """A fifth of the sample is held back, as `validation` and `test` rows are."""
        random = np.random.default_rng([11, seed])
        shares = np.where(labels == 1, positive_share or share, share)
        is_sampled = random.random(len(labels)) < shares
        rows = np.flatnonzero(is_sampled)
        rows = (rows if by_time else random.permutation(rows))[: len(rows) * 4 // 5]
        others = np.flatnonzero(~is_sampled)
        if by_time:
            others = others[others < rows[len(rows) * 4 // 5]]
        return cls(labels, rows, others, positive_share and share / shares[rows], weights, by_time)

    def sample(self):
        count, weights = len(self.rows), self.sampling_weights
        if self.weights is not None:
            weights = self.weights[self.rows] * (1 if weights is None else weights)
        return Sample(
            facts=SampleFacts(input_rows=len(self.labels), unlabelled={}, cutoffs={}),
            labels={"y": self.labels[self.rows]},
            roles=np.where(np.arange(count) < count * 4 // 5, Role.FIT, Role.SCORE).astype(np.int8),
            fingerprints=np.arange(count),
            weights=weights,
            sampling_weights=self.sampling_weights,
            times=self.rows.astype(float) if self.by_time else None,
        )

    def background(self, column):
        coded = encode(id_lists(pa.chunked_array([column])))
        known = np.union1d(coded.explode(self.rows).codes, [0])
        place = np.full(len(coded.ids), len(known))
        place[known] = np.arange(len(known))
        parts = [self.others]
        if self.by_time:
            is_late = self.others >= first_late_time(self.sample())
            parts = [self.others[~is_late], self.others[is_late]]
        counts = tuple(self._counts(coded, part, place, len(known) + 1) for part in parts)
        return Background(coded.ids[known], {"y": counts}, self.by_time)

    def _counts(self, coded, part, place, size):
        others = coded.explode(part)
        rows, places = part[others.rows], place[others.codes]
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        n, p, *weighted = (
            np.bincount(places, mass, size).astype(float)
            for mass in (None, self.labels[rows], weights, weights * self.labels[rows])
        )
        return IdCounts(n.astype(np.int64), p.astype(np.int64), *weighted)

    def scored(self, column, with_background=True, k="auto"):
        lists = id_lists(pa.chunked_array([column]).take(self.rows))
        background = self.background(column) if with_background else None
        rows, targets = rows_and_targets(self.sample())
        return score_feature(lists, rows, targets, EstimatorSettings(k=k), background)

    def searched(self, features, with_background=True, dense=None, base_score=None):
        return searched(
            {name: column.take(self.rows) for name, column in features.items()},
            self.labels[self.rows],
            dense={name: values[self.rows] for name, values in (dense or {}).items()},
            base_score=None if base_score is None else base_score[self.rows],
            weights=self.sample().weights,
            backgrounds={n: self.background(c) for n, c in features.items() if with_background},
        )
