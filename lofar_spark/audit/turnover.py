"""Finds the features whose IDs come and go, in ways to which one cut in time is unfair."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lofar_spark.audit.leaks import commonest
from lofar_spark.audit.timeline import PERIODS, Timeline
from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.flags import Flag
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, Exploded
from lofar_spark.estimator.results import LabelScore
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.record import Doubt

_FALL, _MIN_OCCURRENCES = 0.5, 50
_MAX_CHANGES = 2
"""IDs that change more often than this, as under a daily salt, turn over steadily."""
_DOMINANT = 0.2

_PRIOR_COUNT = 30.0
"""Shrinks an ID's mean residual. A slope is fitted afterwards, so the value matters little."""
_MIN_PAST = 3
"""An ID with fewer past rows teaches nothing, since they may be copies of the row itself."""
_FAR_MORE, _CLEAR_Z = 2.0, 4.0
_MEDIAN_Z, _SURE_Z = 0.6745, 6.0
_LOST, _WINDOW = 0.3, 4
"""IDs have a new meaning if, so many periods on, their past predicts under this share as well."""


@dataclass(frozen=True)
class _Learner:
    """Progressive validation: each training row is predicted from its IDs' older rows.

    `products` and `squares` are each row's part in a regression of the residual on that prediction,
    in units of the residuals' variance.
    """

    products: Floats
    squares: Floats
    periods: Ints

    @classmethod
    def of(cls, lists: Exploded, line: Timeline, label: str, lag: float) -> "_Learner":
        residuals = line.residuals[label][: line.training_rows]
        past = _past_means(lists.offsets, lists.codes, lists.code_count, line.hours, residuals, lag)
        scaled = past / max(np.square(residuals).mean(), 1e-300)
        return cls(scaled * residuals, scaled * past, line.periods[: line.training_rows])

    def sums(self) -> Floats:
        return np.array([np.bincount(self.periods, own) for own in (self.products, self.squares)])

    def gains(self, first_period: int) -> Floats:
        """The fall in loss in each period, to second order."""
        products, squares = self.sums()[:, first_period:]
        slope = max(products.sum(), 0) / max(squares.sum(), 1e-300)
        return np.asarray(slope * products - slope**2 * squares / 2)


def turnover_of(
    lists: Exploded, line: Timeline, scores: Mapping[str, LabelScore]
) -> Iterator[Doubt]:
    """An hour's lag keeps a session from teaching itself."""
    # An ID for "unknown" outlasts a new salt, and would hide that all the others changed.
    top = commonest(lists.codes)
    for ignored in (PLACEHOLDER_CODE, top)[: 1 + bool(np.mean(lists.codes == top) > _DOMINANT)]:
        if (time := _time_of_new_ids(lists, line, ignored)) is not None:
            yield Doubt(flag=Flag.IDS_CHANGED, time=time)
            return
    for label, frozen in scores.items():
        hourly = _Learner.of(lists, line, label, lag=1.0)
        if (row := _row_of_new_meaning(hourly)) is not None:
            yield Doubt(flag=Flag.IDS_CHANGED, time=float(line.times[row]))
            return
        if _is_short_lived(lists, line, label, hourly, frozen):
            yield Doubt(flag=Flag.SHORT_LIVED)
            return


def _time_of_new_ids(lists: Exploded, line: Timeline, ignored: int) -> float | None:
    """When most IDs were replaced at once, as by a new spelling or salt. It reads no label.

    Around such a time few IDs reach across, in either direction, where elsewhere many do.
    """
    back, forth, totals = _reaching(
        lists.rows, lists.codes, lists.code_count, line.periods, ignored
    )
    known, staying = back / totals.clip(1), forth / totals.clip(1)
    is_low = known < _FALL * known.max()
    if np.count_nonzero(is_low[1:] & ~is_low[:-1]) > _MAX_CHANGES:
        return None
    for period in range(4, PERIODS - 3):
        before, after = period - 1, period + 1
        if (
            min(back[before], forth[after]) >= _MIN_OCCURRENCES
            and known[after] < _FALL * known[before - 1 : period].min()
            and staying[before] < _FALL * staying[after]
        ):
            return _first_new_time(lists, line, period)
    return None


def _row_of_new_meaning(learner: _Learner) -> int | None:
    """Where the IDs stay but their past stops predicting, as when buckets get a new hash."""
    if (sums := learner.sums()).shape[1] < 2 * _WINDOW:
        return None
    # The rows of a session are not independent, which shows in the steps between periods.
    spread = max(1, np.median(np.abs(_falls(sums, 1)[2])) / _MEDIAN_Z)
    before, after, z = _falls(sums, _WINDOW)
    z *= after < _LOST * before
    if z.max() < _SURE_Z * spread:
        return None
    start, stop = np.searchsorted(learner.periods, [z.argmax(), z.argmax() + 2 * _WINDOW])
    evidence = learner.products - before[z.argmax()] / 2 * learner.squares
    return int(start + evidence[start:stop].cumsum().argmax())


def _falls(sums: Floats, periods: int) -> tuple[Floats, Floats, Floats]:
    """The slopes in so many periods before and after each one's start, and the z of their gap."""
    products, squares = (np.convolve(own, np.ones(periods), "valid") for own in sums)
    slopes, variances = products / squares.clip(1e-300), 1 / squares.clip(1e-300)
    before, after = slopes[:-periods], slopes[periods:]
    return before, after, (before - after) / np.sqrt(variances[:-periods] + variances[periods:])


def _is_short_lived(
    lists: Exploded, line: Timeline, label: str, hourly: _Learner, frozen: LabelScore
) -> bool:
    """Whether a model that learns each hour would gain far more than one that is frozen.

    The second learner's past is as old as the `fit` rows are for a `score` row.
    """
    end = line.training_rows
    if (age := (line.hours[end - 1] - line.hours[line.fit_rows]) / 2) <= 2:
        return False
    first = line.periods[end // 4]
    fresh, stale = hourly.gains(first), _Learner.of(lists, line, label, age).gains(first)
    more = fresh - stale
    entropy = frozen.quality.log_loss / frozen.quality.ne
    known_gain = max(stale.sum(), frozen.score * entropy * (hourly.periods >= first).sum())
    is_clear = more.sum() > _CLEAR_Z * more.std(ddof=1) * len(more) ** 0.5
    return bool(is_clear and fresh.sum() > _FAR_MORE * known_gain)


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
def _reaching(rows: Ints, codes: Ints, code_count: int, periods: Ints, ignored: int) -> Ints:
    """For each period: its occurrences of IDs seen two periods before or after, and of all IDs."""
    first, last = np.full(code_count, -1, np.int8), np.zeros(code_count, np.int8)
    for at in range(len(codes)):
        code, period = np.uint32(codes[at]), periods[np.uint32(rows[at])]
        first[code], last[code] = period if first[code] < 0 else first[code], period
    counts = np.zeros((3, PERIODS), np.int64)
    for at in range(len(codes)):
        code, period = np.uint32(codes[at]), periods[np.uint32(rows[at])]
        if codes[at] != PLACEHOLDER_CODE and codes[at] != ignored:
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
            total, count = past[np.uint32(codes[at]), 0], past[np.uint32(codes[at]), 1]
            means[row] += (count >= _MIN_PAST) * total / (count + _PRIOR_COUNT)
        means[row] /= offsets[row + 1] - offsets[row]
    return means
