"""Training shards: what `lofar prepare` writes and the training job streams.

The sample's rows are shuffled once and cut into shards. Each column is one Arrow file with a
record batch for each shard, so writing needs no Spark shuffle, a model reads only its own
features, and a new feature adds a file without touching the others.
"""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.estimator.results import FeatureScore
from lofar_spark.metrics import Ints
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import FORMAT_VERSION, Record, RunRecord
from lofar_spark.runs.sample import Role, Sample, read_sample
from lofar_spark.storage import Location, retry_io

RARE_ROW = 0
"""The embedding row that rare and unseen IDs share."""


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


class EncodedTable(Record):
    """Features that share a vocabulary. Their columns hold lists of embedding rows.

    `rows` counts those rows. `vocabulary` counts the distinct IDs of `fit` rows, rare ones too.
    """

    key: str
    features: tuple[str, ...]
    rows: int
    vocabulary: int


class EncodedDense(Record):
    """A scaled dense column, with NaN where a value is missing, and how well it predicts alone."""

    key: str
    name: str
    has_missing: bool
    alone: FeatureScore


class Manifest(Record):
    """Written last, so it names only columns that are whole."""

    format_version: int = FORMAT_VERSION
    columns_id: str
    order: RowOrder
    tables: tuple[EncodedTable, ...]
    dense: tuple[EncodedDense, ...]
    warnings: tuple[str, ...] = ()

    def write(self, run: RunFolder) -> None:
        _manifest_file(run).write_bytes(self.model_dump_json().encode())


def vocabulary_groups(record: RunRecord) -> list[tuple[str, ...]]:
    """The run's features, with those that share a table together."""
    table_of = {feature: table.name for table in record.tables for feature in table.features}
    groups: dict[tuple[bool, str], list[str]] = {}
    for feature in sorted(record.columns.features):
        groups.setdefault((feature in table_of, table_of.get(feature, feature)), []).append(feature)
    return [tuple(group) for group in groups.values()]


def columns_id(record: RunRecord) -> str:
    """Changes when a later `lofar rank` changes what the shards should hold."""
    groups, dense = vocabulary_groups(record), sorted(record.columns.dense)
    of_lists = record.config.list_separator, record.config.list_cap
    return part_key(record.sample_id, groups, dense, of_lists)


def column_key(unit_key: str, name: str) -> str:
    """Names the column of a feature of an `EncodedTable`, or that of an `EncodedDense`."""
    return part_key(unit_key, name)


def column_file(run: RunFolder, column: str) -> Location:
    return run.private("shards") / f"{column}.arrow"


def write_column(file: Location, kind: pa.DataType, shards: Iterable[pa.Array]) -> None:
    schema = pa.schema({"values": kind}, metadata={"format_version": str(FORMAT_VERSION)})
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(sink, schema, options=options) as writer:
        for shard in shards:
            writer.write_batch(pa.record_batch([shard], schema=schema))
    file.write_bytes(sink.getvalue())


@retry_io
def read_shard(file: Location, number: int) -> pa.Array:
    with file.open() as source:
        reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        return reader.get_batch(number).column(0)


@dataclass(frozen=True)
class Shards:
    """A prepared run."""

    run: RunFolder
    record: RunRecord
    manifest: Manifest

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        record, file = run.read_record(), _manifest_file(run)
        if not file.exists():
            raise _needs_prepare(run, f"{run} has no training shards yet.")
        try:
            document = json.loads(file.read_bytes())
            is_current = document["format_version"] == FORMAT_VERSION
            manifest = Manifest.model_validate(document) if is_current else None
        except (ValueError, KeyError, TypeError):
            raise _needs_prepare(run, f"{file} is damaged.") from None
        if manifest is None:
            raise _needs_prepare(run, f"another release wrote the training shards of {run}.")
        if manifest.columns_id != columns_id(record):
            raise _needs_prepare(run, f"the columns of {run} have changed since it was prepared.")
        return cls(run, record, manifest)

    @cached_property
    def sample(self) -> Sample:
        return read_sample(self.run.sample_file(self.record.sample_id))

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(sorted(self.record.columns.features))

    def tables_of(self, features: Iterable[str]) -> list[tuple[EncodedTable, Table]]:
        """The tables that these features use, each beside its size and pooling.

        Those are the user's where `--tables` gave them. Each `Table` lists only these features.
        """
        wanted = set(features)
        given = {feature: table for table in self.record.tables for feature in table.features}
        tables = []
        for encoded in self.manifest.tables:
            if used := tuple(feature for feature in encoded.features if feature in wanted):
                sampled = Table(name=used[0], rows=encoded.vocabulary + 1, features=used)
                table = given.get(used[0], sampled).model_copy(update={"features": used})
                tables.append((encoded, table))
        return tables

    def read(self, column: str, shard: int) -> pa.Array:
        file = column_file(self.run, column)
        try:
            return read_shard(file, shard)
        except FileNotFoundError:
            raise _needs_prepare(self.run, f"{file} is missing.") from None
        except pa.ArrowInvalid:
            raise _needs_prepare(self.run, f"{file} is damaged. Delete it.") from None


def _manifest_file(run: RunFolder) -> Location:
    return run.private("shards.json")


def _needs_prepare(run: RunFolder, cause: str) -> InputError:
    return InputError(f"{cause}\nRun: lofar prepare {shlex.quote(str(run))}")
