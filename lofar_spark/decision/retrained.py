"""What the retrains say about each set of features, over all its seeds."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lofar_spark.decision.rise import Lost, t_90
from lofar_spark.metrics import Floats
from lofar_spark.runs.plans import Resize
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY
from lofar_spark.runs.selection import Rise

_ROUNDING = 1e-12

BySeed = dict[int, dict[str, Any]]
_Model = tuple[str, frozenset[str], tuple[Resize, ...]]


@dataclass(frozen=True)
class Loss:
    """NE lost against the model with all features, out of the `full_gain` that those bring.

    `margin` is half of the 90% interval, over rows and seeds together.
    """

    lost: float
    error: float
    full_gain: float
    full_ne: float
    margin: float

    @property
    def rise(self) -> Rise:
        low, high = ((self.lost + side * self.margin) / self.full_ne for side in (-1, 1))
        return Rise(value=self.lost / self.full_ne, interval=(low, high))

    @property
    def retained(self) -> float | None:
        return 1 - self.lost / self.full_gain if self.full_gain > 0 else None

    @property
    def retained_error(self) -> float | None:
        return self.error / self.full_gain if self.full_gain > 0 else None

    def allowed(self, share_to_retain: float) -> float:
        return (1 - share_to_retain) * max(self.full_gain, 0)


@dataclass(frozen=True)
class SegmentLoss:
    """A model on one segment's test rows. `lost` is against all features, in the segment's NE."""

    name: str
    share: float
    lost: float
    error: float
    calibration: float
    full_ne: float

    @property
    def rise(self) -> Rise:
        """It is a share of the NE of all rows, so that it compares with their rise."""
        return Lost(self.lost, self.error**2).as_rise(self.full_ne, is_validated=True)


@dataclass(frozen=True)
class RetrainedSet:
    """`gains` has each seed's NE gain on test rows. A loss needs both references.

    `calibration` is the sum of its predictions for those rows over the sum of their labels.
    """

    label: str
    methods: frozenset[str]
    features: frozenset[str]
    resizes: tuple[Resize, ...]
    gains: tuple[float, ...]
    ne: float
    seconds: float
    validation: Loss | None
    test: Loss | None
    calibration: float | None
    segments: tuple[SegmentLoss, ...]

    @property
    def gain(self) -> float:
        return float(np.mean(self.gains))

    def retains(self, share: float) -> bool:
        """Whether it keeps this share of the full gain on validation rows."""
        loss = self.validation
        return loss is not None and loss.lost <= loss.allowed(share) + _ROUNDING


@dataclass(frozen=True)
class Retrains:
    """A set that several methods chose is one model, so it is here once for each label."""

    sets: tuple[RetrainedSet, ...]

    @classmethod
    def of(cls, table: pa.Table) -> "Retrains":
        models: dict[_Model, BySeed] = {}
        methods: dict[_Model, set[str]] = {}
        references: dict[tuple[str, str], BySeed] = {}
        for row in table.to_pylist():
            resizes = tuple(map(Resize.model_validate, row["resizes"] or ()))
            key = (row["label"], frozenset(row["features"] or ()), resizes)
            models.setdefault(key, {})[row["seed"]] = row
            methods.setdefault(key, set()).add(row["method"])
            if row["method"] in (DENSE_ONLY, ALL_FEATURES):
                references.setdefault((row["label"], row["method"]), {})[row["seed"]] = row

        sets = []
        for (label, features, resizes), seeds in models.items():
            dense, full = (references.get((label, m), {}) for m in (DENSE_ONLY, ALL_FEATURES))
            retrained = RetrainedSet(
                label=label,
                methods=frozenset(methods[label, features, resizes]),
                features=features,
                resizes=resizes,
                gains=tuple(-_number(seeds[seed]["delta_ne"]) for seed in sorted(seeds)),
                ne=_mean(row["ne"] for row in seeds.values()),
                seconds=float(np.mean([row["seconds"] or 0 for row in seeds.values()])),
                validation=_loss(seeds, dense, full, "validation_ne"),
                test=_loss(seeds, dense, full, "ne"),
                calibration=_mean(row["calibration"] for row in seeds.values()) or None,
                segments=tuple(
                    _segment_losses(seeds, _mean(row["ne"] for row in (full or seeds).values()))
                ),
            )
            sets.append(retrained)
        return cls(
            tuple(sorted(sets, key=lambda s: (s.label, len(s.features), sorted(s.features))))
        )

    @property
    def methods(self) -> list[str]:
        """The methods whose choices were retrained, without the two references."""
        named = {method for retrained in self.sets for method in retrained.methods}
        return sorted(named - {DENSE_ONLY, ALL_FEATURES})

    def by(self, method: str, label: str) -> list[RetrainedSet]:
        """The sets that this method chose, smallest first."""
        return [s for s in self.sets if s.label == label and method in s.methods]

    def exactly(
        self, features: Iterable[str], label: str, resizes: tuple[Resize, ...] = ()
    ) -> RetrainedSet | None:
        wanted = label, frozenset(features), resizes
        return next((s for s in self.sets if (s.label, s.features, s.resizes) == wanted), None)


def _loss(model: BySeed, dense: BySeed, full: BySeed, column: str) -> Loss | None:
    """The loss, paired by seed."""
    seeds = sorted(model.keys() & dense.keys() & full.keys())
    model_ne, dense_ne, full_ne = (
        np.array([_number(rows[seed][column]) for seed in seeds]) for rows in (model, dense, full)
    )
    if not seeds or np.isnan(model_ne + dense_ne + full_ne).any():
        return None
    lost = model_ne - full_ne
    error = _error(lost, (model[seed][f"{column}_vs_all_se"] for seed in seeds))
    # Welch and Satterthwaite's degrees of freedom, of which the rows have many.
    of_seeds = _error(lost, [0]) / (error or 1)
    t = t_90(of_seeds**4 / max(len(seeds) - 1, 1))
    return Loss(
        lost=float(lost.mean()),
        error=error,
        full_gain=float((dense_ne - full_ne).mean()),
        full_ne=float(full_ne.mean()),
        margin=t * error,
    )


def _segment_losses(model: BySeed, full_ne: float) -> Iterator[SegmentLoss]:
    by_name: dict[str, list[dict[str, Any]]] = {}
    for row in model.values():
        for segment in row["segments"] or ():
            by_name.setdefault(segment["name"], []).append(segment)
    for name, seeds in by_name.items():
        means = {key: _mean(s[key] for s in seeds) for key in ("share", "calibration")}
        lost = np.array([seed["ne_vs_all"] for seed in seeds])
        error = _error(lost, (seed["ne_vs_all_se"] for seed in seeds))
        yield SegmentLoss(name=name, lost=float(lost.mean()), error=error, full_ne=full_ne, **means)


def _error(by_seed: Floats, errors_over_rows: Iterable[float | None]) -> float:
    """The standard errors over rows and over seeds add in quadrature."""
    over_seeds = by_seed.std(ddof=1) / math.sqrt(len(by_seed)) if len(by_seed) > 1 else 0
    return math.hypot(_mean(errors_over_rows), over_seeds)


def _mean(values: Iterable[float | None]) -> float:
    return float(np.mean([value or 0 for value in values]))


def _number(value: float | None) -> float:
    return math.nan if value is None else value
