"""A task as one number for each row and feature, for models that have no embeddings."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from lofar_spark.estimator.counts import count_ids
from lofar_spark.estimator.extensions.background_k import k_for_fractions
from lofar_spark.estimator.extensions.background_rates import LearnedCounts, rates_with_background
from lofar_spark.estimator.lists import IdLists, encode
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.estimator.lofar.choice_of_k import choose_k
from lofar_spark.estimator.lofar.neighbors import pooled_by_frequency
from lofar_spark.estimator.lofar.rates import backed_off_rates
from lofar_spark.metrics import Floats, Ints, Outcomes
from lofar_spark.runs.manifest import column_key
from lofar_spark.runs.sample import Role, Split
from lofar_spark.runs.shards import Shards
from lofar_spark.runs.targets import rows_and_targets
from lofar_training.task import Task

Encoding = Literal["rate", "code"]


@dataclass(frozen=True)
class Tabular:
    """`inputs` [N, F + dense columns] begin with the task's features, in its order."""

    inputs: np.ndarray
    outcomes: Outcomes


def tabular(task: Task, encoding: Encoding) -> Tabular:
    """Builds the table. Rates are learned on `fit` rows, so with rates it has `score` rows only."""
    shards, sample = task.shards, task.shards.sample
    stored = _training_column(shards, shards.manifest.order.key).to_numpy()
    place_of = np.zeros(len(sample), np.int32)
    place_of[stored] = np.arange(len(stored))

    coded = {
        feature
        for feature, key in task.columns.items()
        if encoding == "code" and len(_training_column(shards, key).values) == len(stored)
    }
    rows = sample.rows(Role.SCORE, task.label)
    if coded.issuperset(task.features):
        rows = Split.TRAIN.rows(sample, task.label)
    dense = [column_key(column.key, column.name) for column in shards.manifest.dense]
    inputs = np.empty((len(rows), len(task.features) + len(dense)), np.float32, order="F")
    for index, (feature, key) in enumerate(task.columns.items()):
        if feature in coded:
            inputs[:, index] = _training_column(shards, key).values.to_numpy()[place_of[rows]]
        else:
            inputs[:, index] = _standardised(_held_out_rates(task, feature, place_of))
    for index, key in enumerate(dense, start=len(task.features)):
        inputs[:, index] = np.nan_to_num(_training_column(shards, key).to_numpy())[place_of[rows]]
    return Tabular(inputs, sample.outcomes(task.label, rows))


def _training_column(shards: Shards, column: str) -> pa.Array:
    numbers = shards.manifest.order.shards[Split.TRAIN]
    return pa.concat_arrays([shards.read(column, shard) for shard in numbers])


def _held_out_rates(task: Task, feature: str, place_of: Ints) -> Floats:
    """LO-FAR's predictions for the labelled `score` rows, with embedding rows as the IDs."""
    rows, targets = rows_and_targets(task.shards.sample)
    target, column = targets[task.label], _training_column(task.shards, task.columns[feature])
    ids = IdLists(column.offsets.to_numpy(), column.values.to_numpy().astype(np.int64))
    if key := task.weight_columns.get(feature):
        ids = replace(ids, weights=_training_column(task.shards, key).values.to_numpy())
    lists = encode(ids)
    fit, score = (lists.explode(place_of[chosen]) for chosen in (rows.fit, rows.score))
    if fit.weights is None and target.fractions is None:
        counts = count_ids(fit, target.fit_labels, target.fit_weights)
        k = choose_k(counts, fit.tally, target.fit_labels)
        rates = backed_off_rates(counts, pooled_by_frequency(counts, k), k, counts.prior)
    else:
        learned = LearnedCounts.of(fit, target.fit_labels, target, None)
        k = k_for_fractions(learned, fit, target.fit_labels, target)
        rates = rates_with_background(lists.ids, learned, k, by_id=False)
    return aggregate(rates, score, "mean").compress(target.scored)


def _standardised(rates: Floats) -> Floats:
    """Standardises rates. Unscaled, the lasso would give each a coefficient near 1."""
    # Rounding errors of a mean over equal rates must not be blown up into a feature.
    rounded = rates.astype(np.float32).astype(np.float64)
    scores: Floats = (rounded - rounded.mean()) / (rounded.std() if np.ptp(rounded) else 1)
    return scores
