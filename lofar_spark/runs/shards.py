"""Training shards: what `lofar prepare` writes and the training job streams.

The sample's rows are shuffled once and cut into shards. Each column is one Arrow file with a
record batch for each shard, so writing needs no Spark shuffle, a model reads only its own
features, and a new feature adds a file without touching the others.
"""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa
from pydantic import Field
from typing_extensions import Self

from lofar_spark.config.tables import Table
from lofar_spark.enums import StrEnum
from lofar_spark.errors import InputError
from lofar_spark.estimator.id_space import IdSpace
from lofar_spark.metrics import Floats, Ints, Outcomes
from lofar_spark.runs.column_files import read_shard
from lofar_spark.runs.fingerprints import (
    SHARD_INPUTS,
    Fingerprint,
    Input,
    in_words,
    vocabulary_groups,
)
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.mixed_rows import (
    Layout,
    MixedRows,
    Totals,
    bonds_column,
    label_column,
    trials_of,
    weight_column,
)
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import FORMAT_VERSION, DamagedError, Record, RunRecord, read_versioned
from lofar_spark.runs.sample import Role, Sample, read_sample
from lofar_spark.storage import Location

RARE_ROW = 0
"""The embedding row that the rare IDs of the training rows share."""

CountShares = dict[int, float]
"""Shares of a feature's validation IDs, by their training count, rounded to a power of two."""


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"

    def rows(self, sample: Sample, label: str | None = None) -> Ints:
        """This split's rows of the sample, in order. Networks train on `fit` and `score`."""
        roles = [Role.FIT, Role.SCORE] if self is Split.TRAIN else [Role[self.name]]
        return np.sort(np.concatenate([sample.rows(role, label) for role in roles]))


class RowOrder(Record):
    """The numbers of each split's shards. The column `key` lists each shard's sample rows."""

    key: str
    shards: dict[Split, tuple[int, ...]]

    @property
    def count(self) -> int:
        return sum(map(len, self.shards.values()))


def rows_key(order: RowOrder, mixed: str | None) -> str:
    """Names all the rows of a set of shards, given the key of any `MixedRows`."""
    return part_key(order.key, mixed) if mixed else order.key


class EncodedTable(Record):
    """Features that share a vocabulary. Their columns hold lists of embedding rows.

    `rows` counts those rows. `vocabulary` counts the distinct IDs of `fit` rows, rare ones too.
    The `weighted` features have a second column, of weights, and here the usual size of those.
    A held-out ID with no row of its own takes the `unseen_row`, which is the last.
    """

    key: str
    features: tuple[str, ...]
    rows: int
    vocabulary: int
    ids_in_a_row: float = 0.0
    seen: dict[str, CountShares] = Field(default_factory=dict)
    spaces: dict[str, IdSpace] = Field(default_factory=dict)
    weighted: dict[str, float] = Field(default_factory=dict)
    unseen_row: int = RARE_ROW


class EncodedMatch(Record):
    """A column of `estimator.match_cells`, stored under its `key`."""

    key: str
    history: str
    candidate: str


class Scaling(Record):
    mean: float
    deviation: float


class EncodedDense(Record):
    """A scaled dense column, with NaN where a value is missing."""

    key: str
    name: str
    has_missing: bool
    scaling: Scaling | None = None


class Manifest(Record):
    """Lists the columns of a set of shards. It is written last, when they are all whole.

    With `mixed`, networks also train on those rows. `layouts` then has one under each of the keys.
    """

    format_version: int = FORMAT_VERSION
    columns_id: str
    fingerprint: Fingerprint | None = None
    order: RowOrder
    tables: tuple[EncodedTable, ...]
    dense: tuple[EncodedDense, ...]
    matches: tuple[EncodedMatch, ...] = ()
    mixed: MixedRows | None = None
    layouts: dict[str, Layout] = Field(default_factory=dict)

    @property
    def rows_key(self) -> str:
        return rows_key(self.order, self.mixed.key if self.mixed else None)

    @property
    def id(self) -> str:
        """A hash of all the columns, which also covers the settings of `lofar prepare`."""
        keys = [table.key for table in self.tables] + [column.key for column in self.dense]
        return part_key(self.rows_key, keys + [match.key for match in self.matches])

    def fingerprint_in(self, record: RunRecord) -> Fingerprint:
        """The stored fingerprint. That of format 1 is derived from the columns that are listed."""
        if self.fingerprint:
            return self.fingerprint
        groups = [table.features for table in self.tables]
        dense = sorted(column.name for column in self.dense)
        # Format 1 stored the list settings only within this hash.
        has_same_lists = self.columns_id == _columns_id(record, groups, dense)
        inputs = {
            Input.SAMPLE: Input.SAMPLE.hash_in(record),
            Input.FEATURES: part_key(sorted(feature for group in groups for feature in group)),
            Input.DENSE: part_key(dense),
            Input.LISTS: Input.LISTS.hash_in(record) if has_same_lists else self.columns_id,
            Input.SHARING: part_key([group for group in groups if len(group) > 1]),
        }
        return Fingerprint(inputs=inputs, own=self.id)

    @classmethod
    def of(
        cls,
        record: RunRecord,
        order: RowOrder,
        tables: Iterable[EncodedTable],
        dense: Iterable[EncodedDense],
    ) -> Self:
        return cls(
            columns_id=_columns_id(record, vocabulary_groups(record), sorted(record.columns.dense)),
            fingerprint=Fingerprint.of(record, SHARD_INPUTS, "shards"),
            order=order,
            tables=tuple(tables),
            dense=tuple(dense),
        )

    def write(self, run: RunFolder) -> None:
        run.replace_json(manifest_file(run), self.model_dump_json().encode())


def _columns_id(record: RunRecord, groups: list[tuple[str, ...]], dense: list[str]) -> str:
    return part_key(record.sample_id, groups, dense, Input.LISTS.values_in(record))


def column_key(unit_key: str, name: str) -> str:
    """Names the column of a feature of an `EncodedTable`, or that of an `EncodedDense`."""
    return part_key(unit_key, name)


def weights_key(table_key: str, feature: str) -> str:
    return part_key(table_key, feature, "weights")


def column_file(run: RunFolder, column: str) -> Location:
    return run.private("shards") / f"{column}.arrow"


def vocabulary_file(run: RunFolder, table_key: str) -> Location:
    """It holds the IDs that have a row, from row 1 on, and then their counts in training rows."""
    return run.private("vocabularies") / f"{table_key}.arrow"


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
        sample, mixed = self.sample, self.manifest.mixed
        if shard < self.manifest.order.count or not mixed:
            rows = self.read(self.manifest.order.key, shard).to_numpy()
            return (
                rows,
                sample.truth(label, rows),
                sample.loss_weights(label, rows) / largest_weight(sample),
            )
        weights = self.read(weight_column(mixed.key), shard).to_numpy()
        if label in sample.values:
            weights = weights * self.read(trials_of(mixed.key, label), shard).to_numpy()
        labels = self.read(label_column(mixed.key, label), shard).to_numpy()
        return self.first_rows.get(shard, 0) + np.arange(len(labels)), labels, weights

    def bonds(self, shard: int) -> np.ndarray | None:
        """As `Sample.bonds` has them, for the rows of one shard."""
        if shard >= self.manifest.order.count and self.manifest.mixed:
            return np.asarray(self.read(bonds_column(self.manifest.mixed.key), shard))
        bonds = self.sample.bonds
        return (
            None if bonds is None else bonds[self.read(self.manifest.order.key, shard).to_numpy()]
        )

    @cached_property
    def first_rows(self) -> dict[int, int]:
        """The number of each added held-out shard's first row, and under -1 that of all rows."""
        shards, mixed = (
            [*self.added(Split.VALIDATION), *self.added(Split.TEST)],
            self.manifest.mixed,
        )
        lengths = (len(self.read(weight_column(mixed.key), shard)) for shard in shards if mixed)
        return dict(zip([*shards, -1], accumulate(lengths, initial=len(self.sample)), strict=True))

    def totals(self, label: str, split: Split) -> Totals:
        mixed = self.manifest.mixed if split is Split.TRAIN else None
        return mixed.labels[label] if mixed else sampled_totals(self.sample, label, split)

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

    def _read(self, file: Location, shard: int) -> pa.Array:
        try:
            return read_shard(file, shard)
        except FileNotFoundError:
            raise _needs_prepare(self.run, f"{file} is missing.", self.manifest) from None
        except DamagedError as error:
            raise _needs_prepare(self.run, str(error), self.manifest) from None


@lru_cache(maxsize=1)
def largest_weight(sample: Sample) -> float:
    """The unit of the shards' weights, since the sum of a billion raw ones could overflow."""
    return float(sample.row_weights(Split.TRAIN.rows(sample)).max())


def sampled_totals(sample: Sample, label: str, split: Split) -> Totals:
    rows = split.rows(sample, label)
    weights = sample.loss_weights(label, rows) / largest_weight(sample)
    return Totals.of(Outcomes.of(sample.truth(label, rows), weights))


def manifest_file(run: RunFolder) -> Location:
    return run.private("shards.json")


def _prepare_remedy(run: RunFolder) -> str:
    return f"Run: lofar prepare {shlex.quote(str(run))}"


def _needs_prepare(run: RunFolder, cause: str, manifest: Manifest | None = None) -> InputError:
    rows = f" --rows {manifest.mixed.wanted}" if manifest and manifest.mixed else ""
    return InputError(f"{cause}\n{_prepare_remedy(run)}{rows}")
