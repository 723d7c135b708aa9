"""Stores what a search needs of one column: its term and, for each label, its background input."""

import hashlib

import numpy as np

from lofar_spark.estimator.aggregate import aggregate
from lofar_spark.estimator.background import Background
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.id_space import IdSpace
from lofar_spark.estimator.joint.arrays import (
    ArrayStore,
    ColumnFacts,
    background_key,
    ids_key,
    term_key,
)
from lofar_spark.estimator.joint.effects import empirical_bayes_ridge
from lofar_spark.estimator.joint.terms import frequent_codes, packed
from lofar_spark.estimator.lists import Exploded, IdLists, encode
from lofar_spark.metrics import Bools, Floats, Ints


def put_column(
    store: ArrayStore,
    name: str,
    lists: IdLists,
    rows: Ints,
    fit_rows: int,
    background: Background | None = None,
) -> ColumnFacts:
    """`rows` are the sample's `fit` rows, of which there are `fit_rows`, and then its `score` rows.

    The background must not be counted by fold, since it would hold rows of scored groups.
    """
    coded = encode(lists)
    exploded = coded.explode(rows)
    frequent = frequent_codes(exploded, fit_rows)
    term = packed(exploded, frequent)
    store.put(ids_key(name), {"ids": coded.ids[frequent]})
    digest = hashlib.sha256(b"".join(values.tobytes() for values in term.values())).hexdigest()
    if background is not None:
        background = background.in_order_of(coded.ids)
        term["has_background"] = np.ones(1, np.int8)
        for label in background.counts:
            inputs = _row_inputs(exploded, fit_rows, background.of(label))
            store.put(background_key(name, label), {"inputs": inputs.astype(np.float16)})
    store.put(term_key(name), term)
    return ColumnFacts(
        IdSpace.of(coded.ids, exploded.codes, len(rows)), int(term["codes"].max()) + 1, digest
    )


def _row_inputs(lists: Exploded, fit_rows: int, counts: IdCounts | None) -> Floats:
    """Each row's mean background log odds, standardised. It is empty if no slope can be fitted."""
    if counts is None or not 0 < counts.p.sum() < counts.n.sum():
        return np.empty(0)
    in_fit = np.zeros(len(counts.n), np.bool_)
    in_fit[lists.codes[: lists.offsets[fit_rows]]] = True
    inputs = aggregate(_log_odds(counts, in_fit), lists, "mean")
    # Less variance than this is the rounding of a mean over equal values.
    if inputs[fit_rows:].var() < 1e-20:
        return np.empty(0)
    return (inputs - float(inputs.mean())) / float(inputs.std())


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
