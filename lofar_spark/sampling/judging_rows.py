"""Which of the source's rows teach, and which judge. They are split as the sample's rows are.

A row judges if the split would have made it a `score` row. The rest of the background teaches.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lofar_spark.estimator.rows import FIRST_BLOCK, JUDGING_BLOCKS, TEACHING, UNUSED, PooledRows
from lofar_spark.metrics import Bools, Floats, Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.sample import TRAIN, Role, Sample, trials_column, value_column
from lofar_spark.sampling.background import BARRED, BackgroundRule, class_column
from lofar_spark.scan.batches import taken

_LOTS = 1 << 16
"""The sample takes the lowest hashes, so lots are drawn from a hash's lowest bits."""


def with_pooled_rows(rule: BackgroundRule, keys: Arrays) -> Arrays:
    """What `rule.classify` gives, and each label's `PooledRows`."""
    found = rule.classify(keys | {"place": np.arange(len(keys["identity"]))}, "place")
    keys, sample = taken(keys, found.pop("place")), rule.sample.load()
    split = rule.strata.split(keys["stratum"]) if rule.has_split else None
    judges = _score_rows(sample).would_hold(keys, split) & ~rule.is_sampled(keys)
    blocks = FIRST_BLOCK + _score_rows(sample).block_of(keys)
    weights = _relative(keys.get("weight"), rule.largest_weight, len(judges))
    for label, values in rule.strata.decode(keys["stratum"]).items():
        others = np.where(found[class_column(label)] == BARRED, UNUSED, TEACHING)
        rows = PooledRows(
            slots=np.where(judges, blocks, others).astype(np.int8),
            labels=values,
            sizes=weights * keys.get(trials_column(label), 1),
            shares=found.get(value_column(label), values).astype(np.float64),
        )
        found |= {f"{name}:{label}": own for name, own in rows._asdict().items()}
    return found


def pooled_rows_in(keys: Arrays, label: str) -> PooledRows:
    return PooledRows(*(keys[f"{name}:{label}"] for name in PooledRows._fields))


@lru_cache(maxsize=1)
def sampled_pooled_rows(sample: Sample, largest_weight: float | None) -> dict[str, PooledRows]:
    """For each label, the sample's `fit` rows and then its `score` rows."""
    rows = np.append(sample.rows(Role.FIT), sample.rows(Role.SCORE))
    known = {"identity": sample.identities, "time": sample.times, "group": sample.group_hashes}
    keys = {name: own[rows] for name, own in known.items() if own is not None}
    blocks = FIRST_BLOCK + _score_rows(sample).block_of(keys)
    slots = np.where(sample.roles[rows] == Role.SCORE, blocks, TEACHING).astype(np.int8)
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


@dataclass(frozen=True)
class _ScoreRows:
    """`span` is the first and the last of their times or group hashes, if the split goes by those.

    Their `share` is of the training rows, and `block_starts` are times.
    """

    share: float
    span: tuple[float, float]
    block_starts: Floats

    def would_hold(self, keys: Arrays, split: Ints | None) -> Bools:
        if (order := keys.get("time", keys.get("group"))) is not None:
            return np.asarray((self.span[0] <= order) & (order <= self.span[1]))
        is_drawn: Bools = keys["identity"] % _LOTS < self.share * _LOTS
        return is_drawn if split is None else (split == Role.SCORE) | (split == TRAIN) & is_drawn

    def block_of(self, keys: Arrays) -> Ints:
        if "time" in keys:
            return np.searchsorted(self.block_starts, keys["time"], "right")
        return np.asarray(keys.get("group", keys["identity"]) % JUDGING_BLOCKS)


@lru_cache(maxsize=1)
def _score_rows(sample: Sample) -> _ScoreRows:
    fit, score = sample.rows(Role.FIT), sample.rows(Role.SCORE)
    share = len(score) / (len(fit) + len(score))
    order = sample.group_hashes if sample.times is None else sample.times
    if order is None:
        return _ScoreRows(share, (0, 0), np.empty(0))
    # A time that other roles have too, as a date may be, is left to those.
    own = order[score][~np.isin(order[score], order[sample.roles != Role.SCORE])]
    if not len(own):
        return _ScoreRows(share, (np.inf, -np.inf), np.empty(0))
    starts = np.quantile(own, np.arange(1, JUDGING_BLOCKS) / JUDGING_BLOCKS)
    return _ScoreRows(share, (own.min(), own.max()), starts)
