"""`--refresh`: cuts the log into periods, each of which teaches the later ones."""

import math
from functools import lru_cache

import numpy as np

from lofar_spark.columns.times import seconds_of
from lofar_spark.config.rank import SampleSettings, seconds_in
from lofar_spark.errors import InputError
from lofar_spark.estimator.rows import Lessons, PooledRows
from lofar_spark.metrics import Bools, Floats, bounded
from lofar_spark.runs.sample import UNLABELLED, Periods, Sample

_MIN_PERIODS, _MAX_PERIODS = 4, 100_000
_EVENTS_IN_A_RATE = 400
"""A base rate is then known to a twentieth. A period with fewer takes in those before it."""


def periods_of(times: Floats | None, are_dates: bool, settings: SampleSettings) -> Periods | None:
    """Periods are whole multiples of their length since 1970, so that `1d` begins at midnight."""
    if not settings.refresh:
        return None
    if times is None:
        raise InputError(
            "--refresh needs the time of each event, and the run does not split by one.\n"
            "Name its column with --time, and leave out --group, --split and --folds."
        )
    distinct = np.unique(times)
    if (seconds := distinct if are_dates else seconds_of(distinct)) is None:
        raise InputError(
            f"--refresh cannot tell the unit of the time {settings.time!r}.\n"
            "Give a timestamp, or a count of seconds or milliseconds since 1970."
        )
    length = seconds_in(settings.refresh)
    lag = math.ceil(seconds_in(settings.label_delay) / length) if settings.label_delay else 0
    first, last = (int(own // length) for own in seconds[[0, -1]])
    if not (least := _MIN_PERIODS * (1 + lag)) <= last - first + 1 <= _MAX_PERIODS:
        raise InputError(
            f"--refresh {settings.refresh} cuts the log into {last - first + 1:,} periods, and "
            f"needs from {least:,} to {_MAX_PERIODS:,}.\n"
            "Give another --refresh, or another span of the log."
        )
    starts = np.interp(np.arange(first + 1, last + 1) * length, seconds, distinct)
    return Periods(starts=tuple(starts.tolist()), lag=lag)


def lessons_of(sample: Sample, label: str, rows: PooledRows, times: Floats, used: Bools) -> Lessons:
    """Each period has its own base rate, so that no ID gains by having lived in a good hour."""
    periods = sample.facts.periods
    assert periods
    own = periods.of(times)
    rates, sizes = _base_rates(sample, label)[own], rows.sizes * (used & (rows.labels >= 0))
    residuals = np.where(sizes > 0, sizes * (rows.shares - rates), 0)
    return Lessons(own + 1 + periods.lag, residuals, sizes * rates * (1 - rates))


@lru_cache(maxsize=16)
def _base_rates(sample: Sample, label: str) -> Floats:
    periods, times = sample.facts.periods, sample.times
    assert periods
    assert times is not None
    rows = np.flatnonzero(sample.labels[label] != UNLABELLED)
    truth, weights = sample.truth(label, rows), bounded(sample.loss_weights(label, rows))
    events, positives, totals = (
        np.append(0, np.bincount(periods.of(times[rows]), own, len(periods.starts) + 1).cumsum())
        for own in (truth if truth.mean() < 0.5 else 1 - truth, weights * truth, weights)
    )
    firsts = (np.searchsorted(events, events[1:] - _EVENTS_IN_A_RATE, "right") - 1).clip(0)
    return np.asarray(
        (positives[1:] - positives[firsts]) / (totals[1:] - totals[firsts]).clip(1e-300)
    )
