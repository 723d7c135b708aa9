"""A feature's input to the search under `--refresh`: the effects that all earlier periods teach."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.joint.fitting.effects import empirical_bayes_ridge
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.period_counts import Cells
from lofar_spark.estimator.rows import Lessons
from lofar_spark.metrics import Floats, Ints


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
        mean_share, effects = (len(lists.offsets) - 1) / len(lists.codes), {}
        for label, lessons in self.lessons.items():
            sums = cells.no_sums() + counted.get(label, 0)
            cells.add(sums, lists.offsets, lists.codes, lists.weights, lessons)
            gradients, curvatures = cells.running(sums).T
            known = latest[latest >= 0]
            ridge = empirical_bayes_ridge(gradients[known], curvatures[known], mean_share)
            # A full Newton step would overshoot for an ID whose rate is far from the base rate.
            effects[label] = np.arcsinh(gradients / (curvatures + ridge))
        return cells, by_cell, effects
