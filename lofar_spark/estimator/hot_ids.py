"""Which IDs keep an embedding row when a table loses rows.

The ranking's estimate, a retrain and `prune` all go by this, so that what is checked is applied.
"""

import numpy as np

from lofar_spark.estimator.id_space import scattered
from lofar_spark.metrics import Bools, Floats, Ints


def places_among_equals(ids: Ints) -> Floats:
    """From 0 to 1. Of IDs that are looked up equally often, the lowest is the hottest."""
    return np.asarray(scattered(ids, 24) / 2**24)


def hottest(ids: Ints, counts: Ints, number: int) -> Bools:
    """Marks the `number` of IDs that are looked up most often."""
    is_hot = np.full(len(ids), number >= len(ids))
    if 0 < number < len(ids):
        is_hot[np.argpartition(places_among_equals(ids) - counts, number)[:number]] = True
    return is_hot
