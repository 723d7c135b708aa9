"""`joint` on generated logs in this process, with no Spark, for studies of many cases.

It draws the sample itself. The split, the counts and the search are those of `lofar rank`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from lofar_spark.config.columns import ListFormat
from lofar_spark.config.rank import HELD_OUT_ROWS, Shares
from lofar_spark.estimator.joint.arrays import SearchArrays
from lofar_spark.estimator.joint.results import JointResult
from lofar_spark.estimator.joint.search import Search
from lofar_spark.metrics import Ints
from lofar_spark.ranking.searching import CodingTask, TrainingLists, training_of
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.sample import Sample, SampleFacts, SampleRef
from lofar_spark.sampling.background import BackgroundRule
from lofar_spark.sampling.judging_rows import with_pooled_rows
from lofar_spark.sampling.quotas import Quotas, favouring_positives
from lofar_spark.sampling.splits import assign_roles
from lofar_spark.sampling.strata import Strata
from lofar_spark.scan.analyzers import merged
from lofar_spark.scan.batches import ROW, Batch
from lofar_spark.store.column import Column
from lofar_spark.store.counts import Counting, counted_ids, with_counts
from lofar_spark.store.extraction import Extraction, Form
from tests.searches import ArrayStore, in_series

LABEL = "click"
_STRATA = Strata([LABEL])


@dataclass(frozen=True)
class InMemory:
    """`split` is `random`, `group` for the column `session`, or `time` for the column `second`."""

    table: pa.Table
    sample_rows: int
    split: str

    def search(self, features: list[str]) -> JointResult:
        store, where = ArrayStore(), SampleRef(self.sample)
        columns = {name: self._column(name) for name in features}
        code = CodingTask(where, store, frozenset(), frozenset(), None)
        facts = {name: code((name,), columns.__getitem__) for name in features}
        lists = TrainingLists(where, columns.__getitem__)
        search = Search(SearchArrays(store, LABEL), lists, in_series)
        return search.run(training_of(self.sample, LABEL, validates=True), facts)

    @cached_property
    def counted(self) -> Arrays:
        """The keys by which each row is counted."""
        return with_pooled_rows(self._rule, self._keys)

    @cached_property
    def sample(self) -> Sample:
        keys = {name: own[self.rows] for name, own in self._keys.items()}
        hashes, times = keys.get("group"), keys.get("time")
        groups = None if hashes is None else np.unique(hashes, return_inverse=True)[1]
        weights = self._quotas.weights_of(keys["stratum"]) if self._quotas.weights else None
        rows = len(self.table)
        return Sample(
            SampleFacts(input_rows=rows, usable_rows=rows, unlabelled={LABEL: 0}, cutoffs={0: 0}),
            _STRATA.decode(keys["stratum"]),
            assign_roles(keys["identity"], keys["stratum"], Shares(), times, groups),
            fingerprints=keys[ROW],
            identities=keys["identity"],
            weights=weights,
            sampling_weights=weights,
            groups=groups,
            group_hashes=hashes,
            times=times,
        )

    @cached_property
    def rows(self) -> Ints:
        """The sampled ones."""
        drawn = []
        for stratum, quota in self._quotas.rows.items():
            own = np.flatnonzero(self._keys["stratum"] == stratum)
            drawn.append(own[np.argpartition(self._keys["identity"][own], quota)[:quota]])
        return np.sort(np.concatenate(drawn))

    @cached_property
    def _keys(self) -> Arrays:
        random, rows = np.random.default_rng(0), len(self.table)
        identities, of_sessions = random.integers(-(2**63), 2**63 - 1, (2, rows))
        labels = self.table[LABEL].to_numpy().astype(np.int64)
        keys = {ROW: np.arange(rows), "identity": identities, "stratum": _STRATA.encode([labels])}
        if self.split == "group":
            keys["group"] = of_sessions[self.table["session"].to_numpy()]
        if self.split == "time":
            keys["time"] = self.table["second"].to_numpy().astype(np.float64)
        return keys

    @cached_property
    def _quotas(self) -> Quotas:
        counts = dict(enumerate(np.bincount(self._keys["stratum"]).tolist()))
        counts = {stratum: rows for stratum, rows in counts.items() if rows}
        return favouring_positives(counts, self.sample_rows, _STRATA)

    @cached_property
    def _rule(self) -> BackgroundRule:
        return BackgroundRule(SampleRef(self.sample), _STRATA, False, False, None, HELD_OUT_ROWS)

    def _column(self, name: str) -> Column:
        values, format = self.table[name], ListFormat()
        column = Extraction((name,), Form.LISTS, format, self._rule.sample).of(
            values.take(self.rows)
        )
        counting = Counting((name,), format, self._rule, counted_ids(column), None, 0)
        counter = counting.start()
        counter.add(Batch(self.counted, {name: values}))
        return with_counts(
            column, merged(counting, (piece for _, piece in counter.end())), self._rule
        )
