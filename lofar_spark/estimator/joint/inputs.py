"""Stores what a search needs of one column: its term and, for each label, its background input."""

import hashlib

import numpy as np

from lofar_spark.estimator.background import Background
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.id_space import IdSpace, scattered
from lofar_spark.estimator.joint.arrays import (
    ArrayStore,
    ColumnFacts,
    background_key,
    hot_key,
    ids_key,
    pooled_key,
    term_key,
)
from lofar_spark.estimator.joint.effects import empirical_bayes_ridge
from lofar_spark.estimator.joint.hot_rows import depths_of, hot_lookups, pooling_changes
from lofar_spark.estimator.joint.terms import MIN_OCCURRENCES, frequent_codes, packed
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, Exploded, IdLists, encode
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.metrics import Bools, Floats, Ints, Singles


def put_column(
    store: ArrayStore,
    name: str,
    lists: IdLists,
    rows: Ints,
    fit_rows: int,
    background: Background | None = None,
    is_late: Bools | None = None,
) -> ColumnFacts:
    """`rows` are the sample's `fit` rows, of which there are `fit_rows`, and then its `score` rows.

    The background must not be counted by fold, since it would hold rows of scored groups. Under
    a split by time, `is_late` marks the newest of the `fit` rows.
    """
    coded = encode(lists)
    exploded = coded.explode(rows)
    frequent, scored = frequent_codes(exploded, fit_rows), coded.explode(rows[fit_rows:])
    in_fit = np.bincount(exploded.codes[: exploded.offsets[fit_rows]], minlength=len(coded.ids))
    term = packed(exploded, frequent, None if is_late is None else _new(exploded, in_fit, is_late))
    store.put(ids_key(name), {"ids": coded.ids[frequent]})
    digest = hashlib.sha256(b"".join(values.tobytes() for values in term.values())).hexdigest()

    background = background and background.in_order_of(coded.ids)
    totals, fit_share = _totals(in_fit, background)
    depths = depths_of(coded.ids, in_fit, totals, fit_share)
    is_cold = (totals[scored.codes] < MIN_OCCURRENCES) & (scored.codes != PLACEHOLDER_CODE)
    is_scalar = len(exploded.codes) == len(rows)
    hot = {"ids": coded.ids[depths > 0], "depths": depths[depths > 0]}
    hot |= {"of_codes": np.append(depths[frequent], np.zeros(2, np.int8))}
    store.put(hot_key(name), hot | ({"is_cold": is_cold.view(np.int8)} if is_scalar else {}))

    if background is not None:
        term["has_background"] = np.ones(1, np.int8)
        for label in background.counts:
            inputs, odds = _row_inputs(exploded, fit_rows, in_fit > 0, background.of(label))
            store.put(background_key(name, label), {"inputs": inputs.astype(np.float16)})
            if len(inputs):
                changes = pooling_changes(scored.rows, scored.codes, _shares(scored), depths, odds)
                store.put(pooled_key(name, label), {"changes": changes.astype(np.float16).ravel()})
    store.put(term_key(name), term)
    return ColumnFacts(
        space=IdSpace.of(coded.ids, exploded.codes, len(rows)),
        width=int(term["codes"].max()) + 1,
        digest=digest,
        hot_lookups=hot_lookups(depths, scored.codes),
        distinct=int(np.count_nonzero(in_fit)),
        cold_share=float(is_cold.mean()) if is_scalar else 0.0,
    )


def _new(lists: Exploded, in_fit: Ints, is_late: Bools) -> Bools:
    """Marks the occurrences of IDs that the `fit` rows lack, which need not be like rare ones.

    Their effect is learned from half of the late `fit` rows whose ID the earlier ones lack.
    """
    fit = lists.take(np.arange(len(is_late)))
    is_early = np.bincount(fit.codes[~is_late[fit.rows]], minlength=lists.code_count) > 0
    is_new = in_fit[lists.codes] == 0
    is_new[: len(fit.codes)] = ~is_early[fit.codes] & (scattered(fit.rows.astype(np.int64), 1) == 0)
    return np.asarray(is_new & (lists.codes != PLACEHOLDER_CODE))


def _totals(in_fit: Ints, background: Background | None) -> tuple[Ints, float]:
    """Each ID's count in `fit` and background rows, and the share of all that is in the first."""
    by_label = filter(None, map(background.of, background.counts)) if background else ()
    if (counts := max((own.n for own in by_label), key=np.sum, default=None)) is None:
        return in_fit, 1.0
    return in_fit + counts[:-1], float(in_fit.sum() / (in_fit.sum() + counts.sum()))


def _shares(lists: Exploded) -> Singles:
    """Each occurrence's share of its row's mean."""
    weights = np.ones(len(lists.codes), np.float32) if lists.weights is None else lists.weights
    return np.asarray(weights / np.add.reduceat(weights, lists.offsets[:-1])[lists.rows])


def _row_inputs(
    lists: Exploded, fit_rows: int, in_fit: Bools, counts: IdCounts | None
) -> tuple[Floats, Floats]:
    """Each row's mean background log odds, standardised, and each ID's on the same scale.

    Both are empty if no slope can be fitted.
    """
    if counts is None or not 0 < counts.p.sum() < counts.n.sum():
        return np.empty(0), np.empty(0)
    odds = _log_odds(counts, np.append(in_fit, False))
    inputs = aggregate(odds, lists, "mean")
    # Less variance than this is the rounding of a mean over equal values.
    if inputs[fit_rows:].var() < 1e-20:
        return np.empty(0), np.empty(0)
    deviation = float(inputs.std())
    return (inputs - float(inputs.mean())) / deviation, odds / deviation


def _log_odds(counts: IdCounts, in_fit: Bools) -> Floats:
    """Each ID's log odds ratio to all IDs, shrunk by a beta prior whose strength is fitted.

    Each class is scaled to its plain count, which leaves odds ratios as they are and makes a unit
    of weight about one row's evidence.
    """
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
