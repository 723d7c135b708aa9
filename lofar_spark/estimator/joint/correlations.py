"""Finds redundant features by the correlation between the effects that they have alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, permutations

import numpy as np

from lofar_spark.estimator.joint.results import Copies, TermName
from lofar_spark.metrics import Singles

MAX_SKETCHES = 1000
_SKETCH_ROWS = 32_768
_COPY = 0.999
_CLOSE = 0.1
_MIN_Z = 3.0


def sketch_of(change: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A change of logits on some scored rows, scaled so that a dot product is a correlation."""
    stride = -(-len(change) // _SKETCH_ROWS)
    change, weights = change[::stride], weights[::stride].astype(np.float64) + 1e-30
    centred = (change - np.average(change, weights=weights)) * np.sqrt(weights)
    # The margin keeps the rounding error of a constant from looking like a correlation.
    norm = np.sqrt(np.square(centred).sum() + 1e-10 * weights.sum())
    return np.asarray(centred / norm, np.float16)


@dataclass(frozen=True)
class EffectCorrelations:
    """`correlations` is 0 on the diagonal, and wherever chance would explain it."""

    names: list[TermName]
    correlations: Singles

    @classmethod
    def of(cls, sketches: Mapping[TermName, np.ndarray]) -> "EffectCorrelations":
        stacked = np.array(list(sketches.values()), np.float32, ndmin=2)
        correlations = stacked @ stacked.T
        noise = _MIN_Z / max(stacked.shape[1], 1) ** 0.5
        correlations[np.abs(correlations) < min(noise, _COPY)] = 0
        np.fill_diagonal(correlations, 0)
        return cls(list(sketches), correlations)

    def correlated_with(self, name: TermName) -> dict[TermName, float]:
        """The other terms whose effects correlate positively with this one's, and how much."""
        if name not in self._index:
            return {}
        row = self.correlations[self._index[name]]
        return {self.names[i]: float(row[i]) for i in np.flatnonzero(row > 0)}

    def overlaps(self, name: TermName) -> dict[int, float]:
        """Its correlation with each earlier name, by index."""
        row = self.correlations[self._index[name], : self._index[name]]
        return {int(i): round(float(row[i]), 4) for i in np.flatnonzero(row)}

    def copies(self, identical: Iterable[Sequence[TermName]]) -> Copies:
        """Columns that are `identical` are copies even where they have no effects to compare."""
        found = [(self.names[a], self.names[b]) for a, b in np.argwhere(self.correlations > _COPY)]
        copies: dict[TermName, set[TermName]] = {}
        for one, other in chain(found, *(permutations(group, 2) for group in identical)):
            copies.setdefault(one, set()).add(other)
        return copies

    def blocks(self, names: Sequence[TermName], size: int) -> list[list[TermName]]:
        """Cuts the terms into blocks of about this size, with correlated terms in the same one."""
        blocks: list[list[TermName]] = [[] for _ in range(max(len(names) // size, 1))]
        block_of: dict[TermName, list[TermName]] = {}
        for name in names:
            close = {
                other: correlation
                for other, correlation in self.correlated_with(name).items()
                if correlation > _CLOSE and other in block_of and len(block_of[other]) < 4 * size
            }
            block = block_of[max(close, key=close.__getitem__)] if close else min(blocks, key=len)
            block_of[name] = block
            block.append(name)
        return list(filter(None, blocks))

    @cached_property
    def _index(self) -> dict[TermName, int]:
        return {name: index for index, name in enumerate(self.names)}
