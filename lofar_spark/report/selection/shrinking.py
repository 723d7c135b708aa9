"""How a table shrinks, in words."""

from collections.abc import Iterator

from lofar_spark.decision.units import format_share
from lofar_spark.runs.plans import HASHED_ROWS, TablePlan
from lofar_spark.runs.widths import WidthCurve

_BASES = {
    "assumed": "The cost of that dimension is a rule of thumb.",
    "gates": "The cost of that dimension comes from ShuffleGate's gates.",
    "weights": "That is for compressing it after training. Training it so small can cost more.",
}


def how_it_shrinks(table: TablePlan, figure: str, widths: WidthCurve) -> Iterator[str]:
    before, after, changes = table.before, table.after or table.before, []
    if table.hot_share < 1:
        share = format_share(table.hot_share)
        changes.append(f"all but its most frequent {share} of IDs share {HASHED_ROWS} embeddings")
    if after.dim < before.dim:
        changes.append(f"its dimension goes from {before.dim} to {after.dim}")
    if after.bytes_per_value < before.bytes_per_value:
        changes.append(f"it takes {8 * after.bytes_per_value:g}-bit values")
    *others, last = changes or ["it is packed for serving"]
    yield f"To save room, {', '.join([*others, 'and ' * bool(others) + last])}."
    yield figure
    if after.dim < before.dim:
        yield _BASES[widths.basis]
    if table.hot_share < 1 and len(table.features) > 1:
        yield "We assume that its features have the same frequent IDs."
