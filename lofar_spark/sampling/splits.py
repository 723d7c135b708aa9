"""Gives each sampled row its role (the paper's stage 2)."""

import numpy as np

from lofar_spark.config.rank import Shares
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.sample import TRAIN


def assign_roles(
    identities: Ints,
    strata: Ints,
    shares: Shares,
    times: Floats | None = None,
    groups: Ints | None = None,
    given: Ints | None = None,
) -> Ints:
    """One entry a row. `given` indexes `SPLIT_NAMES`, and `groups` are numbered in hash order."""
    sizes = np.array([shares.fit, shares.score, shares.validation, shares.test])
    if times is not None:
        order = np.lexsort((identities, times))
        return _cut(order, _between_times(times[order], sizes), identities, times)
    if groups is not None:
        return _cut(np.argsort(groups), sizes, groups)
    if given is None:
        return _stratified(identities, strata, sizes)
    roles, is_train = given.astype(np.int8), given == TRAIN
    if is_train.any():
        roles[is_train] = _stratified(identities[is_train], strata[is_train], sizes[:2])
    return roles


def assign_folds(identities: Ints, strata: Ints, groups: Ints | None, count: int) -> Ints:
    """Cuts rows into equal parts. Those that would share a role share a fold."""
    if groups is not None:
        return _cut(np.argsort(groups), np.ones(count), groups)
    return _stratified(identities, strata, np.ones(count))


def _between_times(times: Floats, shares: Floats) -> Floats:
    """Moves each cut to where the time changes, so that a day is not on both sides of it.

    A cut stays if that would take half the rows on either side.
    """
    changes, sizes, start = _run_starts(times), shares.astype(float), 0.0
    for role in range(len(shares)):
        left = len(times) - start
        wanted = left * shares[role] / max(shares[role:].sum(), 1e-300)
        nearest = changes[np.abs(changes - start - wanted).argmin()] - start
        is_near = 2 * abs(nearest - wanted) < min(wanted, left - wanted)
        sizes[role] = nearest if is_near else wanted
        start += sizes[role]
    return sizes


def _stratified(identities: Ints, strata: Ints, sizes: Floats) -> Ints:
    order = np.argsort(identities)
    # Rows of one identity may differ in their labels. All of them go with the lowest stratum.
    starts = _run_starts(identities[order])
    lowest = np.minimum.reduceat(strata[order], starts)
    stratum_of = np.repeat(lowest, np.diff(starts, append=len(order)))
    roles = np.empty(len(order), np.int8)
    for stratum in np.unique(lowest):
        rows = order[stratum_of == stratum]
        roles[rows] = _cut(np.arange(len(rows)), sizes, identities[rows])
    return roles


def _cut(order: Ints, sizes: Floats, *bonds: Ints | Floats) -> Ints:
    """Cuts rows in this order at the shares. Neighbours that agree in all bonds stay together."""
    starts = np.append(_run_starts(*(bond[order] for bond in bonds)), len(order))
    wanted = np.round(np.cumsum(sizes) / sizes.sum() * len(order))
    ends = starts[np.searchsorted(starts, wanted)]
    roles = np.empty(len(order), np.int8)
    roles[order] = np.repeat(np.arange(len(sizes), dtype=np.int8), np.diff(ends, prepend=0))
    return roles


def _run_starts(*columns: Ints | Floats) -> Ints:
    differs = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(np.append(True, differs))
