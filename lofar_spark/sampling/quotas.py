"""How many rows the sample takes from each stratum."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from lofar_spark.metrics import Floats, Ints
from lofar_spark.sampling.strata import Strata

# Past one positive in twenty rows, an error falls little with more of them.
_WANTED_SHARE = 0.05
_MAX_SHARE_OF_ALL_LABELS = 0.5
# The rest stay in the background, whose rates would otherwise be too low.
_MAX_SHARE_OF_POSITIVES = 0.1


@dataclass(frozen=True)
class Quotas:
    """`weights` undo the favouring of a stratum. One that is not listed there has the weight 1."""

    rows: dict[int, int]
    weights: dict[int, float]

    def weights_of(self, strata: Ints) -> Floats:
        distinct, places = np.unique(strata, return_inverse=True)
        return np.array([self.weights.get(stratum, 1.0) for stratum in distinct.tolist()])[places]


def proportional(counts: Mapping[int, int], size: int) -> Quotas:
    """Each stratum's share of `size`. Rounding the running total makes the shares add up."""
    total = sum(counts.values())
    ends = [(2 * rows * size + total) // (2 * total) for rows in accumulate(counts.values())]
    quotas = zip(counts, np.diff(ends, prepend=0).tolist(), strict=True)
    return Quotas({stratum: quota for stratum, quota in quotas if quota}, {})


def favouring_positives(counts: Mapping[int, int], size: int, strata: Strata) -> Quotas:
    """Case-control sampling: the positives of a rare label are drawn at a higher rate."""
    numbers, rows = np.array(list(counts)), np.array(list(counts.values()))
    wanted = size * min(_WANTED_SHARE, _MAX_SHARE_OF_ALL_LABELS / len(strata.labels))
    rates = np.zeros(len(rows))
    for values in strata.decode(numbers).values():
        rate = min(wanted / max(rows[values == 1].sum(), 1), _MAX_SHARE_OF_POSITIVES)
        rates = np.maximum(rates, rate * (values == 1))

    quotas = (rates * rows).astype(np.int64)
    is_favoured = quotas > np.ceil(rows * (size / rows.sum()))
    favoured = dict(zip(numbers[is_favoured].tolist(), quotas[is_favoured].tolist(), strict=True))
    others = {stratum: count for stratum, count in counts.items() if stratum not in favoured}
    left = size - sum(favoured.values())
    usual_rate = left / sum(others.values())
    return Quotas(
        rows=dict(sorted((proportional(others, left).rows | favoured).items())),
        weights={s: usual_rate * counts[s] / quota for s, quota in favoured.items()},
    )
