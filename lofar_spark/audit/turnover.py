"""Finds the features whose IDs come and go, in ways to which one cut in time is unfair."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lofar_spark.audit.leaks import commonest
from lofar_spark.audit.timeline import PERIODS, Timeline
from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.flags import Flag
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, Exploded, count_codes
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
_MIN_NATS = 2.0
"""A smaller gain is within two standard errors of none, and needs no second learner."""
_MEDIAN_Z, _SURE_Z = 0.6745, 6.0
_LOST, _WINDOW = 0.3, 4
"""IDs have a new meaning if, so many periods on, their past predicts under this share as well."""


@dataclass(frozen=True)
class _Learner:
    """Progressive validation: each training row is predicted from its IDs' older rows.

    `sums` has, for each period, the sums of products and of squares in a regression of the
    `residuals` on those `predictions`.
    """

    predictions: Floats
    residuals: Floats
    sums: Floats

    @classmethod
    def of(cls, lists: Exploded, line: Timeline, label: str, lag: float) -> "_Learner":
        residuals, starts = line.residuals[label], line.periods[line.periods < line.training_rows]
        middles = (line.batches[:-1] + line.batches[1:]) // 2
        known = np.searchsorted(line.hours, line.hours[middles] - lag, "right")
        bounds = lists.offsets[line.batches[1:]], lists.offsets[known]
        past = _past_sums(lists.rows, lists.codes, lists.code_count, residuals, *bounds)
        past /= np.diff(lists.offsets[: len(past) + 1])
        sums = [np.add.reduceat(past * other, starts) for other in (residuals, past)]
        return cls(past, residuals, np.array(sums))

    def gains(self, first_period: int) -> Floats:
        """The fall in loss in each period, to second order."""
        products, squares = self.sums[:, first_period:]
        slope = max(products.sum(), 0) / max(squares.sum(), 1e-300)
        return np.asarray(slope * products - slope**2 * squares / 2)


def turnover_of(
    lists: Exploded, line: Timeline, scores: Mapping[str, LabelScore]
) -> Iterator[Doubt]:
    """An hour's lag keeps a session from teaching itself."""
    # An ID for "unknown" outlasts a new salt, and would hide that all the others changed.
    top, share = commonest(lists.codes, lists.code_count)
    for ignored in (PLACEHOLDER_CODE, top) if share > _DOMINANT else (PLACEHOLDER_CODE,):
        if (time := _time_of_new_ids(lists, line, ignored)) is not None:
            yield Doubt(flag=Flag.IDS_CHANGED, time=time)
            return
    for label, frozen in scores.items():
        hourly = _Learner.of(lists, line, label, lag=1.0)
        if (row := _row_of_new_meaning(hourly, line)) is not None:
            yield Doubt(flag=Flag.IDS_CHANGED, time=float(line.times[row]))
            return
        if not line.is_refreshed and _is_short_lived(lists, line, label, hourly, frozen):
            yield Doubt(flag=Flag.SHORT_LIVED)
            return


def _time_of_new_ids(lists: Exploded, line: Timeline, ignored: int) -> float | None:
    """When most IDs were replaced at once, as by a new spelling or salt. It reads no label.

    Around such a time few IDs reach across, in either direction, where elsewhere many do.
    """
    starts = lists.offsets[line.periods]
    back, forth, totals = _reaching(lists.codes, lists.code_count, starts, ignored)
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
            return float(line.times[_first_new_row(lists, starts[period], starts[period + 2])])
    return None


def _row_of_new_meaning(learner: _Learner, line: Timeline) -> int | None:
    """Where the IDs stay but their past stops predicting, as when buckets get a new hash."""
    if (sums := learner.sums).shape[1] < 2 * _WINDOW:
        return None
    # The rows of a session are not independent, which shows in the steps between periods.
    spread = max(1, np.median(np.abs(_falls(sums, 1)[2])) / _MEDIAN_Z)
    before, after, z = _falls(sums, _WINDOW)
    z *= after < _LOST * before
    if z.max() < _SURE_Z * spread:
        return None
    rows = slice(*line.periods[[z.argmax(), z.argmax() + 2 * _WINDOW]])
    past = learner.predictions[rows]
    evidence = past * (learner.residuals[rows] - before[z.argmax()] / 2 * past)
    return int(rows.start + evidence.cumsum().argmax())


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
    first = end // 4 * PERIODS // len(line.rows)
    fresh, entropy = hourly.gains(first), frozen.quality.log_loss / frozen.quality.ne
    known_gain = frozen.score * entropy * (end - line.periods[first])
    if fresh.sum() <= max(_FAR_MORE * known_gain, _MIN_NATS):
        return False
    stale = _Learner.of(lists, line, label, age).gains(first)
    more = fresh - stale
    is_clear = more.sum() > _CLEAR_Z * more.std(ddof=1) * len(more) ** 0.5
    return bool(is_clear and fresh.sum() > _FAR_MORE * stale.sum())


def _first_new_row(lists: Exploded, start: int, stop: int) -> int:
    """The cut that best parts the IDs that occur before `start` from those from `stop` on."""
    is_old, is_new = (
        count_codes(side, lists.code_count) > 0
        for side in (lists.codes[:start], lists.codes[stop:])
    )
    votes = (is_old & ~is_new).astype(np.int8) - (is_new & ~is_old)
    return int(lists.rows[votes[lists.codes].cumsum(dtype=np.int32).argmax() + 1])


@compiled
def _reaching(codes: Ints, code_count: int, starts: Ints, ignored: int) -> Ints:
    """For each period: its occurrences of IDs seen two periods before or after, and of all IDs."""
    # An ID has a bit for each period in which it occurs.
    seen = np.zeros(code_count, np.int64)
    for period in range(PERIODS):
        for code in codes[starts[period] : starts[period + 1]]:
            seen[np.uint32(code)] |= 1 << period
    seen[PLACEHOLDER_CODE] = seen[ignored] = 0
    counts = np.zeros((3, PERIODS), np.int64)
    for period in range(PERIODS):
        earlier, later = (1 << max(period - 1, 0)) - 1, -1 << period + 2
        back = forth = total = 0
        for code in codes[starts[period] : starts[period + 1]]:
            back += seen[np.uint32(code)] & earlier != 0
            forth += seen[np.uint32(code)] & later != 0
            total += seen[np.uint32(code)] != 0
        counts[:, period] = back, forth, total
    return counts


@compiled
def _past_sums(
    rows: Ints, codes: Ints, code_count: int, residuals: Floats, ends: Ints, known: Ints
) -> Floats:
    """For each row, the sum of its IDs' shrunk mean residuals.

    Batch i ends at the occurrence `ends[i]`, and learns from those before `known[i]`.
    """
    past, sums = np.zeros((code_count, 2)), np.zeros(len(residuals))
    learned = predicted = 0
    for batch in range(len(ends)):
        for at in range(np.uint32(learned), np.uint32(known[batch])):
            code, residual = np.uint32(codes[at]), residuals[np.uint32(rows[at])]
            past[code, 0] += residual
            past[code, 1] += residual != 0
        for at in range(np.uint32(predicted), np.uint32(ends[batch])):
            total, count = past[np.uint32(codes[at]), 0], past[np.uint32(codes[at]), 1]
            sums[np.uint32(rows[at])] += (count >= _MIN_PAST) * total / (count + _PRIOR_COUNT)
        learned, predicted = known[batch], ends[batch]
    return sums
