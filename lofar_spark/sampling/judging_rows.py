"""Which of the source's rows teach, which judge, and which measure what a plan then costs.

A row judges if the split would have made it a `score` row. The rest of the background teaches.
"""

from functools import lru_cache

import numpy as np

from lofar_spark.estimator.rows import (
    FIRST_BLOCK,
    JUDGING_BLOCKS,
    TEACHING,
    UNUSED,
    VALIDATING,
    Lessons,
    PooledRows,
)
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.sample import Role, Sample, trials_column, value_column
from lofar_spark.sampling.background import BARRED, ROLE, BackgroundRule, class_column
from lofar_spark.sampling.periods import lessons_of
from lofar_spark.scan.batches import taken


def with_pooled_rows(rule: BackgroundRule, keys: Arrays) -> Arrays:
    """What `rule.classify` gives, and each label's `PooledRows` and any `Lessons`."""
    found = rule.classify(keys | {"place": np.arange(len(keys["identity"]))}, "place")
    if len(places := found.pop("place")) < len(keys["identity"]):
        keys = taken(keys, places)
    sample = rule.sample.load()
    slots = _slots(sample, found[ROLE], keys)
    weights = _relative(keys.get("weight"), rule.largest_weight, len(slots))
    for label, values in rule.strata.decode(keys["stratum"]).items():
        is_barred = (slots == TEACHING) & (found[class_column(label)] == BARRED)
        rows = PooledRows(
            slots=slots * ~is_barred,
            labels=values,
            sizes=weights * keys.get(trials_column(label), 1),
            shares=found.get(value_column(label), values).astype(np.float64),
        )
        arrays = rows._asdict()
        if sample.facts.periods:
            arrays |= lessons_of(sample, label, rows, keys["time"], found[ROLE] >= 0)._asdict()
        found |= {f"{name}:{label}": own for name, own in arrays.items()}
    return found


def pooled_rows_in(keys: Arrays, label: str) -> PooledRows:
    return PooledRows(*(keys[f"{name}:{label}"] for name in PooledRows._fields))


def lessons_in(keys: Arrays, label: str) -> Lessons:
    return Lessons(*(keys[f"{name}:{label}"] for name in Lessons._fields))


@lru_cache(maxsize=1)
def sampled_pooled_rows(sample: Sample, largest_weight: float | None) -> dict[str, PooledRows]:
    """For each label, the sample's `fit`, `score` and `validation` rows, in that order."""
    rows = sample.searched_rows
    known = {"identity": sample.identities, "time": sample.times, "group": sample.group_hashes}
    keys = {name: own[rows] for name, own in known.items() if own is not None}
    slots = _slots(sample, sample.roles[rows], keys)
    weights = sample.row_weights(rows)
    if sample.sampling_weights is not None:
        weights = weights / sample.sampling_weights[rows]
    weights = _relative(weights, largest_weight, len(rows))
    return {
        label: PooledRows(
            slots=slots,
            labels=values[rows].astype(np.int8),
            sizes=weights * sample.trials[label][rows] if label in sample.trials else weights,
            shares=sample.truth(label, rows).astype(np.float64),
        )
        for label, values in sample.labels.items()
    }


def _relative(weights: Floats | None, largest: float | None, rows: int) -> Floats:
    if weights is None or largest is None:
        return np.ones(rows)
    return np.asarray(np.nan_to_num(weights).clip(0, largest) / largest)


def _slots(sample: Sample, roles: Ints, keys: Arrays) -> Ints:
    """The role -1 takes the last entry of the table."""
    if "time" in keys:
        blocks = sum((keys["time"] >= start).view(np.int8) for start in _block_starts(sample))
    else:
        blocks = (keys.get("group", keys["identity"]) & JUDGING_BLOCKS - 1).astype(np.int8)
    slots = np.array([TEACHING, FIRST_BLOCK, VALIDATING, UNUSED, UNUSED], np.int8).take(roles)
    return np.asarray(slots + (roles == Role.SCORE) * blocks, np.int8)


@lru_cache(maxsize=1)
def _block_starts(sample: Sample) -> Floats:
    assert sample.times is not None
    cuts = np.arange(1, JUDGING_BLOCKS) / JUDGING_BLOCKS
    return np.asarray(np.quantile(sample.times[sample.roles == Role.SCORE], cuts))
