"""Finds redundant features by the correlation between the effects that they have alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lofar_spark.estimator.joint.prediction import Prediction
from lofar_spark.estimator.joint.results import Name
from lofar_spark.metrics import Singles

_SKETCH_ROWS = 32_768
_COPY = 0.999
_MIN_Z = 3.0


def sketch(before: Prediction, after: Prediction) -> np.ndarray:
    """A change of logits on some scored rows, scaled so that a dot product is a correlation."""
    stride = -(-len(before.scored_logits) // _SKETCH_ROWS)
    weights = before.scored_curvatures[::stride] + 1e-30
    change = (after.scored_logits - before.scored_logits)[::stride]
    centred = (change - np.average(change, weights=weights)) * np.sqrt(weights)
    # The margin keeps the rounding error of a constant from looking like a correlation.
    norm = np.sqrt(np.square(centred).sum() + 1e-10 * weights.sum())
    return np.asarray(centred / norm, np.float16)


@dataclass(frozen=True)
class EffectCorrelations:
    """`correlations` is 0 on the diagonal, and wherever chance would explain it."""

    names: list[Name]
    correlations: Singles

    @classmethod
    def of(cls, sketches: Mapping[Name, np.ndarray]) -> "EffectCorrelations":
        stacked = np.array(list(sketches.values()), np.float32, ndmin=2)
        correlations = stacked @ stacked.T
        noise = _MIN_Z / max(stacked.shape[1], 1) ** 0.5
        correlations[np.abs(correlations) < min(noise, _COPY)] = 0
        np.fill_diagonal(correlations, 0)
        return cls(list(sketches), correlations)

    def correlated_with(self, feature: str) -> dict[str, float]:
        """The other features whose effects correlate positively with this one's, and how much."""
        if (feature,) not in self._index:
            return {}
        row = self.correlations[self._index[feature,]]
        others = (i for i in np.flatnonzero(row > 0) if len(self.names[i]) == 1)
        return {self.names[i][0]: float(row[i]) for i in others}

    def overlaps(self, name: Name) -> dict[int, float]:
        """Its correlation with each earlier name, by index."""
        row = self.correlations[self._index[name], : self._index[name]]
        return {int(i): round(float(row[i]), 4) for i in np.flatnonzero(row)}

    @cached_property
    def copies(self) -> dict[str, list[str]]:
        copies: dict[str, list[str]] = {}
        for a, b in np.argwhere(self.correlations > _COPY):
            if len(self.names[a]) == len(self.names[b]) == 1:
                copies.setdefault(self.names[a][0], []).append(self.names[b][0])
        return copies

    @cached_property
    def _index(self) -> dict[Name, int]:
        return {name: index for index, name in enumerate(self.names)}
