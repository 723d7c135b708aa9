"""What the retrains say about each set of features, over all its seeds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY

_ROUNDING = 1e-12

BySeed = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class Loss:
    """NE lost against the model with all features, out of the `full_gain` that those bring."""

    lost: float
    error: float
    full_gain: float

    @property
    def retained(self) -> float | None:
        return 1 - self.lost / self.full_gain if self.full_gain > 0 else None

    @property
    def retained_error(self) -> float | None:
        return self.error / self.full_gain if self.full_gain > 0 else None

    def allowed(self, share_to_retain: float) -> float:
        return (1 - share_to_retain) * max(self.full_gain, 0)


@dataclass(frozen=True)
class RetrainedSet:
    """`gains` has each seed's NE gain on test rows. A loss needs both references."""

    label: str
    methods: frozenset[str]
    features: frozenset[str]
    gains: tuple[float, ...]
    seconds: float
    validation: Loss | None
    test: Loss | None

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
        models: dict[tuple[str, frozenset[str]], BySeed] = {}
        methods: dict[tuple[str, frozenset[str]], set[str]] = {}
        references: dict[tuple[str, str], BySeed] = {}
        for row in table.to_pylist():
            key = (row["label"], frozenset(row["features"] or ()))
            models.setdefault(key, {})[row["seed"]] = row
            methods.setdefault(key, set()).add(row["method"])
            if row["method"] in (DENSE_ONLY, ALL_FEATURES):
                references.setdefault((row["label"], row["method"]), {})[row["seed"]] = row

        sets = []
        for (label, features), seeds in models.items():
            dense, full = (references.get((label, m), {}) for m in (DENSE_ONLY, ALL_FEATURES))
            retrained = RetrainedSet(
                label=label,
                methods=frozenset(methods[label, features]),
                features=features,
                gains=tuple(-_number(seeds[seed]["delta_ne"]) for seed in sorted(seeds)),
                seconds=float(np.mean([row["seconds"] or 0 for row in seeds.values()])),
                validation=_loss(seeds, dense, full, "validation_ne"),
                test=_loss(seeds, dense, full, "ne"),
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

    def exactly(self, features: Iterable[str], label: str) -> RetrainedSet | None:
        wanted = frozenset(features)
        return next((s for s in self.sets if (s.label, s.features) == (label, wanted)), None)


def _loss(model: BySeed, dense: BySeed, full: BySeed, column: str) -> Loss | None:
    """The loss, paired by seed. Its standard errors over rows and seeds add in quadrature."""
    seeds = sorted(model.keys() & dense.keys() & full.keys())
    model_ne, dense_ne, full_ne = (
        np.array([_number(rows[seed][column]) for seed in seeds]) for rows in (model, dense, full)
    )
    if not seeds or np.isnan(model_ne + dense_ne + full_ne).any():
        return None
    lost = model_ne - full_ne
    over_rows = np.mean([model[seed][f"{column}_vs_all_se"] or 0 for seed in seeds])
    over_seeds = lost.std(ddof=1) / math.sqrt(len(seeds)) if len(seeds) > 1 else 0
    return Loss(
        lost=float(lost.mean()),
        error=math.hypot(over_rows, over_seeds),
        full_gain=float((dense_ne - full_ne).mean()),
    )


def _number(value: float | None) -> float:
    return math.nan if value is None else value
