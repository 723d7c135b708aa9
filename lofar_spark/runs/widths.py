"""What a narrower table or a coarser value costs, as the notes of some rankings hold it."""

from typing import Literal

import numpy as np

from lofar_spark.metrics import Floats
from lofar_spark.runs.plans import ROUNDING_STEPS
from lofar_spark.runs.rankings import Provenance
from lofar_spark.runs.record import Record

WIDTHS_NOTE = "widths"
"""For each feature, how many of its gates stayed open, and how many it had."""
CURVES_NOTE, ROW_CURVES_NOTE = "width_curves", "row_curves"
"""For each feature, its table's `WidthCurve`, and its `RowCurve` if a user's model gave one."""

_LOST_AT_HALF_PRECISION = 0.001
_KEPT_AT_GATED_WIDTH = 0.998


class WidthCurve(Record):
    """The share of a table's gain that is `kept` at each of the rising `shares` of its width.

    Cutting a row's range into n steps loses `of_rounding` / n² more, at the same shares.
    """

    basis: Literal["assumed", "gates", "weights"]
    shares: tuple[float, ...]
    kept: tuple[float, ...]
    of_rounding: tuple[float, ...] = ()

    @classmethod
    def of_gates(cls, needed: float) -> "WidthCurve":
        """Below the share of the gates that stayed open, the gain falls in proportion."""
        shares = np.unique([1 / 8, max(needed, 1 / 8), 1])
        kept = np.minimum(shares / needed, 1) * _KEPT_AT_GATED_WIDTH ** (1 - shares)
        return cls(basis="gates", shares=tuple(shares), kept=tuple(kept))

    def kept_at(self, shares: Floats, value_bytes: Floats, own_bytes: float) -> Floats:
        """[shares of the width, bytes of a value]."""
        lost = np.full((len(shares), len(value_bytes)), _LOST_AT_HALF_PRECISION)
        if self.of_rounding:
            steps = np.array([ROUNDING_STEPS.get(size, np.inf) for size in value_bytes.tolist()])
            lost = np.interp(shares, self.shares, self.of_rounding)[:, None] / np.square(steps)
        kept = np.interp(shares, self.shares, self.kept)[:, None]
        return np.asarray(kept * (1 - lost * (value_bytes < own_bytes)).clip(0))

    def or_worse(self, other: "WidthCurve") -> "WidthCurve":
        kept = np.minimum(self.kept, np.interp(self.shares, other.shares, other.kept))
        theirs = np.interp(self.shares, other.shares, other.of_rounding)
        rounding = np.maximum(self.of_rounding, theirs)
        return self.model_copy(update={"kept": tuple(kept), "of_rounding": tuple(rounding)})


ASSUMED = WidthCurve(basis="assumed", shares=(1 / 4, 1 / 2, 1), kept=(0.95, 0.98, 1))
"""No additive model can measure a width. benchmarks/shrink_study.md checks these figures."""


def width_curves(provenance: Provenance) -> dict[str, WidthCurve]:
    """Each feature's, for whichever label it is worst. Gates count only if they all separated."""
    by_label = list(provenance.notes.values())
    if by_label and all(notes.get("gates_separated") for notes in by_label):
        gates = [notes[WIDTHS_NOTE] for notes in by_label]
        known = (f for f in gates[0] if all(f in own for own in gates))
        needed = {f: max(own[f][0] / own[f][1] for own in gates) for f in known}
        return {feature: WidthCurve.of_gates(share) for feature, share in needed.items() if share}
    curves: dict[str, WidthCurve] = {}
    for notes in by_label:
        for feature, stored in notes.get(CURVES_NOTE, {}).items():
            own = WidthCurve.model_validate(stored)
            curves[feature] = own.or_worse(curves.get(feature, own))
    return curves
