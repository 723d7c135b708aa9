"""The rows on which interactions are screened, and the budget that limits them."""

import math
from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.joint.fitting.prediction import Prediction
from lofar_spark.estimator.joint.results import Name, ScreenSize
from lofar_spark.metrics import Floats, Ints, Singles

MAX_VISITS = 10**10
"""A screen's cap, in pairs times rows."""
MAX_ROWS, MIN_ROWS = 200_000, 10_000
CANDIDATE_Z = 3.0
CELL_RIDGE = 20.0
"""A cell with fewer rows than about this counts for less in a test of overdispersion."""

Proposals = list[tuple[float, Name]]
"""Pairs of features, each with the z-score that a screen gave it."""


def screen_size(features: int, rows: int) -> ScreenSize:
    """Meets the cap by taking fewer rows and, if that is not enough, fewer features."""
    features = min(features, math.isqrt(2 * MAX_VISITS // MIN_ROWS))
    return ScreenSize(features, min(rows, MAX_ROWS, MAX_VISITS // max(math.comb(features, 2), 1)))


def proposals(scores: Floats, left: Name, right: Name) -> Proposals:
    return [
        (float(scores[a, b]), (left[a], right[b])) for a, b in np.argwhere(scores > CANDIDATE_Z)
    ]


@dataclass(frozen=True)
class Subsample:
    """Some fitted rows, with residuals that are scaled to stand for all of them."""

    rows: Ints
    residuals: Singles

    @classmethod
    def of(cls, prediction: Prediction, size: int) -> "Subsample":
        """Priority sampling: a row counts by its residual, so a rare label keeps its positives."""
        residuals = prediction.fitted.derivatives[0]
        priorities = np.abs(residuals) / (1 - np.random.default_rng(0).random(len(residuals)))
        cut = np.partition(priorities, -size - 1)[-size - 1] if size < len(residuals) else 0.0
        rows = np.flatnonzero(priorities > cut)
        scaled = np.copysign(np.maximum(np.abs(residuals[rows]), cut), residuals[rows])
        return cls(rows, (scaled / np.sqrt(np.square(scaled).mean())).astype(np.float32))
