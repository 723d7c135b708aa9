"""A plan: each table's size before and after a selection."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, Self

from lofar_spark.config.tables import Table
from lofar_spark.runs.record import Record

HASHED_ROWS = 8
"""A table that loses rows keeps its hottest IDs, and hashes all others into its last 8 rows."""


class Size(Record):
    rows: int
    dim: int
    bytes_per_value: float
    bytes: int

    @classmethod
    def of(cls, rows: int, dim: int, bytes_per_value: float) -> Self:
        size = round(rows * dim * bytes_per_value)
        return cls(rows=rows, dim=dim, bytes_per_value=bytes_per_value, bytes=size)

    @classmethod
    def of_table(cls, table: Table) -> Self:
        return cls.of(table.rows, table.dim, table.bytes_per_value)

    def hot_share(self, rows_before: int) -> float:
        """The share of the IDs that keep a row of their own."""
        return (self.rows - HASHED_ROWS) / rows_before if self.rows < rows_before else 1.0


class Resize(Record):
    """How the table of these features shrinks. Shares carry over to a log, which has fewer IDs."""

    features: tuple[str, ...]
    hot_share: float
    width_share: float
    bytes_per_value: float

    def size_of(self, table: Table) -> Size:
        rows = min(round(table.rows * self.hot_share) + HASHED_ROWS, table.rows)
        return Size.of(rows, max(round(table.dim * self.width_share), 1), self.bytes_per_value)


class TablePlan(Record):
    """`features` are the kept ones. A table with none is dropped, and has no size `after`."""

    name: str
    features: tuple[str, ...]
    before: Size
    after: Size | None
    why: str = ""

    @property
    def action(self) -> Literal["keep", "shrink", "drop"]:
        return "drop" if self.after is None else "keep" if self.after == self.before else "shrink"

    @property
    def bytes_kept(self) -> int:
        return self.after.bytes if self.after else 0

    @property
    def bytes_freed(self) -> int:
        return self.before.bytes - self.bytes_kept

    @property
    def hot_share(self) -> float:
        return self.after.hot_share(self.before.rows) if self.after else 0.0


def plan_of(
    tables: Iterable[Table], kept: Collection[str], resized: Mapping[str, Size]
) -> tuple[TablePlan, ...]:
    """The table that frees the most comes first."""
    plans = []
    for table in tables:
        features, before = tuple(f for f in table.features if f in kept), Size.of_table(table)
        after = resized.get(table.name, before) if features else None
        plans.append(TablePlan(name=table.name, features=features, before=before, after=after))
    return tuple(sorted(plans, key=lambda p: (-p.bytes_freed, -p.before.bytes, p.name)))


def resizes_of(plan: Iterable[TablePlan], trainable: Collection[str]) -> tuple[Resize, ...]:
    """What a retrain on these features needs to know of a plan, in an order that compares."""
    resizes = (
        Resize(
            features=features,
            hot_share=table.hot_share,
            width_share=table.after.dim / table.before.dim,
            bytes_per_value=table.after.bytes_per_value,
        )
        for table in plan
        if table.after and table.action == "shrink"
        if (features := tuple(sorted(f for f in table.features if f in trainable)))
    )
    return tuple(sorted(resizes, key=lambda resize: resize.features))
