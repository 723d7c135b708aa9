"""The role of a row that is not in the sample: the one that the split would have given it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.sample import TRAIN, Role, Sample

_LOTS = 1 << 24
"""The sample takes the lowest hashes, so lots are drawn from a hash's lowest bits."""

_LATER_ROLES = (Role.SCORE, Role.VALIDATION, Role.TEST)


@dataclass(frozen=True)
class SourceRoles:
    """`spans` has the first and the last time, group hash or lot of the roles after `fit`.

    `shares` says about what share of the rows outside the sample each role gets.
    """

    spans: dict[Role, tuple[float, float]]
    shares: Floats

    def of(self, keys: Arrays, split: Ints | None) -> Ints:
        """A row that lies in no span is a `fit` row. `split` is what `--split` gives each row."""
        order = keys.get("time", keys.get("group"))
        order = keys["identity"] & _LOTS - 1 if order is None else order
        roles = np.zeros(len(order), np.int8)
        for role, (first, last) in self.spans.items():
            roles += ((first <= order) & (order <= last)) * np.int8(role)
        return roles if split is None else np.where(split == TRAIN, roles, split).astype(np.int8)


@lru_cache(maxsize=1)
def source_roles(sample: Sample, has_split: bool, held_out: int | None) -> SourceRoles:
    """At random, at most `held_out` rows become validation rows, and as many test rows."""
    shares = np.bincount(sample.roles, minlength=len(Role)) / len(sample)
    order = sample.group_hashes if sample.times is None else sample.times
    if order is not None:
        roles = _LATER_ROLES if held_out else _LATER_ROLES[:1]
        return SourceRoles({role: _span(order, sample.roles == role) for role in roles}, shares)

    most = 0 if has_split else (held_out or 0) / max(sample.unsampled_rows, 1)
    lots = shares.clip(max=most)
    lots[:2] = shares[:2] / shares[:2].sum() * (1 - lots[2:].sum())
    ends = np.append(0, lots[1:].cumsum() * _LOTS).round().astype(int).tolist()
    spans = {role: (ends[role - 1], ends[role] - 1) for role in _LATER_ROLES}
    return SourceRoles(spans, shares if has_split else lots)


def _span(order: np.ndarray, is_own: np.ndarray) -> tuple[float, float]:
    """A time that two roles share, as a date may be, is in neither's span."""
    own = order[is_own][~np.isin(order[is_own], order[~is_own])]
    return (own.min(), own.max()) if len(own) else (np.inf, -np.inf)
