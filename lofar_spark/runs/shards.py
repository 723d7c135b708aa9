"""Reads the training shards that `manifest.py` describes."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from typing_extensions import Self

from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.metrics import Floats, Ints, Outcomes, blocks_of
from lofar_spark.runs.column_files import read_shard
from lofar_spark.runs.fingerprints import Fingerprint, Input, in_words
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.manifest import (
    EncodedTable,
    Manifest,
    column_file,
    column_key,
    manifest_file,
    vocabulary_file,
    weights_key,
)
from lofar_spark.runs.mixed_rows import BONDS, WEIGHT, Layout, Totals, added_column
from lofar_spark.runs.record import DamagedError, RunRecord, read_versioned
from lofar_spark.runs.sample import (
    UNLABELLED,
    Sample,
    Split,
    label_column,
    read_sample,
    trials_column,
)
from lofar_spark.storage import Location


@dataclass(frozen=True)
class MeasuredRows:
    """One label's validation or test rows. `numbers` are those that `Shards.rows` gives them."""

    numbers: Ints
    outcomes: Outcomes


@dataclass(frozen=True)
class Shards:
    """A prepared run."""

    run: RunFolder
    record: RunRecord
    manifest: Manifest

    @classmethod
    def of(cls, run: RunFolder, record: RunRecord | None = None) -> Self:
        """Raises an error that says what to run, unless the shards match the run's settings."""
        record, file = record or run.read_record(), manifest_file(run)
        if not file.exists():
            raise _needs_prepare(run, f"{run} has no training shards yet.")
        manifest = read_versioned(file, Manifest, _prepare_remedy(run))
        if changed := manifest.fingerprint_in(record).changed_in(record):
            cause = f"the {in_words(changed)} of {run} have changed since it was prepared."
            raise _needs_prepare(run, cause, manifest)
        return cls(run, record, manifest)

    def fingerprint(self, inputs: Iterable[Input], *own: object) -> Fingerprint:
        """The fingerprint of a result that is trained on these shards."""
        fingerprint = Fingerprint.of(self.record, inputs, *own)
        return fingerprint.model_copy(update={"shards": self.manifest.id})

    @cached_property
    def sample(self) -> Sample:
        return read_sample(self.run.sample_file(self.record.sample_id))

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(sorted(self.record.trainable))

    def tables_of(
        self, features: Iterable[str], estimated_rows: Mapping[str, int] | None = None
    ) -> list[tuple[EncodedTable, Table]]:
        """The tables that these features use, each beside its size and pooling.

        Those are the user's where `--tables` gave them. Each `Table` lists only these features.
        """
        wanted = set(features)
        given = {feature: table for table in self.record.tables for feature in table.features}
        tables = []
        for encoded in self.manifest.tables:
            if used := tuple(feature for feature in encoded.features if feature in wanted):
                rows = (estimated_rows or {}).get(used[0], encoded.vocabulary + 1)
                sampled = Table(name=used[0], rows=rows, features=used)
                table = given.get(used[0], sampled).model_copy(update={"features": used})
                tables.append((encoded, table))
        return tables

    def numbers(self, split: Split) -> list[int]:
        """The shards to train on or, of a held-out split, those to stop early by."""
        sampled, mixed = self.manifest.order.shards[split], self.manifest.mixed
        if not (mixed and split is Split.TRAIN):
            return list(sampled)
        return [*(() if mixed.holds_sample else sampled), *self.added(split)]

    def added(self, split: Split) -> range:
        """The shards of `lofar prepare --rows`, which are numbered after all of the sample's."""
        if not (mixed := self.manifest.mixed):
            return range(0)
        counts = mixed.layout.shards - sum(mixed.held_out_shards), *mixed.held_out_shards
        place = list(Split).index(split)
        first = self.manifest.order.count + sum(counts[:place])
        return range(first, first + counts[place])

    def read(self, column: str, shard: int) -> pa.Array:
        if (added := shard - self.manifest.order.count) < 0:
            return self._read(column_file(self.run, column), shard)
        assert self.manifest.mixed
        layout = self._layouts.get(column, self.manifest.mixed.layout)
        file, place = divmod(added, layout.shards_per_file)
        return self._read(layout.file(self.run, column, file), place)

    def rows(self, label: str, shard: int) -> tuple[Ints, np.ndarray, Floats]:
        """Each row's number, label and weight. Added held-out rows come after the sample's."""
        sample = self.sample
        if shard < self.manifest.order.count:
            rows = self.sampled_rows(shard)
            return rows, sample.truth(label, rows), sample.scaled_weights(label, rows)
        weights = self._read_added(WEIGHT, shard)
        if label in sample.values:
            weights = weights * self._read_added(trials_column(label), shard)
        labels = self._read_added(label_column(label), shard)
        return self.first_rows.get(shard, 0) + np.arange(len(labels)), labels, weights

    def sampled_rows(self, shard: int) -> Ints:
        """The places in the sample of the rows of one of its shards."""
        return np.asarray(self.read(self.manifest.order.key, shard))

    def bonds(self, shard: int) -> np.ndarray | None:
        """As `Sample.bonds` has them, for the rows of one shard."""
        if shard >= self.manifest.order.count:
            return self._read_added(BONDS, shard)
        bonds = self.sample.bonds
        return None if bonds is None else bonds[self.sampled_rows(shard)]

    @cached_property
    def first_rows(self) -> dict[int, int]:
        """The number of each added held-out shard's first row, and under -1 that of all rows."""
        shards = [*self.added(Split.VALIDATION), *self.added(Split.TEST)]
        lengths = (len(self._read_added(WEIGHT, shard)) for shard in shards)
        return dict(zip([*shards, -1], accumulate(lengths, initial=len(self.sample)), strict=True))

    def measured(self, label: str, split: Split) -> MeasuredRows:
        """The rows that measure a retrain: the sample's, and then any that the source added."""
        sample = self.sample
        rows, bonds = split.rows(sample, label), sample.bonds
        if not self.added(split):
            outcomes = sample.outcomes(label, rows)
            if bonds is not None and sample.groups is None:
                outcomes = replace(outcomes, blocks=blocks_of(bonds[rows]))
            return MeasuredRows(rows, outcomes)

        bonds = sample.identities if bonds is None else bonds
        assert bonds is not None
        weights = sample.scaled_weights(label, rows)
        parts: list[tuple[Any, ...]] = [(rows, sample.truth(label, rows), weights, bonds[rows])]
        parts += [(*self.rows(label, shard), self.bonds(shard)) for shard in self.added(split)]
        columns = list(map(np.concatenate, zip(*parts, strict=True)))
        numbers, labels, weights, bonds = (own[columns[1] != UNLABELLED] for own in columns)
        return MeasuredRows(numbers, replace(Outcomes.of(labels, weights), blocks=blocks_of(bonds)))

    def totals(self, label: str, split: Split) -> Totals:
        mixed = self.manifest.mixed if split is Split.TRAIN else None
        return mixed.labels[label] if mixed else Totals.of_sample(self.sample, label, split)

    def vocabulary(self, table: EncodedTable) -> tuple[Ints, Ints]:
        file = vocabulary_file(self.run, table.key)
        return self._read(file, 0).to_numpy(), self._read(file, 1).to_numpy()

    @cached_property
    def _layouts(self) -> dict[str, Layout]:
        manifest = self.manifest
        names = [(table.key, feature) for table in manifest.tables for feature in table.features]
        names += [(column.key, column.name) for column in manifest.dense]
        return manifest.layouts | {
            column(key, name): manifest.layouts[key]
            for key, name in names
            for column in (column_key, weights_key)
        }

    def _read_added(self, name: str, shard: int) -> np.ndarray:
        assert self.manifest.mixed
        return np.asarray(self.read(added_column(self.manifest.mixed.key, name), shard))

    def _read(self, file: Location, shard: int) -> pa.Array:
        try:
            return read_shard(file, shard)
        except FileNotFoundError:
            raise _needs_prepare(self.run, f"{file} is missing.", self.manifest) from None
        except DamagedError as error:
            raise _needs_prepare(self.run, str(error), self.manifest) from None


def _prepare_remedy(run: RunFolder) -> str:
    return f"Run: lofar prepare {shlex.quote(str(run))}"


def _needs_prepare(run: RunFolder, cause: str, manifest: Manifest | None = None) -> InputError:
    rows = f" --rows {manifest.mixed.wanted}" if manifest and manifest.mixed else ""
    return InputError(f"{cause}\n{_prepare_remedy(run)}{rows}")
