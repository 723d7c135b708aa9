"""How a table shrinks, in words."""

from collections.abc import Sequence

import numpy as np

from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.units import format_share
from lofar_spark.runs.plans import TablePlan


def how_they_shrink(
    model: GainModel, plan: Sequence[TablePlan], kept: frozenset[str]
) -> dict[str, str]:
    """For each table that shrinks, what changes, and on what evidence."""
    hot = {table.name: table.hot_share for table in plan if 0 < table.hot_share < 1}
    by_rows, sentences = model.kept_by_rows(kept, hot) if hot else {}, {}
    for table in plan:
        if table.after and table.action == "shrink":
            before, after, parts = table.before, table.after, []
            if table.name in hot:
                parts.append(
                    f"The hottest {format_share(hot[table.name])} of its IDs keep their rows, and "
                    f"hold an estimated {format_share(by_rows[table.name])} of its gain."
                    + " That assumes that its features have the same hot IDs."
                    * (len(table.features) > 1)
                )
            if after.dim < before.dim:
                curve = model.widths[table.name]
                left = format_share(
                    float(np.interp(after.dim / before.dim, curve.shares, curve.kept))
                )
                basis = {
                    "assumed": "which is assumed to cost little",
                    "gates": f"where ShuffleGate's gates suggest that {left} of its gain is left",
                    "weights": f"at which its trained weights kept {left} of their gain",
                }[curve.basis]
                parts.append(f"Its width goes from {before.dim} to {after.dim}, {basis}.")
            if after.bytes_per_value < before.bytes_per_value:
                parts.append(f"Its values are stored in {8 * after.bytes_per_value:g} bits.")
            sentences[table.name] = " ".join(parts)
    return sentences
