"""Training shards: what `lofar prepare` writes and the training job streams.

The sample's rows are shuffled once and cut into shards. Each column is one Arrow file with a
record batch for each shard, so writing needs no Spark shuffle, a model reads only its own
features, and a new feature adds a file without touching the others.
"""

from pydantic import Field

from lofar_spark.estimator.id_space import IdSpace
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.mixed_rows import Layout, MixedRows
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import FORMAT_VERSION, Record, RunRecord
from lofar_spark.runs.sample import Split
from lofar_spark.storage import Location

RARE_ROW = 0
"""The embedding row that the rare IDs of the training rows share."""

CountShares = dict[int, float]
"""Shares of a feature's validation IDs, by their training count, rounded to a power of two."""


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
        has_same_lists = self.columns_id == columns_id(record, groups, dense)
        inputs = {
            Input.SAMPLE: Input.SAMPLE.hash_in(record),
            Input.FEATURES: part_key(sorted(feature for group in groups for feature in group)),
            Input.DENSE: part_key(dense),
            Input.LISTS: Input.LISTS.hash_in(record) if has_same_lists else self.columns_id,
            Input.SHARING: part_key([group for group in groups if len(group) > 1]),
        }
        return Fingerprint(inputs=inputs, own=self.id)

    def write(self, run: RunFolder) -> None:
        run.replace_json(manifest_file(run), self.model_dump_json().encode())


def columns_id(record: RunRecord, groups: list[tuple[str, ...]], dense: list[str]) -> str:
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


def manifest_file(run: RunFolder) -> Location:
    return run.private("shards.json")
