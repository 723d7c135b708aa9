"""Finds histories, and the features whose IDs they may hold, without looking at a label."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lofar_spark.metrics import Ints

MIN_HISTORY_LENGTH = 2.5
"""Tags and categories have about two IDs a row, and the shortest histories three or four."""
_SKETCH_SIZE = 64
_MIN_SIMILARITY = 0.05


def scattered(ids: Ints, bits: int) -> np.ndarray:
    """A multiplicative hash of each ID."""
    mixed = (ids ^ (ids >> 32)).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed >> np.uint64(64 - bits))


@dataclass(frozen=True)
class IdSpace:
    """`length` is that of a mean list that is not empty. `lowest` is a bottom-k MinHash sketch."""

    length: float
    lowest: tuple[int, ...]

    @classmethod
    def of(cls, ids: Ints, codes: Ints, rows: int) -> "IdSpace":
        """From the exploded `codes` of some rows. Code 0 stands for an empty list."""
        return cls.of_counts(ids, np.bincount(codes, minlength=len(ids)), rows)

    @classmethod
    def of_counts(cls, ids: Ints, counts: Ints, rows: int) -> "IdSpace":
        lowest = np.sort(scattered(ids[1:][counts[1:] > 0], 32))[:_SKETCH_SIZE]
        return cls(float(counts[1:].sum() / max(rows - counts[0], 1)), tuple(lowest.tolist()))

    @property
    def is_history(self) -> bool:
        return self.length >= MIN_HISTORY_LENGTH

    def similarity(self, other: "IdSpace") -> float:
        """Estimates the Jaccard similarity of the two vocabularies."""
        if not (shared := set(self.lowest).intersection(other.lowest)):
            return 0.0
        lowest = sorted({*self.lowest, *other.lowest})[:_SKETCH_SIZE]
        return len(shared.intersection(lowest)) / len(lowest)


def likely_candidates(spaces: Mapping[str, IdSpace]) -> list[tuple[str, str]]:
    """Each history with its most similar short feature, the closest pair first."""
    short = {name: space for name, space in spaces.items() if not space.is_history}
    found = []
    for history, space in spaces.items():
        if space.is_history:
            closest = sorted((-space.similarity(own), history, name) for name, own in short.items())
            found += [pair for pair in closest[:1] if -pair[0] >= _MIN_SIMILARITY]
    return [(history, candidate) for _, history, candidate in sorted(found)]
