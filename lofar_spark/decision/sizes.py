"""What features cost in bytes. A table is paid for once, however many features share it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high

from lofar_spark.config.names import Names
from lofar_spark.config.tables import DEFAULT_DIM, Table
from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import InputError, listed


@dataclass(frozen=True)
class TableSizes:
    """Every feature's table. `estimated` names the tables that the user did not list."""

    tables: tuple[Table, ...]
    estimated: tuple[str, ...] = ()

    @classmethod
    def of(cls, evidence: Evidence, given: Sequence[Table]) -> "TableSizes":
        """The user's tables, and a table of its own for each ranked feature that is in none."""
        tables = _spelled_as_in_the_run(given, Names(evidence.features, "feature"))
        housed = {feature for table in tables for feature in table.features}
        taken = {table.name for table in tables}
        typical = median_high(evidence.vocabulary.values() or [0])
        estimates = []
        for feature in evidence.features:
            if feature not in housed:
                # One more row serves the empty list and the IDs that the sample did not hold.
                rows = evidence.vocabulary.get(feature, typical) + 1
                name = unused_name(feature, taken)
                estimates.append(Table(name=name, rows=rows, features=(feature,)))
        return cls((*tables, *estimates), tuple(table.name for table in estimates))

    @cached_property
    def table_of(self) -> dict[str, Table]:
        return {feature: table for table in self.tables for feature in table.features}

    @cached_property
    def total(self) -> int:
        return sum(table.bytes for table in self.tables)

    def bytes_of(self, features: Iterable[str]) -> int:
        return sum(self.added_bytes(features))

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
        warnings = [
            f"{subject} estimated from the sample's vocabulary, at {DEFAULT_DIM} float32 values "
            "a row. A sample understates the largest tables most: list the real ones in --tables."
        ]
        if unknown := [feature for feature in features if feature not in evidence.vocabulary]:
            warnings.append(
                f"The vocabulary of {listed(unknown)} is unknown, and is counted as the median."
            )
        return warnings


def unused_name(name: str, taken: set[str]) -> str:
    """Takes the name, with as many underscores after it as make it new."""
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
