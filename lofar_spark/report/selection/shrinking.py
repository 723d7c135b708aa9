"""How a table shrinks, in words."""

from collections.abc import Iterator

from lofar_spark.decision.units import format_share
from lofar_spark.runs.plans import HASHED_ROWS, TablePlan
from lofar_spark.runs.widths import WidthCurve

_BASES = {
    "assumed": "The cost of that width is assumed, and not yet measured.",
    "gates": "The cost of that width comes from ShuffleGate's gates.",
    "weights": "The cost of that width was measured on trained weights.",
}


def how_it_shrinks(table: TablePlan, figure: str, widths: WidthCurve) -> Iterator[str]:
    before, after = table.before, table.after or table.before
    if table.hot_share < 1:
        yield (
            f"The most frequent {format_share(table.hot_share)} of its IDs keep their own rows, "
            f"and the others share {HASHED_ROWS} rows."
        )
    if after.dim < before.dim:
        yield f"Its width goes from {before.dim} to {after.dim}."
    if after.bytes_per_value < before.bytes_per_value:
        bits = 8 * before.bytes_per_value, 8 * after.bytes_per_value
        yield "Its values go from {:g} bits to {:g}.".format(*bits)
    yield figure
    if after.dim < before.dim:
        yield _BASES[widths.basis]
    if table.hot_share < 1 and len(table.features) > 1:
        yield "We assume that its features have the same frequent IDs."
