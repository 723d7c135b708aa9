"""Chooses each table's size from its measured curve, and makes the simple plans to compare with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lofar_spark.decision.shrinking.multiple_choice import MultipleChoice
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.plans import (
    ROUNDING_STEPS,
    Size,
    TablePlan,
    added_bytes,
    can_be_packed,
    row_bytes,
)
from lofar_training.bridge.curves import Curve
from lofar_training.bridge.lookups import Usage

Plans = dict[str, TablePlan]

_HASHING_SHARES = 0.95 ** np.arange(1, 180)


@dataclass(frozen=True)
class TableSizing:
    """One table's options are each row, width and precision of its curve, and last its drop."""

    usage: Usage
    curve: Curve
    serving: bool

    @cached_property
    def precisions(self) -> Floats:
        own = self.usage.table.size.bytes_per_value
        return np.array([s for s in ROUNDING_STEPS if s <= own and (s >= 2 or self.serving)])

    @property
    def constant_bytes(self) -> int:
        """What is left of a dropped table: a vector for each of its features."""
        return 4 * self.usage.table.size.dim * len(self.usage.table.outputs)

    def options(self) -> tuple[Ints, Floats]:
        """Their bytes and their costs."""
        curve, sizes = self.curve, self.precisions
        hot, shared = curve.hot[:, None, None], curve.shared[:, None, None]
        dims = curve.dims[:, None]
        steps = np.array([ROUNDING_STEPS[size] for size in sizes])
        costs = curve.costs[:, :, None] + curve.of_rounding[:, None] / np.square(steps)
        # An option that cannot be served has the bytes of the whole table, so it is never taken.
        total = self._bytes(hot, shared, dims, sizes)
        total = np.where(can_be_packed(dims, sizes), total, total[0, 0, 0] + 1)
        return np.append(total, self.constant_bytes), np.append(costs, curve.of_dropping)

    def option(self, number: int) -> TablePlan:
        curve, table = self.curve, self.usage.table
        shape = len(curve.hot), len(curve.dims), len(self.precisions)
        if number >= np.prod(shape):
            return TablePlan(name=table.name, features=(), before=table.size, after=None)
        row, dim, size = np.unravel_index(number, shape)
        rows = curve.hot[row], curve.shared[row]
        return self.plan(rows, curve.dims[dim], self.precisions[size])

    def plan(
        self, rows: tuple[int, int] | None = None, dim: float = np.inf, size: float = 4
    ) -> TablePlan:
        """At most this width and precision. `rows` are the hot and the shared ones."""
        table, before = self.usage.table, self.usage.table.size
        hot, shared = rows if rows and sum(rows) < before.rows else (before.rows, 0)
        dim = int(min(dim, before.dim))
        size = min(size if can_be_packed(dim, size) else 2, before.bytes_per_value)
        after = Size.of(hot + shared, dim, size).model_copy(
            update={"bytes": int(self._bytes(hot, shared, dim, size))}
            | ({"shared_rows": int(shared)} if shared else {})
        )
        return TablePlan(name=table.name, features=tuple(table.outputs), before=before, after=after)

    def without_unused_rows(self, size: float) -> TablePlan:
        curve, used = self.curve, int(self.usage.counts.count_nonzero())
        return self.plan((used, curve.shared[1]) if used in curve.hot[1:] else None, size=size)

    def hashed(self, share: float) -> TablePlan:
        return self.plan((0, max(int(share * self.curve.hot[0]), 1)), size=2)

    def _bytes(self, hot: Any, shared: Any, dims: Any, sizes: Any) -> Any:
        before = self.usage.table.size
        more = added_bytes(before.rows, before.dim, (hot > 0) & (shared > 0), dims)
        of_rows = (hot + shared) * row_bytes(dims, sizes, self.serving)
        return np.rint(of_rows + more).astype(np.int64)


@dataclass(frozen=True)
class Sizing:
    tables: Mapping[str, TableSizing]

    @property
    def least(self) -> int:
        return self._knapsack.least

    def best(self, limit: int) -> Plans:
        chosen = zip(self.tables.items(), self._knapsack.best(limit).tolist(), strict=True)
        return {name: table.option(number) for (name, table), number in chosen}

    def bytes_of(self, plans: Plans) -> int:
        return sum(
            plan.bytes_kept or self.tables[name].constant_bytes for name, plan in plans.items()
        )

    def alternatives(self, limit: int) -> Iterator[tuple[str, Plans]]:
        """Of each way to treat all tables alike, the largest plan that fits, or the smallest."""
        tables = list(self.tables.values())
        dims = sorted({dim for own in tables for dim in own.curve.dims.tolist()}, reverse=True)
        sizes = max((own.precisions for own in tables), key=len).tolist()
        kinds = {
            "one width for all": ([own.plan(dim=dim, size=2) for own in tables] for dim in dims),
            "one precision for all": ([own.plan(size=size) for own in tables] for size in sizes),
            "hashing": ([own.hashed(share) for own in tables] for share in _HASHING_SHARES),
            "unused rows only": (
                [own.without_unused_rows(size) for own in tables] for size in sizes
            ),
        }
        for kind, candidates in kinds.items():
            for plans in (dict(zip(self.tables, own, strict=True)) for own in candidates):
                if self.bytes_of(plans) <= limit:
                    break
            yield kind, plans

    @cached_property
    def _knapsack(self) -> MultipleChoice:
        """A table with fewer options repeats its last."""
        options = [table.options() for table in self.tables.values()]
        most = max(len(sizes) for sizes, _ in options)
        sizes, costs = (
            np.array([np.pad(own, (0, most - len(own)), "edge") for own in kind])
            for kind in zip(*options, strict=True)
        )
        return MultipleChoice(sizes, costs.max(axis=1, keepdims=True) - costs)
