"""What one model is asked to learn."""

from dataclasses import dataclass
from functools import cached_property

from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.metrics import Outcomes
from lofar_spark.runs.manifest import EncodedMatch, EncodedTable, column_key, weights_key
from lofar_spark.runs.mixed_rows import Totals
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.plans import Resize
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_training.config import ModelConfig
from lofar_training.hashing import RowMap
from lofar_training.networks import source_id
from lofar_training.slots import Slots
from lofar_training.workers import Workers

TRAINER_VERSION = 1
"""Raise it when a change to training would change a stored result."""


@dataclass(frozen=True)
class Task:
    """One label, from the dense side and a set of features, some of whose tables may shrink."""

    shards: Shards
    workers: Workers
    model: ModelConfig
    label: str
    chosen: frozenset[str]
    seed: int
    resizes: tuple[Resize, ...] = ()

    @cached_property
    def whole_tables(self) -> list[tuple[EncodedTable, Table]]:
        """The tables as they are trained, if none shrinks."""
        overrides = self.model.model_dump(include={"dim", "pooling"}, exclude_none=True)
        return [
            (encoded, table.model_copy(update=overrides))
            for encoded, table in self.shards.tables_of(self.chosen)
        ]

    @cached_property
    def tables(self) -> list[tuple[EncodedTable, Table]]:
        tables = []
        for encoded, table in self.whole_tables:
            if resize := self._resize_of.get(table.features[0]):
                table = table.model_copy(update={"dim": resize.size_of(table).dim})
            if row_map := self.row_maps.get(table.features[0]):
                encoded = encoded.model_copy(update={"rows": row_map.rows})
            tables.append((encoded, table))
        return tables

    @cached_property
    def half_precision(self) -> dict[int, float]:
        """The bytes of a value, by the place of each table that a plan takes to 2 or fewer."""
        return {
            index: resize.bytes_per_value
            for index, (_, table) in enumerate(self.whole_tables)
            if (resize := self._resize_of.get(table.features[0]))
            and resize.bytes_per_value < table.bytes_per_value
        }

    @cached_property
    def row_maps(self) -> dict[str, RowMap]:
        """For the features whose tables lose rows, and those that they are matched with."""
        hot = {f: own.hot_share for f, own in self._resize_of.items() if own.hot_share < 1}
        pairs = ({match.history, match.candidate} for match in self.matches)
        mapped = set(hot).union(*(pair for pair in pairs if not pair.isdisjoint(hot)))
        maps: dict[str, RowMap] = {}
        for encoded, table in self.whole_tables:
            if not mapped.isdisjoint(table.features):
                row_map = RowMap.of(self.shards, encoded, hot.get(table.features[0], 1))
                maps |= dict.fromkeys(table.features, row_map)
        return maps

    def loses_rows(self, feature: str) -> bool:
        return feature in self._resize_of and self._resize_of[feature].hot_share < 1

    @cached_property
    def _resize_of(self) -> dict[str, Resize]:
        return {feature: resize for resize in self.resizes for feature in resize.features}

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The order of the features in every batch and tensor."""
        return tuple(feature for _, table in self.whole_tables for feature in table.features)

    @cached_property
    def sparse_keys(self) -> dict[str, str]:
        """A safe key for each feature, since TorchRec gives `.` and `@` in a name a meaning."""
        return {feature: f"feature_{index}" for index, feature in enumerate(self.features)}

    @cached_property
    def dims(self) -> list[int]:
        return [table.dim for _, table in self.tables for _ in table.features]

    @cached_property
    def columns(self) -> dict[str, str]:
        """The key of each feature's column in the shards."""
        return {f: column_key(e.key, f) for e, table in self.whole_tables for f in table.features}

    @cached_property
    def weight_columns(self) -> dict[str, str]:
        """The same for the weights of the features that have some."""
        used = ((e, f) for e, table in self.whole_tables for f in table.features)
        return {f: weights_key(e.key, f) for e, f in used if f in e.weighted}

    @cached_property
    def matches(self) -> list[EncodedMatch]:
        """The matches that the network is shown. One needs both of its features."""
        matches = self.shards.manifest.matches if self.model.sees_matches else ()
        return [match for match in matches if self.chosen >= {match.history, match.candidate}]

    def slots(self) -> Slots:
        place = {feature: index for index, feature in enumerate(self.features)}
        return Slots(len(place), [(place[m.history], place[m.candidate]) for m in self.matches])

    @cached_property
    def key(self) -> str:
        """A hash of all that makes the trained model."""
        trainer = TRAINER_VERSION, self.model.identity(), source_id(self.model.network)
        matches, manifest = [match.key for match in self.matches], self.shards.manifest
        dense = [column.key for column in manifest.dense]
        shapes = [(e.key, t.features, t.dim, t.pooling) for e, t in self.whole_tables]
        inputs = manifest.rows_key, dense, shapes
        return part_key(*trainer, *matches, *self.resizes, *inputs, self.label, self.seed)

    def totals(self, split: Split) -> Totals:
        """Those of the rows that a split's batches hold, with any that `--rows` added."""
        outcomes_of(self.shards, self.label, split)  # It refuses a split that lacks a class.
        return self.shards.totals(self.label, split)


def outcomes_of(shards: Shards, label: str, split: Split) -> Outcomes:
    """What happened in a split's labelled rows, in the sample's order."""
    outcomes = shards.sample.outcomes(label, split.rows(shards.sample, label))
    if not (outcomes.total_weight > 0 and 0 < outcomes.positive_rate < 1):
        raise InputError(
            f"label {label!r} has {outcomes.positive.sum():,.0f} positives in "
            f"{len(outcomes.positive):,} {split} rows, but NE needs both classes there.\n"
            "Rank into a new folder with a larger --sample, or with shares or a --split that "
            f"give {split} more rows."
        )
    return outcomes
