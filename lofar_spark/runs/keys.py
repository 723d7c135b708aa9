"""The keys under which shards and trained models are stored.

A fingerprint covers a whole result. These keys are finer, so that a new feature or another budget
reuses every column and model that it does not touch. They hash the same ingredients in the same
order as format 1 did, so what it stored is still found.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from typing_extensions import Self

from lofar_spark.config.tables import Table
from lofar_spark.metrics import Ints
from lofar_spark.runs.fingerprints import Input
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.shards import EncodedTable, Manifest, Split

_ORDER_VERSION = 1


def order_key(
    record: RunRecord, shards: Sequence[Ints], numbers: Mapping[Split, Sequence[int]]
) -> str:
    """Hashes the order of the rows itself, so columns written under different orders never mix."""
    digest = hashlib.sha256(np.concatenate(shards).tobytes()).hexdigest()
    return part_key(_ORDER_VERSION, record.sample_id, digest, numbers)


@dataclass(frozen=True)
class ColumnKeys:
    """Gives the key of a table's features, or of one dense column."""

    version: int
    order: str
    dense: frozenset[str]
    list_settings: tuple[object, ...]

    @classmethod
    def of(cls, record: RunRecord, version: int, order: str, min_count: int) -> Self:
        list_settings = (*Input.LISTS.values_in(record), min_count)
        return cls(version, order, frozenset(record.columns.dense), list_settings)

    def __call__(self, columns: Sequence[str]) -> str:
        settings = "dense" if columns[0] in self.dense else self.list_settings
        return part_key(self.version, self.order, columns, settings)


def model_key(
    manifest: Manifest,
    tables: Sequence[tuple[EncodedTable, Table]],
    *,
    trainer: Sequence[object],
    label: str,
    seed: int,
) -> str:
    """`trainer` holds its version, the model's settings and the network's source."""
    dense = [column.key for column in manifest.dense]
    shapes = [(encoded.key, table.features, table.dim, table.pooling) for encoded, table in tables]
    return part_key(*trainer, manifest.rows_key, dense, shapes, label, seed)


def search_key(model: str, method: str, version: int, settings: Mapping[str, object]) -> str:
    """The key of one run of a trained method, on the model with this key."""
    return part_key(model, method, version, settings)
