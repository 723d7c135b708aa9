"""What changed between two runs' selections, in tables and bytes."""

from dataclasses import dataclass

from lofar_spark.runs.plans import Size
from lofar_spark.runs.selection import Selection


@dataclass(frozen=True)
class TableChange:
    """A table's size in A and in B. It has none where it is dropped, or unknown."""

    name: str
    sizes: tuple[Size | None, Size | None]

    @property
    def bytes(self) -> int:
        a, b = (size.bytes if size else 0 for size in self.sizes)
        return abs(b - a)


@dataclass(frozen=True)
class SelectionChange:
    """`tables` starts with the largest change. `entered` and `left` are features."""

    requests: tuple[str, str]
    bytes_kept: tuple[int, int]
    tables: list[TableChange]
    entered: list[str]
    left: list[str]

    @classmethod
    def between(cls, a: Selection, b: Selection) -> "SelectionChange":
        """An estimated table grows with its log, which is no change unless it is also resized."""
        in_a, in_b = ({table.name: table for table in s.plan if table.after} for s in (a, b))
        estimated = {*a.estimated_tables} & {*b.estimated_tables}
        changes = []
        for name in sorted(in_a.keys() | in_b.keys()):
            before, after = (plan[name].after if name in plan else None for plan in (in_a, in_b))
            is_whole = before and after and in_a[name].action == in_b[name].action == "keep"
            if before != after and not (is_whole and name in estimated):
                changes.append(TableChange(name, (before, after)))
        kept_a, kept_b = set(a.keep), set(b.keep)
        return cls(
            requests=(a.request, b.request),
            bytes_kept=(a.bytes_kept, b.bytes_kept),
            tables=sorted(changes, key=lambda change: -change.bytes),
            entered=[feature for feature in b.keep if feature not in kept_a],
            left=[feature for feature in a.keep if feature not in kept_b],
        )

    @property
    def bytes_changed(self) -> int:
        """The bytes that came and those that went, added up."""
        return sum(table.bytes for table in self.tables)
