"""The scan that counts each sampled ID in the background rows. It runs on workers.

Only IDs of the `fit` and `score` rows can affect a score. So a tile loads those, looks each
occurrence up as it decodes, and writes its counts once.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.background import Background
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.lists import PLACEHOLDER, encode
from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.sample import Role
from lofar_spark.sampling.background import class_column, fractions_of
from lofar_spark.storage import Location
from lofar_spark.store.arrays import arrays_in, as_table
from lofar_spark.store.arrow_reader import Wanted
from lofar_spark.store.background_rows import RowClasses
from lofar_spark.store.columns import Read, Unit
from lofar_spark.store.id_counter import IdCounter, distinct_count
from lofar_spark.store.pieces import Batch, Failure, Pieces, pack, read_packed, unpack
from lofar_spark.store.spilling import spills
from lofar_spark.store.tiles import TILE_BYTES, Block, even_parts


@dataclass(frozen=True)
class Counting:
    """For each column, `folder` gets its sampled IDs, and then their counts.

    `key_bytes` says what the counter of each key of a map takes.
    """

    classes: RowClasses
    folder: Location
    fingerprint: Fingerprint
    settings: ColumnSettings
    key_bytes: Mapping[str, int] = field(default_factory=dict)

    def file(self, name: str) -> Location:
        return self.folder / f"{self.fingerprint.key(name)}.arrow"

    def ids_file(self, name: str) -> Location:
        return self.folder / f"{self.fingerprint.key(name, 'ids')}.arrow"

    def write_ids(self, unit: Unit, read: Read) -> int | Failure:
        """Stores the IDs to count, the placeholder first, and returns how many they are."""
        (name,) = unit
        rows = np.flatnonzero(self.classes.rule.sample.load().roles <= Role.SCORE).astype(np.int32)
        try:
            coded = encode(id_lists(read(name), self.settings.format_of(name)))
        except (InputError, pa.ArrowException, MemoryError) as error:
            return Failure.of(error)
        ids = coded.ids[np.bincount(coded.explode(rows).codes, minlength=len(coded.ids)) > 0]
        ids = np.append(PLACEHOLDER, np.sort(ids[ids != PLACEHOLDER]))
        self.ids_file(name).write_bytes(pack(pa.table({"id": ids})))
        return len(ids)

    def wanted(self, files: Sequence[str]) -> Wanted:
        return self.classes.wanted(files)

    def identified(self, keys: pa.Table) -> pa.Table:
        return self.classes.rule.classify(keys)

    def reduce(self, block: Block, batches: Iterable[Batch]) -> Iterator[list[Pieces]]:
        sizes = {name: self.key_bytes.get(name, 0) for name in block}
        groups = even_parts(sizes, math.ceil(sum(sizes.values()) / TILE_BYTES))
        if len(groups) > 1:
            yield from self._in_turns(block, groups, batches)
        elif pieces := self._count(block, batches):
            yield pieces

    def _in_turns(
        self, block: Block, groups: Sequence[Block], batches: Iterable[Batch]
    ) -> Iterator[list[Pieces]]:
        """The counters of a large map do not fit in memory together, and it is read only once."""
        failures: dict[str, Failure] = {}
        with TemporaryDirectory() as folder:
            totals = {name: Path(folder, f"total-{place}") for place, name in enumerate(block)}

            def so_far(name: str) -> list[pa.Buffer]:
                return [pa.py_buffer(totals[name].read_bytes())] if totals[name].exists() else []

            for spill in spills(batches, groups, Path(folder)):
                for number, names in enumerate(groups):
                    counted = self._count(names, spill.replay(number, names))
                    for name, pieces in zip(names, counted, strict=True):
                        if isinstance(pieces, Failure):
                            failures[name] = pieces
                        else:
                            totals[name].write_bytes(pack(self.merge(name, pieces + so_far(name))))
            for group in map(frozenset, groups):
                yield [failures.get(n) or (so_far(n) if n in group else []) for n in block]

    def _count(self, block: Block, batches: Iterable[Batch]) -> list[Pieces]:
        counters: dict[str, IdCounter | Failure] = {}
        labels = self.classes.rule.strata.labels
        formats = {name: self.settings.format_of(name) for name in block}
        for batch in batches:
            classes = [batch.rows[class_column(label)].to_numpy() for label in labels]
            fractions = dict(enumerate(fractions_of(batch.rows, label) for label in labels))
            is_weighted = "weight" in batch.rows.column_names
            weights = batch.rows["weight"].to_numpy() if is_weighted else None
            for name, column in batch.columns.items():
                if name not in counters:
                    counters[name] = self._counter(name, is_weighted)
                if isinstance(column, Failure):
                    counters[name] = column
                elif isinstance(counter := counters[name], IdCounter):
                    try:
                        counter.add(id_lists(column, formats[name]), classes, weights, fractions)
                    except (InputError, pa.ArrowException, MemoryError) as error:
                        counters[name] = Failure.of(error)
        return [_piece(counters.pop(name)) for name in block] if counters else []

    def merge(self, name: str, pieces: Iterable[pa.Buffer]) -> pa.Table:
        totals: dict[str, np.ndarray] = {}
        for piece in pieces:
            for kind, values in arrays_in(unpack(piece)).items():
                combine = np.maximum if kind == "registers" else np.add
                totals[kind] = combine(totals[kind], values) if kind in totals else values
        return as_table(totals)

    def read(self, name: str) -> tuple[Background, int]:
        """A column's counts, and about how many distinct IDs all the rows that were read hold."""
        ids = read_packed(self.ids_file(name))["id"].to_numpy()
        arrays, labels = arrays_in(read_packed(self.file(name))), self.classes.rule.strata.labels

        def by_part(values: np.ndarray) -> np.ndarray:
            """[label, part, n or p, code], from cells that count negatives and positives."""
            cells = values.reshape(len(labels), len(ids) + 1, -1, 2).transpose(0, 2, 3, 1)
            return np.stack([cells.sum(axis=2), cells[:, :, 1]], axis=2)

        counts = by_part(arrays["counts"])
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
        background = Background(ids, by_label, self.classes.rule.is_by_time)
        return background, len(ids) - 1 + distinct_count(arrays["registers"])

    def _counter(self, name: str, is_weighted: bool) -> IdCounter:
        ids, rule = read_packed(self.ids_file(name))["id"].to_numpy(), self.classes.rule
        largest = rule.largest_weight if is_weighted else None
        return IdCounter(ids, len(rule.strata.labels), 1 + 2 * rule.parts, largest)


def _piece(counter: IdCounter | Failure) -> Pieces:
    """Leaves out the class of barred rows, which were counted only to spare a branch."""
    if isinstance(counter, Failure):
        return counter
    cells = {"counts": counter.counts, "weights": counter.weights, "fractions": counter.fractions}
    arrays = {name: own[:, :, 1:].ravel() for name, own in cells.items() if own is not None}
    return [pack(as_table(arrays | {"registers": counter.registers}))]
