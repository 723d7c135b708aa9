"""Finds rows that are not independent, so that a held-out row's label is known from training."""

from collections.abc import Iterable

import numpy as np

from lofar_spark.columns.name_words import is_id
from lofar_spark.estimator.id_space import scattered
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, IdLists
from lofar_spark.metrics import Ints
from lofar_spark.runs.record import Repeats
from lofar_spark.runs.sample import Role, Sample

_MIN_IDS = 20
_SAME_LABEL = 0.05
"""Rows of one ID have one label if they differ at most this share as often as any two rows do."""
_CLEAR_Z, _ALIKE = 4.0, 0.9
_MAX_DELIVERIES = 10
"""More equal rows than this are a common pattern, such as a row in which all is missing."""
_THIN = 0.1
"""A sample of less of the source holds few twins, though the other rows hold many of its own."""


def label_fixed_by(name: str, lists: IdLists, sample: Sample) -> str | None:
    """A label that many IDs each settle, for `score` rows too, as if it belonged to the ID.

    A number from which the label was cut is no ID. It is left to be found as a leak.
    """
    coded = lists.coded
    if len(coded.ids) < 2 * _MIN_IDS or np.diff(coded.offsets).max() > 1:
        return None
    codes = coded.first_codes(np.arange(len(sample), dtype=np.int32))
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
        switches = np.abs(np.diff(after[np.argsort(coded.ids[is_in_both])])).sum()
        is_cut = switches < _MIN_IDS / 4 and not is_id(name)
        if min((after == 0).sum(), (after == 1).sum()) >= _MIN_IDS and not is_cut:
            by_chance = before.mean() * (1 - after.mean()) + after.mean() * (1 - before.mean())
            if (before * (1 - after) + after * (1 - before)).mean() < _SAME_LABEL * by_chance:
                return label
    return None


def repeated_rows(columns: Iterable[tuple[str, Ints]], sample: Sample) -> Repeats | None:
    """Rows that are equal in all `columns` and in their time, if their labels are equal too.

    It refines the rows' classes a column at a time, so in a clean log it reads only a few.
    """
    rows, classes, key = np.arange(len(sample)), np.zeros(len(sample), np.int64), []
    if sample.times is not None:
        classes = sample.times.view(np.int64)
    for name, hashes in columns:
        finer = scattered(classes ^ hashes[rows], 64).view(np.int64) + 1
        _, numbers, sizes = np.unique(finer, return_inverse=True, return_counts=True)
        if len(sizes) > len(np.unique(classes)):
            key.append(name)
        has_twin = sizes[numbers] > 1
        rows, classes = rows[has_twin], finer[has_twin]
        if not len(rows):
            return None
    _, numbers, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    order = np.argsort(numbers, kind="stable")
    order = order[sizes[numbers[order]] <= _MAX_DELIVERIES]
    pairs = np.flatnonzero(np.diff(numbers[order]) == 0)
    one, other = rows[order[pairs]], rows[order[pairs + 1]]
    if not len(pairs):
        return None
    sampled = len(sample) / (len(sample) + sample.unsampled_rows)
    alike, asked, by_chance = np.array([_agreement(one, other, sample, x) for x in sample.labels]).T
    is_clear = (alike >= _ALIKE * asked) & (alike - by_chance > _CLEAR_Z * (by_chance + 1) ** 0.5)
    is_shown = is_clear.any() and (sample.roles[one] != sample.roles[other]).any()
    # Under a split by time, no other row is learned from that is as new as a held-out one.
    may_be = sampled < _THIN and sample.times is None and (alike == asked).all()
    share = len(pairs) / len(sample) / sampled
    return Repeats(key=tuple(key), share=share) if key and (is_shown or may_be) else None


def row_hashes(lists: IdLists) -> Ints:
    coded = lists.coded
    sums = np.zeros(len(coded.codes) + 1, np.int64)
    sums[1:] = scattered(coded.ids + 1, 64).view(np.int64)[coded.codes]
    return np.asarray(np.diff(sums.cumsum(out=sums)[coded.offsets]))


def _agreement(one: Ints, other: Ints, sample: Sample, label: str) -> tuple[int, int, float]:
    """Counts the pairs with a label other than the commonest: equal, all, and equal by chance."""
    truth = sample.values.get(label, sample.labels[label])
    _, values, counts = np.unique(truth, return_inverse=True, return_counts=True)
    is_asked = (values[one] != counts.argmax()) | (values[other] != counts.argmax())
    both = np.square(counts / len(truth))
    chance = (both.sum() - both.max()) / (1 - both.max())
    alike = is_asked & (values[one] == values[other])
    return alike.sum(), is_asked.sum(), chance * is_asked.sum()
