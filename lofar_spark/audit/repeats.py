"""Finds rows that are not independent, so that a held-out row's label is known from training."""

from collections.abc import Iterable

import numpy as np

from lofar_spark.estimator.id_space import scattered
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, IdLists
from lofar_spark.metrics import Ints
from lofar_spark.runs.record import Repeats
from lofar_spark.runs.sample import Role, Sample

_MIN_IDS = 20
_SAME_LABEL = 0.05
"""Rows of one ID have one label if they differ at most this share as often as any two rows do."""
_CLEAR_Z = 4.0


def label_fixed_by(lists: IdLists, sample: Sample) -> str | None:
    """A label that many IDs each settle, for `score` rows too, as if it belonged to the ID."""
    coded = lists.coded
    if len(coded.ids) < 2 * _MIN_IDS or np.diff(coded.offsets).max() > 1:
        return None
    codes = coded.explode(np.arange(len(sample), dtype=np.int32)).codes
    for label in sorted(sample.labels.keys() - sample.values.keys()):
        fit, score = (sample.rows(role, label) for role in (Role.FIT, Role.SCORE))
        labels = sample.labels[label]
        known, held_out = (
            np.bincount(2 * codes[rows] + labels[rows], minlength=2 * len(coded.ids)).reshape(-1, 2)
            for rows in (fit, score)
        )
        is_in_both = (known.sum(axis=1) > 0) & (held_out.sum(axis=1) > 0)
        is_in_both[PLACEHOLDER_CODE] = False
        # Each ID counts once, so that a few large ones do not decide.
        before, after = (c[is_in_both, 1] / c[is_in_both].sum(axis=1) for c in (known, held_out))
        if min((after == 0).sum(), (after == 1).sum()) >= _MIN_IDS:
            by_chance = before.mean() * (1 - after.mean()) + after.mean() * (1 - before.mean())
            if (before * (1 - after) + after * (1 - before)).mean() < _SAME_LABEL * by_chance:
                return label
    return None


def repeated_rows(columns: Iterable[tuple[str, Ints]], sample: Sample) -> Repeats | None:
    """Rows that are equal in all `columns`, if their labels agree too often for that to be chance.

    It refines the rows' classes a column at a time, so in a clean log it reads only a few.
    """
    rows, classes, key = np.arange(len(sample)), np.zeros(len(sample), np.int64), []
    for name, hashes in columns:
        finer = scattered(classes ^ hashes[rows], 64).view(np.int64) + 1
        _, numbers, sizes = np.unique(finer, return_inverse=True, return_counts=True)
        if len(sizes) > len(np.unique(classes)):
            key.append(name)
        has_twin = sizes[numbers] > 1
        rows, classes = rows[has_twin], finer[has_twin]
        if not len(rows):
            return None
    numbers = np.unique(classes, return_inverse=True)[1]
    if not key or not any(_labels_agree(numbers, rows, sample, x) for x in sample.labels):
        return None
    sampled = len(sample) / (len(sample) + sample.unsampled_rows)
    return Repeats(key=tuple(key), share=(len(rows) - numbers.max() - 1) / len(sample) / sampled)


def row_hashes(lists: IdLists) -> Ints:
    sums = np.append(0, scattered(lists.ids + 1, 64).view(np.int64).cumsum())
    return np.asarray(np.diff(sums[lists.offsets]))


def _labels_agree(classes: Ints, rows: Ints, sample: Sample, label: str) -> bool:
    """Whether the twins of the rarer class's rows are mostly of that class, and in another role."""
    labels = sample.labels[label]
    is_rare = labels == (np.mean(labels == 1) < np.mean(labels == 0))
    order = np.argsort(classes, kind="stable")
    pairs = np.flatnonzero(np.diff(classes[order]) == 0)
    one, other = rows[order[pairs]], rows[order[pairs + 1]]
    both, either = (is_rare[one] & is_rare[other]).sum(), (is_rare[one] | is_rare[other]).sum()
    is_split = (sample.roles[one] != sample.roles[other]).any()
    by_chance = either * is_rare.mean() / (2 - is_rare.mean())
    return bool(
        is_split and 2 * both > either and both - by_chance > _CLEAR_Z * (by_chance + 1) ** 0.5
    )
