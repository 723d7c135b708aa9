"""The sample in the order of time, cut into periods of equally many rows."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from lofar_spark.columns.times import seconds_of
from lofar_spark.metrics import Floats, Ints, bounded
from lofar_spark.runs.sample import UNLABELLED, Role, Sample

PERIODS = 40
_LATE_FALL = 0.75
"""The newest rows are unripe if their rate is under this share of the lowest earlier one."""
_RIPE, _CLEAR_Z = 0.95, 4.0


@dataclass(frozen=True, eq=False)
class Timeline:
    """All arrays follow `rows`, of which the first `training_rows` are `fit` and `score`.

    `seconds` is None if the unit of the `times` is not known. A label's `residuals` are taken from
    the positive rate of each row's own period, so that nothing gains by following the time.
    """

    rows: Ints
    times: Floats
    seconds: Floats | None
    periods: Ints
    fit_rows: int
    training_rows: int
    residuals: dict[str, Floats]


@lru_cache(maxsize=1)
def timeline_of(sample: Sample) -> Timeline:
    """Cached, as it serves every feature."""
    assert sample.times is not None
    rows = np.lexsort((sample.roles, sample.times)).astype(np.int32)
    times, periods = sample.times[rows], np.arange(len(rows), dtype=np.int64) * PERIODS // len(rows)
    residuals = {}
    for label in sample.labels:
        truth, weights = _truth_and_weights(sample, label, rows)
        residuals[label] = weights * (truth - _rates(truth, weights, periods)[periods])
    return Timeline(
        rows=rows,
        times=times,
        seconds=times if sample.facts.times_are_dates else seconds_of(times),
        periods=periods.astype(np.int8),
        fit_rows=int(np.count_nonzero(sample.roles == Role.FIT)),
        training_rows=int(np.count_nonzero(sample.roles <= Role.SCORE)),
        residuals=residuals,
    )


def spelled(sample: Sample, time: float) -> str:
    """A time as people read it."""
    seconds = np.array([time]) if sample.facts.times_are_dates else seconds_of(np.array([time]))
    if seconds is None:
        return f"{time:.17g}"
    return f"{datetime.fromtimestamp(seconds[0], UTC):%Y-%m-%d %H:%M:%S}"


def first_unripe_time(sample: Sample, label: str) -> float | None:
    """When positives start to be missing, if the log ends so, as it does where labels come late.

    The end must lie below all of the first half, so that a daily or weekly cycle does not count.
    """
    line = timeline_of(sample)
    truth, weights = _truth_and_weights(sample, label, line.rows)
    periods = line.periods // 2
    rates, half = _rates(truth, weights, periods), PERIODS // 4
    level, last = float(np.median(rates[:half])), weights[periods == periods[-1]]
    error = np.sqrt(level * (1 - level) * np.square(last).sum()) / max(last.sum(), 1e-300)
    if rates[-1] >= min(_LATE_FALL * rates[:half].min(), level - _CLEAR_Z * error):
        return None
    last_ripe = np.flatnonzero(rates >= _RIPE * level)[-1]
    return float(line.times[np.searchsorted(periods, last_ripe + 1)])


def _truth_and_weights(sample: Sample, label: str, rows: Ints) -> tuple[Floats, Floats]:
    is_labelled = sample.labels[label][rows] != UNLABELLED
    weights = bounded(sample.loss_weights(label, rows) * is_labelled)
    return sample.truth(label, rows).clip(0).astype(np.float64), weights / weights.mean()


def _rates(truth: Floats, weights: Floats, periods: Ints) -> Floats:
    return np.asarray(
        np.bincount(periods, weights * truth) / np.bincount(periods, weights).clip(1e-300)
    )
