"""Stores what a search needs of one column: its term and, for each label, its background input."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np

from lofar_spark.estimator.background import Background
from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.id_space import IdSpace, scattered
from lofar_spark.estimator.joint.arrays import ArrayStore, ColumnFacts, Stored, Vocabulary
from lofar_spark.estimator.joint.fitting.effects import empirical_bayes_ridge
from lofar_spark.estimator.joint.fitting.terms import MIN_OCCURRENCES, Term, frequent_codes
from lofar_spark.estimator.joint.hot_rows import depths_of, hot_lookups, pooling_changes
from lofar_spark.estimator.joint.judging.covariance import covariance_of
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, Exploded, IdLists, count_codes
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.estimator.period_counts import Cells
from lofar_spark.estimator.rows import Lessons, PooledRows
from lofar_spark.metrics import Bools, Floats, Ints

_HALF_LIVES = (np.inf, 256, 64, 16, 4, 1)
"""In periods. Effects may drift, and a network forgets, so the fitted rows choose a memory."""
_CHANCE_Z = 2.0


@dataclass(frozen=True)
class Refresh:
    """Under `--refresh`, a feature's input is the effects that all earlier periods teach.

    It holds the period of each searched row, and what those rows teach each label.
    """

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


def put_column(
    store: ArrayStore,
    name: str,
    lists: IdLists,
    rows: Ints,
    fit_rows: int,
    background: Background | None = None,
    is_late: Bools | None = None,
    pooled_rows: Mapping[str, PooledRows] | None = None,
    refresh: Refresh | None = None,
) -> ColumnFacts:
    """`rows` are the sample's `fit` rows, of which there are `fit_rows`, and then held-out ones.

    The background must not be counted by fold, since it would hold rows of scored groups. Under
    a split by time, `is_late` marks the newest of the `fit` rows. `pooled_rows` describes the
    `rows` for each label.
    """
    coded, exploded = lists.coded, lists.coded.explode(rows)
    ids, parts = coded.ids, np.split(exploded.codes, [exploded.offsets[fit_rows]])
    in_fit, in_scored = (count_codes(codes, len(ids)) for codes in parts)
    frequent = frequent_codes(exploded, fit_rows)
    term = Term.of(exploded if is_late is None else _with_new_ids(exploded, is_late), frequent)
    marked = {"has_background": np.ones(1, np.int8)} if background or refresh else {}
    store.put((Stored.TERM, name), term.packed() | marked)

    background = background and background.in_order_of(ids)
    totals, fit_share = _totals(in_fit, background)
    depths = depths_of(ids, in_fit, totals, fit_share)
    scalars = parts[1] if len(exploded.codes) == len(rows) else parts[1][:0]
    is_cold = (totals[scalars] < MIN_OCCURRENCES) & (scalars != PLACEHOLDER_CODE)
    own = ids[frequent], np.append(depths[frequent], np.zeros(2, np.int8))
    vocabulary = Vocabulary(*own, ids[depths > 0], depths[depths > 0], is_cold.view(np.int8))
    store.put((Stored.VOCABULARY, name), vocabulary._asdict())

    if refresh:
        cells, by_cell, effects = refresh.effects(
            exploded, fit_rows, background.by_period if background else {}
        )
        _put_inputs(store, name, by_cell, fit_rows, depths[cells.codes], effects)
    elif background:
        odds = {
            x: _log_odds(background.of(x), np.append(in_fit > 0, False)) for x in background.counts
        }
        _put_inputs(store, name, exploded, fit_rows, depths, odds)
    judged = {}
    for label, counted in (background.pooled if background else {}).items():
        if pooled_rows and (found := covariance_of(exploded, pooled_rows[label], counted)):
            covariance, of_rows = found
            figures, judged[label] = np.array(astuple(covariance)), covariance.value
            arrays = {"covariance": figures, "effects": of_rows.astype(np.float16)}
            store.put((Stored.JUDGED, name, label), arrays)
    digest = hashlib.sha256(term.marks.data)
    digest.update(term.codes.data)
    return ColumnFacts(
        space=IdSpace.of_counts(ids, in_fit + in_scored, len(rows)),
        width=term.width,
        digest=digest.hexdigest(),
        hot_lookups=hot_lookups(depths, in_scored),
        distinct=int(np.count_nonzero(in_fit)),
        cold_share=int(is_cold.sum()) / max(len(is_cold), 1),
        judged=judged,
        is_refreshed=bool(refresh),
    )


def _with_new_ids(lists: Exploded, is_late: Bools) -> Exploded:
    """Gives one more code to the IDs that the `fit` rows lack, which need not be like rare ones.

    Their effect is learned from half of the late `fit` rows whose ID the earlier ones lack.
    """
    # The periods are the early `fit` rows, the late ones and the `score` rows.
    periods = np.full(len(lists.offsets) - 1, 2, np.int8)
    periods[: len(is_late)] = is_late
    may_be_new, late = periods > 0, np.flatnonzero(is_late)
    may_be_new[late] = scattered(late, 1) == 0
    codes = _recoded(lists.rows, lists.codes, lists.code_count, periods, may_be_new)
    return replace(lists, codes=codes)


@compiled
def _recoded(rows: Ints, codes: Ints, code_count: int, periods: Ints, may_be_new: Bools) -> Ints:
    earliest, recoded = np.full(code_count, periods.max(), np.int8), codes.copy()
    earliest[PLACEHOLDER_CODE] = 0
    for at in range(len(codes)):
        code = np.uint32(codes[at])
        earliest[code] = min(earliest[code], periods[np.uint32(rows[at])])
    for at in range(len(codes)):
        row = np.uint32(rows[at])
        if may_be_new[row] & (earliest[np.uint32(codes[at])] == periods[row]):
            recoded[at] = code_count
    return recoded


def _totals(in_fit: Ints, background: Background | None) -> tuple[Ints, float]:
    """Each ID's count in `fit` and background rows, and the share of all that is in the first."""
    by_label = filter(None, map(background.of, background.counts)) if background else ()
    if (counts := max((own.n for own in by_label), key=np.sum, default=None)) is None:
        return in_fit, 1.0
    return in_fit + counts[:-1], float(in_fit.sum() / (in_fit.sum() + counts.sum()))


def _put_inputs(
    store: ArrayStore,
    name: str,
    lists: Exploded,
    fit_rows: int,
    depths: Ints,
    by_label: Mapping[str, Floats | None],
) -> None:
    """Stores each row's mean effect, standardised, or nothing if no slope could be fitted to it."""
    held_out = np.arange(fit_rows, len(lists.offsets) - 1, dtype=np.int32)
    scored = Term.of(lists.take(held_out), np.arange(lists.code_count))
    for label, effects in by_label.items():
        inputs = np.zeros(fit_rows + 1) if effects is None else aggregate(effects, lists, "mean")
        # Less variance than this is the rounding of a mean over equal values.
        if effects is None or inputs[fit_rows:].var() < 1e-20:
            store.put((Stored.INPUTS, name, label), {"inputs": np.empty(0, np.float16)})
            continue
        deviation = float(inputs.std())
        inputs = (inputs - float(inputs.mean())) / deviation
        store.put((Stored.INPUTS, name, label), {"inputs": inputs.astype(np.float16)})
        changes = pooling_changes(scored, depths, effects / deviation).astype(np.float16)
        store.put((Stored.INPUT_CHANGES, name, label), {"changes": changes.ravel()})


def _log_odds(counts: IdCounts | None, in_fit: Bools) -> Floats | None:
    """Each ID's log odds ratio to all IDs, shrunk by a beta prior whose strength is fitted.

    Each class is scaled to its plain count, which leaves odds ratios as they are and makes a unit
    of weight about one row's evidence.
    """
    if counts is None or not 0 < counts.p.sum() < counts.n.sum():
        return None
    counts = counts.over(float(counts.weighted_n.max()) / int(counts.n.max()))
    positives = _with_total(counts.weighted_p, counts.p)
    negatives = _with_total((counts.weighted_n - counts.weighted_p).clip(0), counts.n - counts.p)
    rate = float(counts.p.sum()) / int(counts.n.sum())
    n = (positives + negatives)[in_fit]
    ridge = empirical_bayes_ridge(positives[in_fit] - rate * n, n * rate * (1 - rate), 1.0)
    strength = ridge / (rate * (1 - rate))
    return np.log1p(positives / (strength * rate)) - np.log1p(negatives / (strength * (1 - rate)))


def _with_total(weighted: Floats, plain: np.ndarray) -> Floats:
    total = float(weighted.sum())
    return weighted / total * float(plain.sum()) if total > 0 else plain.astype(np.float64)
