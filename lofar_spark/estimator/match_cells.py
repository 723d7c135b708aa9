"""The cells in which a match can fall. Shards store these numbers, so they must not change.

A match has a band for its overlap, the end of the list that it lies nearer to, and a band for its
distance from that end. Logs differ in which end is the newest, so both are told apart.
"""

import numpy as np

from lofar_spark.metrics import Singles

NO_MATCH = 0
OVERLAPS, DISTANCES = 4, 8


def cell_inputs() -> Singles:
    """For each cell, four inputs: a match, its overlap, and its nearness to each end."""
    overlap, is_late, distance = np.indices((OVERLAPS, 2, DISTANCES)).reshape(3, -1)
    nearness = 1 - distance / DISTANCES
    inputs = [np.ones(len(overlap)), overlap / 2, nearness * (1 - is_late), nearness * is_late]
    return np.vstack([np.zeros(len(inputs)), np.transpose(inputs)]).astype(np.float32)
