"""A plan: each table's size before and after a selection."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from typing_extensions import Self

from lofar_spark.config.tables import Table
from lofar_spark.runs.record import Record

HASHED_ROWS = 8
"""A table that loses rows keeps its hottest IDs, and hashes all others into its last 8 rows."""
MAP_WORD_ROWS, _MAP_WORD_BYTES = 64, 12
"""The map to a table's new rows has a bit for each old row, and a running count for each 64."""
ROUNDING_STEPS = {4.0: np.inf, 2.0: 2.0**11, 1.0: 255.0, 0.5: 15.0, 0.25: 3.0}
"""Into how many steps a row's range is cut, by the bytes of a value."""
_SERVED_ALIGNMENT, _SCALE_AND_BIAS_BYTES = 16, 4


class Size(Record):
    """If rows were cut, the last `shared_rows` serve all the IDs that have none of their own."""

    rows: int
    dim: int
    bytes_per_value: float
    bytes: int
    shared_rows: int = HASHED_ROWS

    @classmethod
    def of(cls, rows: int, dim: int, bytes_per_value: float) -> Self:
        size = round(rows * dim * bytes_per_value)
        return cls(rows=rows, dim=dim, bytes_per_value=bytes_per_value, bytes=size)

    @classmethod
    def of_table(cls, table: Table) -> Self:
        return cls.of(table.rows, table.dim, table.bytes_per_value)

    @classmethod
    def cut_from(cls, table: Table, rows: int, dim: int, bytes_per_value: float) -> Self:
        """Its bytes are those of a pruned checkpoint."""
        size = cls.of(rows, dim, bytes_per_value)
        more = added_bytes(table.rows, table.dim, rows < table.rows, dim)
        return size.model_copy(update={"bytes": size.bytes + more})

    def hot_share(self, rows_before: int) -> float:
        """The share of the IDs that keep a row of their own."""
        return (self.rows - self.shared_rows) / rows_before if self.rows < rows_before else 1.0


def row_bytes(dims: Any, bytes_per_value: Any, serving: bool = False) -> Any:
    """For serving, TorchRec gives a row of integers a scale and a bias, and pads every row."""
    if not serving:
        return dims * bytes_per_value
    packed = dims * bytes_per_value + _SCALE_AND_BIAS_BYTES * (bytes_per_value < 2)
    return np.ceil(packed / _SERVED_ALIGNMENT) * _SERVED_ALIGNMENT


def added_bytes(rows_before: Any, dim_before: Any, has_map: Any, dims: Any) -> Any:
    """The map of a table that lost rows, and the projection of one that is narrower."""
    of_map = has_map * -(-rows_before // MAP_WORD_ROWS) * _MAP_WORD_BYTES
    return of_map + (dims < dim_before) * dims * dim_before * 4


def training_bytes(plans: "Iterable[TablePlan]") -> int:
    """Training holds at least FP16, and row-wise Adagrad adds 4 bytes to each row."""
    return sum(
        round(after.rows * (after.dim * max(after.bytes_per_value, 2) + 4))
        + added_bytes(own.before.rows, own.before.dim, 0 < own.hot_share < 1, after.dim)
        for own in plans
        if (after := own.after)
    )


def can_be_packed(dims: Any, bytes_per_value: Any) -> Any:
    """FBGEMM serves a row of integers only if they fill whole words of 4 bytes."""
    return (bytes_per_value >= 2) | (dims * bytes_per_value % 4 == 0)


class Resize(Record):
    """How the table of these features shrinks. Shares carry over to a log, which has fewer IDs."""

    features: tuple[str, ...]
    hot_share: float
    width_share: float
    bytes_per_value: float

    def size_of(self, table: Table) -> Size:
        rows = min(round(table.rows * self.hot_share) + HASHED_ROWS, table.rows)
        dim = max(round(table.dim * self.width_share), 1)
        return Size.cut_from(table, rows, dim, self.bytes_per_value)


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
