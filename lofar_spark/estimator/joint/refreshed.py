"""A feature's input to the search under `--refresh`: the effects that all earlier periods teach."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from lofar_spark.estimator.joint.fitting.effects import empirical_bayes_ridge
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.estimator.period_counts import Cells
from lofar_spark.estimator.rows import Lessons
from lofar_spark.metrics import Floats, Ints

_HALF_LIVES = (np.inf, 256, 64, 16, 4, 1)
"""In periods. Effects may drift, and a network forgets, so the fitted rows choose a memory."""
_CHANCE_Z = 2.0


@dataclass(frozen=True)
class Refresh:
    """The period of each searched row, and what those rows teach each label."""

    periods: Ints
    lessons: Mapping[str, Lessons]

    def effects(
        self, lists: Exploded, fit_rows: int, counted: Mapping[str, Floats]
    ) -> tuple[Cells, Exploded, dict[str, Floats]]:
        """Each label's effect for each cell. `counted` sums the rows outside the sample."""
        cells, by_cell = Cells.of(lists, self.periods)
        fitted = by_cell.codes[: lists.offsets[fit_rows]]
        latest = np.full(lists.code_count, -1)
        np.maximum.at(latest, cells.codes[fitted], fitted)
        known, mean_share = latest[latest >= 0], (len(lists.offsets) - 1) / len(lists.codes)

        def effects_of(totals: Floats) -> Floats:
            gradients, curvatures = totals.T
            ridge = empirical_bayes_ridge(gradients[known], curvatures[known], mean_share)
            # A full Newton step would overshoot for an ID whose rate is far from the base rate.
            return np.asarray(np.arcsinh(gradients / (curvatures + ridge)))

        effects = {}
        for label, lessons in self.lessons.items():
            sums = cells.no_sums() + counted.get(label, 0)
            cells.add(sums, lists.offsets, lists.codes, lists.weights, lessons)
            tried = (effects_of(cells.running(sums, own)) for own in _HALF_LIVES)
            effects[label] = max(tried, key=partial(_merit, by_cell, lessons.residuals[:fit_rows]))
        return cells, by_cell, effects


def _merit(lists: Exploded, residuals: Floats, effects: Floats) -> float:
    """The z-score of a slope for the effects in the first rows. Within chance, all tie."""
    inputs = aggregate(effects, lists, "mean")[: len(residuals)]
    products = (inputs - inputs.mean()) * residuals
    return max(float(products.sum() / (np.square(products).sum() + 1e-300) ** 0.5), _CHANCE_Z)
