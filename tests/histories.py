"""Generated histories: lists that hold the candidate, or IDs like it."""

import numpy as np
import pyarrow as pa

TASTES = 8


def as_lists(ids):
    return pa.ListArray.from_arrays(np.arange(len(ids) + 1) * ids.shape[1], ids.ravel())


def holding(candidates, length, vocabulary, seed, rate=0.2):
    """Lists that hold their row's candidate at about this rate, and whether each does."""
    random = np.random.default_rng([3, seed])
    ids = random.integers(vocabulary, size=(len(candidates), length))
    rows = np.flatnonzero(random.random(len(ids)) < rate)
    ids[rows, random.integers(length, size=len(rows))] = candidates[rows]
    return as_lists(ids), (ids == candidates[:, None]).any(axis=1)


def resembling(candidates, length, vocabulary, seed):
    """Lists that favour the IDs of one taste, and whether that is the candidate's.

    They never hold the candidate itself.
    """
    random, shape = np.random.default_rng([4, seed]), (len(candidates), length)
    tastes = random.integers(TASTES, size=len(candidates))
    kinds = np.where(
        random.random(shape) < 0.6, tastes[:, None], random.integers(TASTES, size=shape)
    )
    ids = random.integers(vocabulary // TASTES, size=shape) * TASTES + kinds
    ids = np.where(ids == candidates[:, None], (ids + TASTES) % vocabulary, ids)
    return as_lists(ids), tastes == candidates % TASTES
