"""The ranking file that every method writes."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import Field
from typing_extensions import Self

from lofar_spark.estimator.segments import SegmentGain
from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.timing import Timing

COMMON_COLUMNS = pa.schema(
    {
        "label": pa.string(),
        "method": pa.string(),
        "feature": pa.string(),
        "rank": pa.int32(),
        "score": pa.float64(),
        "status": pa.string(),
        "error": pa.string(),
    }
)
SEGMENT_GAINS = pa.list_(
    pa.struct({"name": pa.string(), **dict.fromkeys(["share", "gain", "error"], pa.float64())})
)
"""The type of the column `segments`."""
_METADATA_KEY = b"lofar"
_CPU_METHODS = ("lofar", "coverage", "joint", "incremental")
MODEL_SHUFFLE = "model_shuffle"
"""The ranking that `shuffle_importance` stores, from the user's own model."""
MEASURED, MODEL_MEASURED = "measured", "model_measured"
"""Their notes have each table's measured sizes: in our DLRM, and in a user's model."""
PER_DIMENSION = "shufflegate_dim"
"""The ranking that has each feature's measured width in its notes."""


@dataclass(frozen=True)
class Stage:
    """`shufflegate@lofar-200` is `method` run on the best `count` features of the `first`."""

    method: str
    first: str
    count: int

    @classmethod
    def of(cls, name: str) -> Self | None:
        method, _, candidates = name.partition("@")
        first, _, count = candidates.rpartition("-")
        return cls(method, first, int(count)) if first and count.isdecimal() else None

    def __str__(self) -> str:
        return f"{self.method}@{self.first}-{self.count}"


def entries_by_feature(rankings: Iterable["Ranking"], column: str) -> dict[str, list[Any]]:
    """Each feature's entries in this column, over the labels and the methods that have it."""
    values: dict[str, list[Any]] = {}
    for table in (ranking.table for ranking in rankings):
        if column in table.column_names:
            features, entries = table["feature"].to_pylist(), table[column].to_pylist()
            for feature, entry in zip(features, entries, strict=True):
                if entry is not None:
                    values.setdefault(feature, []).append(entry)
    return values


SegmentGains = dict[tuple[str, str], tuple[float, list[SegmentGain]]]
"""For each label and feature, its score and its gain in each segment."""


def segment_gains_in(ranking: "Ranking") -> SegmentGains:
    if "segments" not in ranking.table.column_names:
        return {}
    rows = ranking.table.select(["label", "feature", "score", "segments"]).to_pylist()
    return {
        (row["label"], row["feature"]): (row["score"], [SegmentGain(**s) for s in row["segments"]])
        for row in rows
        if row["segments"]
    }


def estimated_rows(rankings: Collection["Ranking"], features: Iterable[str]) -> dict[str, int]:
    """The rows of a table for each feature, or nothing if no ranking has counted any IDs.

    The source's distinct IDs come before the sample's, and a feature with neither gets the median.
    """
    ids = {
        feature: int(max(counts))
        for column in ("vocabulary", "source_vocabulary")
        for feature, counts in entries_by_feature(rankings, column).items()
    }
    if not ids:
        return {}
    # One more row serves the empty list and the IDs that were not seen.
    typical = median_high(ids.values())
    return {feature: ids.get(feature, typical) + 1 for feature in features}


def is_trained(method: str) -> bool:
    """Whether `lofar-train` makes this ranking. It goes by name, as a damaged file has no more."""
    return method not in _CPU_METHODS


def ranking_command(method: str, run: str) -> str:
    """The command that makes this ranking again."""
    if not is_trained(method):
        return f"lofar rank INPUT --out {run}, with the run's settings"
    if method == MODEL_SHUFFLE:
        return "shuffle_importance in Python, with the run folder as its run"
    if method == MODEL_MEASURED:
        return "compress(model, held_out, loss, run=...), in Python"
    if method == MEASURED:
        return f"lofar-train measure {run}"
    if method == PER_DIMENSION:
        return f"{ranking_command('shufflegate', run)} --per dimension"
    if stage := Stage.of(method):
        candidates = shlex.quote(f"{stage.first}:{stage.count}")
        return f"{ranking_command(stage.method, run)} --candidates {candidates}"
    return f"lofar-train rank {run} --methods {shlex.quote(method)}"


class Provenance(Record):
    """How a ranking was made. It is stored in the ranking's own Parquet footer.

    `timing` covers all labels. `notes` holds what is particular to a method, by label.
    """

    format_version: int = FORMAT_VERSION
    method: str
    fingerprint: Fingerprint | None = None
    timing: Timing = Timing()
    hardware: str = "CPU"
    interaction_aware: bool = False
    needs_training: bool = False
    notes: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Ranking:
    """The `merely_strong` features have the flag `leak`, but are not suspected of one."""

    table: pa.Table
    provenance: Provenance
    merely_strong: frozenset[str] = frozenset()

    @classmethod
    def in_order(
        cls,
        provenance: Provenance,
        rows_by_label: Mapping[str, Iterable[Mapping[str, Any]]],
        extra_columns: Mapping[str, pa.DataType] | None = None,
    ) -> "Ranking":
        """Numbers each label's rows, best first. One with no `score` or `error` is undecided."""
        rows = [
            {
                **row,
                "label": label,
                "method": provenance.method,
                "rank": rank,
                "status": "failed" if row.get("error") else "ok" if "score" in row else "undecided",
            }
            for label, label_rows in rows_by_label.items()
            for rank, row in enumerate(label_rows, start=1)
        ]
        schema = pa.schema([*COMMON_COLUMNS, *pa.schema(extra_columns or {})])
        return cls(pa.Table.from_pylist(rows, schema), provenance)

    @classmethod
    def from_stored(cls, table: pa.Table) -> "Ranking":
        """Raises `KeyError` or `ValueError` for a table that is no ranking."""
        table.select(COMMON_COLUMNS.names)
        stored = (table.schema.metadata or {})[_METADATA_KEY]
        return cls(table, Provenance.model_validate_json(stored))

    def stored(self) -> pa.Table:
        metadata = {_METADATA_KEY: self.provenance.model_dump_json()}
        return self.table.replace_schema_metadata(metadata)

    @property
    def method(self) -> str:
        return self.provenance.method

    @property
    def labels(self) -> list[str]:
        return list(self.table["label"].unique().to_pylist())

    @cached_property
    def features(self) -> frozenset[str]:
        return frozenset(self.table["feature"].to_pylist())

    @cached_property
    def orders(self) -> dict[str, list[str]]:
        """Each label's features, best first, with failed features last."""
        orders: dict[str, list[str]] = {label: [] for label in self.labels}
        for row in self.table.select(["label", "feature", "rank"]).sort_by("rank").to_pylist():
            orders[row["label"]].append(row["feature"])
        return orders

    def of(self, label: str) -> pd.DataFrame:
        """One label's rows, best first, with failed features last."""
        frame: pd.DataFrame = self.table.to_pandas()
        return frame[frame["label"] == label].sort_values("rank").reset_index(drop=True)

    def top(self, label: str, count: int) -> list[str]:
        return self.of(label)["feature"].head(count).tolist()


def best_first(rows: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Orders rows by score, equal scores by name, and failed features last."""
    return sorted(rows, key=lambda r: (bool(r.get("error")), -(r.get("score") or 0), r["feature"]))
