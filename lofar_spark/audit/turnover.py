"""Finds the features whose IDs come and go, in ways to which one cut in time is unfair."""

import numpy as np

from lofar_spark.audit.timeline import PERIODS, Timeline
from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, Exploded
from lofar_spark.estimator.results import LabelScore
from lofar_spark.metrics import Floats, Ints

_FALL, _MIN_OCCURRENCES = 0.5, 50
_MAX_CHANGES = 2
"""IDs that change more often than this, as under a daily salt, turn over steadily."""

_HOUR = 3600.0
_HOURS_IN_A_LOG = 300
"""Stands in for a unit of time that is not known. It is that of a log of about two weeks."""
_PRIOR_COUNT = 30.0
"""Shrinks an ID's mean residual. A slope is fitted afterwards, so the value matters little."""
_FAR_MORE, _CLEAR_Z = 2.0, 4.0


def time_of_change(lists: Exploded, line: Timeline) -> float | None:
    """When most IDs were replaced at once, as by a new spelling or salt. It reads no label.

    Around such a time few IDs reach across, in either direction, where elsewhere many do.
    """
    back, forth, totals = _reaching(lists.rows, lists.codes, lists.code_count, line.periods)
    known, staying = back / totals.clip(1), forth / totals.clip(1)
    is_low = known < _FALL * known.max()
    if np.count_nonzero(is_low[1:] & ~is_low[:-1]) > _MAX_CHANGES:
        return None
    for period in range(3, PERIODS - 3):
        before, after = period - 1, period + 1
        if (
            min(back[before], forth[after]) >= _MIN_OCCURRENCES
            and known[after] < _FALL * known[before]
            and staying[before] < _FALL * staying[after]
        ):
            return _first_new_time(lists, line, period)
    return None


def is_short_lived(lists: Exploded, line: Timeline, label: str, frozen: LabelScore) -> bool:
    """Whether a model that learns each hour would gain far more than one that is frozen.

    By progressive validation on the training rows: each row is predicted from its IDs' rows of at
    least an hour before, and again from those as old as the `fit` rows are for a `score` row. The
    hour keeps a session from teaching itself.
    """
    end, times = line.training_rows, line.times if line.seconds is None else line.seconds
    hour = (times[-1] - times[0]) / _HOURS_IN_A_LOG if line.seconds is None else _HOUR
    if (age := (times[end - 1] - times[line.fit_rows]) / 2) <= 2 * hour:
        return False
    residuals, start = line.residuals[label][:end], end // 4
    periods, variance = line.periods[start:end], np.square(residuals).mean()

    def gains(lag: float) -> Floats:
        """The fall in loss in each period, to second order."""
        inputs = _past_means(lists.offsets, lists.codes, lists.code_count, times, residuals, lag)
        products = np.bincount(periods, (inputs * residuals)[start:])[periods[0] :]
        squares = np.bincount(periods, np.square(inputs[start:]))[periods[0] :]
        slope = max(products.sum(), 0) / max(squares.sum(), 1e-300)
        return np.asarray((slope * products - slope**2 * squares / 2) / variance)

    hourly, stale = gains(hour), gains(age)
    more = hourly - stale
    entropy = frozen.quality.log_loss / frozen.quality.ne
    known_gain = max(stale.sum(), frozen.score * entropy * (end - start))
    is_clear = more.sum() > _CLEAR_Z * more.std(ddof=1) * len(more) ** 0.5
    return bool(is_clear and hourly.sum() > _FAR_MORE * known_gain)


def _first_new_time(lists: Exploded, line: Timeline, period: int) -> float:
    """The cut that best parts the IDs of the periods before this one from those after it."""
    periods = line.periods[lists.rows]
    is_old, is_new = (
        np.bincount(lists.codes[side], minlength=lists.code_count) > 0
        for side in (periods < period, periods > period + 1)
    )
    votes = (is_old & ~is_new).astype(np.int8) - (is_new & ~is_old)
    return float(line.times[lists.rows[votes[lists.codes].cumsum().argmax() + 1]])


@compiled
def _reaching(rows: Ints, codes: Ints, code_count: int, periods: Ints) -> Ints:
    """For each period: its occurrences of IDs seen two periods before or after, and of all IDs."""
    first, last = np.full(code_count, -1, np.int8), np.zeros(code_count, np.int8)
    for at in range(len(codes)):
        code, period = np.uint32(codes[at]), periods[np.uint32(rows[at])]
        first[code], last[code] = period if first[code] < 0 else first[code], period
    counts = np.zeros((3, PERIODS), np.int64)
    for at in range(len(codes)):
        code, period = np.uint32(codes[at]), periods[np.uint32(rows[at])]
        if code != PLACEHOLDER_CODE:
            counts[0, period] += first[code] <= period - 2
            counts[1, period] += last[code] >= period + 2
            counts[2, period] += 1
    return counts


@compiled
def _past_means(
    offsets: Ints, codes: Ints, code_count: int, times: Floats, residuals: Floats, lag: float
) -> Floats:
    """For each row, the mean over its IDs of their shrunk residuals in rows `lag` older or more."""
    past, means, learned = np.zeros((code_count, 2)), np.zeros(len(residuals)), 0
    for row in range(len(residuals)):
        while times[learned] <= times[row] - lag:
            for at in range(offsets[learned], offsets[learned + 1]):
                past[np.uint32(codes[at]), 0] += residuals[learned]
                past[np.uint32(codes[at]), 1] += residuals[learned] != 0
            learned += 1
        for at in range(offsets[row], offsets[row + 1]):
            code = np.uint32(codes[at])
            means[row] += past[code, 0] / (past[code, 1] + _PRIOR_COUNT)
        means[row] /= offsets[row + 1] - offsets[row]
    return means
