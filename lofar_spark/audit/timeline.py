"""The sample in the order of time, cut into periods of equally many rows."""

from dataclasses import dataclass
from datetime import datetime, timezone
from functools import lru_cache

import numpy as np

from lofar_spark.columns.times import seconds_of
from lofar_spark.metrics import Floats, Ints, bounded
from lofar_spark.runs.sample import UNLABELLED, Role, Sample

PERIODS = 40
_BATCH_HOURS = 0.1
"""Progressive validation predicts this much at once, which is little beside its lag of an hour."""
_HOURS_IN_A_LOG = 300
"""Stands in for a unit of time that is not known. It is that of a log of about two weeks."""
_LATE_FALL, _FAR_FALL = 0.75, 0.5
"""The newest rows are unripe if their rate is under this share of the lowest earlier one."""
_STILL_FALLING = 0.85
_RIPE, _CLEAR_Z = 0.95, 4.0


@dataclass(frozen=True, eq=False)
class Timeline:
    """All arrays follow `rows`, of which the first `training_rows` are `fit` and `score`.

    `periods` and `batches` have the place at which each one starts, and then the end. `hours`
    spread the rows of one time, such as a date, up to the next. A label's `residuals` cover the
    training rows, and have variance 1. They are taken from the positive rate of each row's own
    period, so that nothing gains by following time.
    """

    rows: Ints
    times: Floats
    hours: Floats
    periods: Ints
    batches: Ints
    fit_rows: int
    training_rows: int
    residuals: dict[str, Floats]
    is_refreshed: bool


@lru_cache(maxsize=1)
def timeline_of(sample: Sample) -> Timeline:
    """Cached, as it serves every feature."""
    assert sample.times is not None
    rows = np.lexsort((sample.roles, sample.times)).astype(np.int32)
    times, periods = sample.times[rows], np.arange(len(rows), dtype=np.int64) * PERIODS // len(rows)
    training_rows, residuals = int(np.count_nonzero(sample.roles <= Role.SCORE)), {}
    for label in sample.labels:
        truth, weights = truth_and_weights(sample, label, rows)
        own = (weights * (truth - _rates(truth, weights, periods)[periods]))[:training_rows]
        residuals[label] = own / max(np.square(own).mean(), 1e-300) ** 0.5
    hours = _hours(times, sample.facts.times_are_dates)
    batches = np.diff(hours[:training_rows] // _BATCH_HOURS, prepend=-1, append=-1)
    return Timeline(
        rows=rows,
        times=times,
        hours=hours,
        periods=np.searchsorted(periods, np.arange(PERIODS + 1)),
        batches=np.flatnonzero(batches),
        fit_rows=int(np.count_nonzero(sample.roles == Role.FIT)),
        training_rows=training_rows,
        residuals=residuals,
        is_refreshed=bool(sample.facts.periods),
    )


def spelled(sample: Sample, time: float) -> str:
    """A time as people read it."""
    seconds = np.array([time]) if sample.facts.times_are_dates else seconds_of(np.array([time]))
    if seconds is None:
        return f"{time:.17g}"
    return f"{datetime.fromtimestamp(seconds[0], timezone.utc):%Y-%m-%d %H:%M:%S}"


def first_unripe_time(sample: Sample, label: str) -> float | None:
    """When positives start to be missing, if the log ends so, as it does where labels come late.

    The end must lie below all of the first half, so that a daily or weekly cycle does not count.
    Nor does a weekend at the end of a week's log, at which the rate falls a little and stays.
    """
    line = timeline_of(sample)
    is_labelled = sample.labels[label][line.rows] != UNLABELLED
    times, half = line.times[is_labelled], PERIODS // 4
    truth, weights = truth_and_weights(sample, label, line.rows[is_labelled])
    periods = np.arange(len(times)) * 2 * half // len(times)
    rates = _rates(truth, weights, periods)
    level, last = float(np.median(rates[:half])), weights[periods == periods[-1]]
    error = np.sqrt(level * (1 - level) * np.square(last).sum()) / max(last.sum(), 1e-300)
    fall = _LATE_FALL if rates[-1] < _STILL_FALLING * rates[-5:-2].mean() else _FAR_FALL
    if rates[-1] >= min(fall * rates[:half].min(), level - _CLEAR_Z * error):
        return None
    last_ripe = np.flatnonzero(rates >= _RIPE * level)[-1]
    return float(times[np.searchsorted(periods, last_ripe + 1)])


def _hours(times: Floats, are_dates: bool) -> Floats:
    distinct, starts = np.unique(times, return_index=True)
    if (seconds := distinct if are_dates else seconds_of(distinct)) is not None:
        hours = (seconds - seconds[0]) / 3600
    else:
        hours = (distinct - distinct[0]) * _HOURS_IN_A_LOG / max(np.ptp(distinct), 1e-300)
    step = np.median(np.diff(hours)) if len(hours) > 1 else 0
    sizes = np.diff(starts, append=len(times))
    spans = np.minimum(np.diff(hours, append=np.inf), step)
    places = np.arange(len(times)) - starts.repeat(sizes)
    return np.asarray(hours.repeat(sizes) + places * (spans / sizes).repeat(sizes))


def truth_and_weights(sample: Sample, label: str, rows: Ints) -> tuple[Floats, Floats]:
    """The weights have mean 1. A row with no label has truth 0 and weight 0."""
    is_labelled = sample.labels[label][rows] != UNLABELLED
    weights = bounded(sample.loss_weights(label, rows) * is_labelled)
    return sample.truth(label, rows).clip(0).astype(np.float64), weights / weights.mean()


def _rates(truth: Floats, weights: Floats, periods: Ints) -> Floats:
    return np.asarray(
        np.bincount(periods, weights * truth) / np.bincount(periods, weights).clip(1e-300)
    )
