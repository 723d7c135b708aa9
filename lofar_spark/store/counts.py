"""The analyzer that counts each sampled ID in the background rows.

Only the sample's IDs can affect a score. Counting no others bounds a task's memory, however many
IDs the source has.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lofar_spark.config.columns import ListFormat
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.arrays import Arrays, narrowed, read_arrays, write_arrays
from lofar_spark.sampling.background import BackgroundRule, class_column, fractions_of
from lofar_spark.sampling.judging_rows import lessons_in, pooled_rows_in
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.batches import Batch, Block
from lofar_spark.storage import Location
from lofar_spark.store.column import Column

if TYPE_CHECKING:
    from lofar_spark.estimator.period_counts import Cells
    from lofar_spark.store.id_counter import IdCounter


@dataclass(eq=False)
class Counting(Analyzer[Arrays]):
    """`ids` are the IDs to count, or the stored column that has them. The result goes to `file`."""

    columns: Block
    format: ListFormat
    rule: BackgroundRule
    ids: Ints | Location
    file: Location | None
    held_bytes: float
    counter: "IdCounter | None" = None
    by_period: "tuple[Cells, list[Floats]] | None" = None

    def __post_init__(self) -> None:
        self.end_bytes = self.held_bytes

    def start(self) -> "Counting":
        # Imported here, since the driver has no use for the compiler.
        from lofar_spark.store.id_counter import IdCounter

        cells = len(self.rule.strata.labels), 1 + 2 * self.rule.parts
        counter = IdCounter(self._ids(), *cells, self.rule.largest_weight)
        periods = self._periods()
        by_period = (periods, [periods.no_sums() for _ in range(cells[0])]) if periods else None
        return replace(self, counter=counter, by_period=by_period)

    def add(self, batch: Batch) -> tuple[()]:
        from lofar_spark.columns.id_lists import id_lists

        assert self.counter
        keys, labels = batch.keys, self.rule.strata.labels
        lists = id_lists(batch.column(*self.columns), self.format)
        codes = self.counter.add(
            lists,
            [keys[class_column(label)] for label in labels],
            keys.get("weight"),
            dict(enumerate(fractions_of(keys, label) for label in labels)),
            [pooled_rows_in(keys, label) for label in labels],
        )
        if self.by_period:
            cells, by_label = self.by_period
            for label, sums in zip(labels, by_label, strict=True):
                cells.add(sums, lists.offsets, codes, lists.weights, lessons_in(keys, label))
        return ()

    def end(self) -> Iterator[Piece]:
        """Leaves out the class of barred rows, which were counted only to spare a branch."""
        counter = self.counter
        assert counter
        cells = {kind: getattr(counter, kind) for kind in ("counts", "weights", "fractions")}
        arrays = {name: own[:, :, 1:].ravel() for name, own in cells.items() if own is not None}
        arrays |= {"pooled": np.ravel(counter.pooled)} if counter.pooled else {}
        arrays |= {"by_period": np.ravel(self.by_period[1])} if self.by_period else {}
        yield 0, arrays | {"counts": narrowed(arrays["counts"]), "registers": counter.registers}

    def merge(self, pieces: Iterator[Arrays]) -> Arrays:
        totals: Arrays = {}
        for piece in pieces:
            for kind, values in (piece | {"counts": piece["counts"].astype(np.int64)}).items():
                combine = np.maximum if kind == "registers" else np.add
                totals[kind] = combine(totals[kind], values) if kind in totals else values
        if not totals:
            _, totals = next(self.start().end())
        totals |= {"ids": self._ids(), "counts": narrowed(totals["counts"])}
        if self.file:
            write_arrays(self.file, totals)
        return totals

    def _periods(self) -> "Cells | None":
        """Only a search reads these, and it has a stored column."""
        from lofar_spark.estimator.lists import places_of
        from lofar_spark.estimator.period_counts import Cells

        sample = self.rule.sample.load()
        if not (sample.facts.periods and isinstance(self.ids, Location)):
            return None
        assert sample.times is not None
        coded = Column(read_arrays(self.ids)).lists.coded
        ids, rows = self._ids(), sample.searched_rows
        lists = coded.explode(rows)
        lists = replace(lists, codes=places_of(coded.ids, ids)[lists.codes], code_count=len(ids))
        return Cells.of(lists, sample.facts.periods.of(sample.times[rows]))[0]

    def _ids(self) -> Ints:
        if isinstance(self.ids, Location):
            return counted_ids(Column(read_arrays(self.ids, ["ids", "is_counted", "numbers"])))
        return self.ids


def counted_ids(column: Column) -> Ints:
    """The placeholder comes first."""
    if "numbers" in column.arrays:
        return column.lists.coded.ids
    return np.asarray(column.arrays["ids"][column.arrays["is_counted"]])


def with_counts(column: Column, arrays: Arrays, rule: BackgroundRule) -> Column:
    from lofar_spark.estimator.background import Background
    from lofar_spark.estimator.counts import IdCounts
    from lofar_spark.store.id_counter import distinct_count

    ids, labels = arrays["ids"], rule.strata.labels

    def by_part(values: np.ndarray) -> np.ndarray:
        """[label, part, n or p, code], from cells that count negatives and positives."""
        cells = values.reshape(len(labels), len(ids) + 1, -1, 2).transpose(0, 2, 3, 1)
        return np.stack([cells.sum(axis=2), cells[:, :, 1]], axis=2)

    counts = by_part(arrays["counts"].astype(np.int64))
    if "fractions" in arrays:
        counts = counts + by_part(arrays["fractions"].reshape(-1, 2).sum(axis=1))
    weighted = counts.astype(np.float64)
    if "weights" in arrays:
        weighted = by_part(arrays["weights"].reshape(-1, 2).sum(axis=1))
    of = IdCounts.of_fractions if "fractions" in arrays else IdCounts
    by_label = {
        label: tuple(of(*plain, *heavy) for plain, heavy in zip(*both, strict=True))
        for label, *both in zip(labels, counts, weighted, strict=True)
    }
    vocabulary = len(ids) - 1 + distinct_count(arrays["registers"])
    pooled, by_period = {}, {}
    if "pooled" in arrays:
        cells = arrays["pooled"].reshape(len(labels), len(ids) + 1, -1, 2)
        pooled = dict(zip(labels, cells, strict=True))
    if "by_period" in arrays:
        by_period = dict(zip(labels, arrays["by_period"].reshape(len(labels), -1, 2), strict=True))
    background = Background(ids, by_label, rule.is_by_time, pooled, by_period)
    return replace(column, background=background, vocabulary=vocabulary)
