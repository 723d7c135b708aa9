"""Joint searches in this process, with no Spark."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.estimator.joint.arrays import SearchArrays, Stored
from lofar_spark.estimator.joint.fitting.prediction import Training
from lofar_spark.estimator.joint.inputs import put_column
from lofar_spark.estimator.joint.search import Search
from lofar_spark.estimator.lists import binned


class ArrayStore(dict):
    put, get = dict.__setitem__, dict.__getitem__

    def __missing__(self, key):
        raise FileNotFoundError(key)


def in_series(title, work, units):
    return list(map(work, units))


def drawn(logits, seed=1):
    return (np.random.default_rng(seed).logistic(size=len(logits)) < logits).astype(np.int8)


def signs(ids):
    return 2.0 * (np.asarray(ids) % 2) - 1


def searched(
    features,
    labels,
    dense=None,
    base_score=None,
    weights=None,
    backgrounds=None,
    *,
    segments=None,
    store=None,
    spread=in_series,
):
    """The first four fifths of the rows are fitted."""
    rows, fit_rows, dense = (
        np.arange(len(labels), dtype=np.int32),
        len(labels) * 4 // 5,
        dense or {},
    )
    store, numbers = ArrayStore() if store is None else store, dict(dense)
    if base_score is not None:
        store[Stored.PROBABILITIES, "base"], numbers["base"] = (
            {"probabilities": base_score},
            base_score,
        )
    lists = {name: binned(values, rows[:fit_rows], 32) for name, values in numbers.items()}
    columns = {name: pa.chunked_array([column]) for name, column in features.items()}
    lists |= {name: id_lists(column) for name, column in columns.items()}
    facts = {
        name: put_column(store, name, ids, rows, fit_rows, (backgrounds or {}).get(name))
        for name, ids in lists.items()
    }

    weights = np.ones(len(labels)) if weights is None else weights
    search = Search(
        SearchArrays(store, "y"), lambda f, rows: id_lists(columns[f].take(rows)), spread
    )
    members = {name: marks[fit_rows:] for name, marks in (segments or {}).items()}
    training = replace(Training.of(labels, weights, None, fit_rows), members=members)
    base = None if base_score is None else "base"
    return search.run(training, {name: facts[name] for name in features}, list(dense), base)


def by_name(result):
    return {entry.feature: entry for entry in result.entries}
