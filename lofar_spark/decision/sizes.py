"""What features cost in bytes. A table is paid for once, however many features share it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lofar_spark.config.names import Names
from lofar_spark.config.tables import DEFAULT_DIM, Table
from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.plans import Resize, Size
from lofar_spark.runs.rankings import estimated_rows

_SAMPLE_BASIS = "the sample's vocabulary", "A sample understates the largest tables most"


@dataclass(frozen=True)
class TableSizes:
    """Every feature's table. `estimated` names the tables that the user did not list."""

    tables: tuple[Table, ...]
    estimated: tuple[str, ...] = ()

    @classmethod
    def of(cls, evidence: Evidence, given: Sequence[Table]) -> "TableSizes":
        """The user's tables, and a table of its own for each ranked feature that is in none."""
        tables = _spelled_as_in_the_run(given, Names(evidence.features, "feature"))
        has_table = {feature for table in tables for feature in table.features}
        taken = {table.name for table in tables}
        rows = estimated_rows(evidence.rankings.values(), evidence.features)
        estimates = []
        for feature in evidence.features:
            if feature not in has_table:
                name = unused_name(feature, taken)
                estimates.append(Table(name=name, rows=rows.get(feature, 1), features=(feature,)))
        return cls((*tables, *estimates), tuple(table.name for table in estimates))

    @cached_property
    def table_of(self) -> dict[str, Table]:
        return {feature: table for table in self.tables for feature in table.features}

    @cached_property
    def total(self) -> int:
        return sum(table.bytes for table in self.tables)

    def bytes_of(self, features: Iterable[str], resized: Mapping[str, Size] | None = None) -> int:
        tables = {table.name: table for table in map(self.table_of.get, features) if table}
        return sum((resized or {}).get(name, table).bytes for name, table in tables.items())

    def resized_by(self, resizes: Iterable[Resize]) -> dict[str, Size]:
        tables = ((self.table_of[resize.features[0]], resize) for resize in resizes)
        return {table.name: resize.size_of(table) for table, resize in tables}

    def added_bytes(self, features: Iterable[str]) -> list[int]:
        """What each feature adds to those before it: its table's bytes, or nothing."""
        unpaid = {table.name: table.bytes for table in self.tables}
        tables = map(self.table_of.get, features)
        return [unpaid.pop(table.name, 0) if table else 0 for table in tables]

    def pruned(self, keep: Iterable[str]) -> list[Table]:
        """The tables that remain, each with only its kept features."""
        kept = set(keep)
        return [
            table.model_copy(update={"features": features})
            for table in self.tables
            if (features := tuple(feature for feature in table.features if feature in kept))
        ]

    def unlike_the_retrains(self, evidence: Evidence) -> list[str]:
        """The names of the tables that differ from those with which the run retrains.

        Retrains use the tables given to `lofar rank`. Any other feature gets a default table of
        its own, with a row for each ID.
        """
        trained, features = TableSizes(evidence.record.tables).table_of, set(evidence.trainable)

        def is_alike(table: Table, feature: str) -> bool:
            rows = max(table.rows, evidence.vocabulary.get(feature, 0))
            other = trained.get(feature) or Table(name=feature, rows=rows, features=(feature,))
            shapes = [
                (t.rows, t.dim, t.pooling, features.intersection(t.features))
                for t in (table, other)
            ]
            return shapes[0] == shapes[1]

        return [
            table.name
            for table in self.tables
            if table.name not in self.estimated or table.features[0] in trained
            if not all(is_alike(table, f) for f in table.features if f in features)
        ]

    def warnings(self, evidence: Evidence) -> list[str]:
        if not self.estimated:
            return []
        names = set(self.estimated)
        features = [table.features[0] for table in self.tables if table.name in names]
        subject = (
            "Table sizes are"
            if len(names) == len(self.tables)
            else f"--tables has no table for {listed(features)}, so those sizes are"
        )
        counted = [feature for feature in features if feature in evidence.source_vocabulary]
        basis, caveat = _basis(evidence.record.unread_rows) if counted else _SAMPLE_BASIS
        warnings = [
            f"{subject} estimated from {basis}, with {DEFAULT_DIM} float32 values for each ID. "
            f"{caveat}: list the real ones in --tables."
        ]
        others = [feature for feature in features if feature not in evidence.source_vocabulary]
        if counted and (sampled := [f for f in others if f in evidence.vocabulary]):
            warnings.append(
                f"For {listed(sampled)}, only the sample's IDs were counted, so expect more."
            )
        if unknown := [feature for feature in others if feature not in evidence.vocabulary]:
            warnings.append(
                f"The vocabulary of {listed(unknown)} is unknown, and is counted as the median."
            )
        return warnings


def _basis(unread_rows: int | None) -> tuple[str, str]:
    """What the distinct IDs were counted in, and why the count may be too low."""
    if unread_rows == 0:
        return (
            "the distinct IDs in all of the source's usable rows",
            "A longer log needs larger tables",
        )
    unread = (
        "Some rows may not have been" if unread_rows is None else f"{unread_rows:,} rows were not"
    )
    caveat = f"{unread} read, which understates the largest tables most"
    return "the distinct IDs in the rows that were read", caveat


def unused_name(name: str, taken: set[str]) -> str:
    """Appends underscores until the name is not in `taken`, and adds it there."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _spelled_as_in_the_run(tables: Sequence[Table], names: Names) -> list[Table]:
    respelled, seen = [], set()
    for table in tables:
        features = tuple(names.find(feature) or feature for feature in table.features)
        for feature in features:
            if feature in seen:
                raise InputError(f"--tables lists {feature!r} twice, in different spellings.")
            seen.add(feature)
        respelled.append(table.model_copy(update={"features": features}))
    return respelled
