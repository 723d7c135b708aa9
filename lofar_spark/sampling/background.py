"""Background rows: the labelled rows outside the sample that the split would have put in `fit`."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from lofar_spark.estimator.rows import Fractions
from lofar_spark.metrics import Bools, Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.sample import (
    UNLABELLED,
    Role,
    Sample,
    SampleRef,
    trials_column,
    value_column,
)
from lofar_spark.runs.targets import first_late_time
from lofar_spark.sampling.folds import folds_of
from lofar_spark.sampling.source_roles import SourceRoles, source_roles
from lofar_spark.sampling.strata import Strata
from lofar_spark.scan.batches import ROW, taken

if TYPE_CHECKING:
    from lofar_spark.estimator.id_table import IdTable

BARRED = 0
"""The class of a row from which a label may not learn. Others are `1 + 2 * part + label value`."""

ROLE = "role"


def class_column(label: str) -> str:
    return f"class:{label}"


def fractions_of(keys: Arrays, label: str) -> Fractions | None:
    """What `BackgroundRule.classify` says of a label that is a share or an amount."""
    if (shares := keys.get(value_column(label))) is None:
        return None
    return Fractions(shares, keys.get(trials_column(label), np.ones(len(shares))))


def labels_of(classes: Ints) -> Ints:
    """The label's value in each row, or `UNLABELLED` where it is barred."""
    return np.where(classes == BARRED, UNLABELLED, (classes - 1) % 2)


@dataclass(frozen=True)
class BackgroundRule:
    """Says which rows are background, and in which part each is counted.

    With `folds`, the groups of `score` rows are background too, and each fold is a part. Under
    `--time`, the rows before the last fifth of the `fit` rows are one part, and the rest another.
    With `held_out`, the source has validation and test rows of its own, which are not background.
    """

    sample: SampleRef
    strata: Strata
    has_split: bool
    has_weights: bool
    folds: int | None = None
    held_out: int | None = None

    def classify(self, keys: Arrays, *kept: str, with_held_out: bool = False) -> Arrays:
        """The usable rows, with their class or share for each label, weight, and `kept` keys.

        `ROLE` is -1 for a sampled row. `with_held_out` lifts the bar on validation and test rows,
        and under `--refresh` on the `score` rows too.
        """
        labels = self.strata.decode(keys["stratum"])
        is_usable = np.logical_or.reduce([values != UNLABELLED for values in labels.values()])
        sample, held_out = self.sample.load(), self._bounds
        split = self.strata.split(keys["stratum"]) if self.has_split else None
        roles, part = self.roles.of(keys, split), np.zeros(1, np.int8)
        roles[held_out.identities.has(keys["identity"])] = -1
        allowed = roles.view(np.uint8) <= (Role.FIT if self.has_split else Role.SCORE)
        if split is not None:
            allowed |= (roles == Role.SCORE) & (split != Role.SCORE)
        if "group" in keys:
            allowed &= ~held_out.groups.has(keys["group"])
            part = np.searchsorted(held_out.fold_starts, keys["group"], "right").astype(np.int8)
        if "time" in keys:
            allowed &= keys["time"] < held_out.first_time
            part = (keys["time"] >= held_out.first_late_time).view(np.int8)
        if with_held_out and self.held_out:
            allowed |= roles >= (Role.SCORE if sample.facts.periods else Role.VALIDATION)
        found = {name: keys[name] for name in (ROW, *kept, *map(trials_column, sample.trials))}
        found[ROLE] = roles
        if "weight" in keys:
            allowed &= np.isfinite(keys["weight"]) & (keys["weight"] > 0)
            # A row heavier than any `fit` row would move rates, and no error would show it.
            found["weight"] = np.where(allowed, keys["weight"].clip(max=held_out.largest_weight), 0)
        for label, values in labels.items():
            is_taught = allowed & (values != UNLABELLED)
            found[class_column(label)] = (1 + 2 * part + values) * is_taught
        for label in sample.values:
            found[value_column(label)] = sample.shares_of(label, keys[value_column(label)])
        return found if is_usable.all() else taken(found, is_usable)

    @property
    def roles(self) -> SourceRoles:
        return source_roles(self.sample.load(), self.has_split, self.held_out)

    @property
    def largest_weight(self) -> float | None:
        """None if the user gave no weights."""
        return self._bounds.largest_weight if self.has_weights else None

    @property
    def is_by_time(self) -> bool:
        return self.sample.load().times is not None

    @property
    def parts(self) -> int:
        """Into how many parts the rows are counted."""
        return 2 if self.is_by_time else len(self._bounds.fold_starts) + 1

    @property
    def _bounds(self) -> "_HeldOut":
        return _held_out(self.sample.load(), self.folds)


@dataclass(frozen=True, eq=False)
class Hashes:
    """A set. Sampled hashes are the lowest and held-out ones the highest, so few are looked up."""

    known: Ints

    def has(self, values: Ints) -> Bools:
        found = np.zeros(len(values), bool)
        if len(self.known):
            least, most, table = self._table
            near = np.flatnonzero((least <= values) & (values <= most))
            found[near] = table.codes_of(values[near].astype(np.int64)) < len(self.known)
        return found

    @cached_property
    def _table(self) -> tuple[int, int, "IdTable"]:
        # Imported here, since the driver has no use for the compiler.
        from lofar_spark.estimator.id_table import IdTable

        return self.known.min(), self.known.max(), IdTable(self.known)


@dataclass(frozen=True)
class _HeldOut:
    """`fold_starts` has the first group of each fold after the first.

    `largest_weight` is the largest of the user's weights in `fit` rows.
    """

    identities: Hashes
    first_time: float
    first_late_time: float
    groups: Hashes
    fold_starts: Ints
    largest_weight: float


@lru_cache(maxsize=1)
def _held_out(sample: Sample, folds: int | None) -> _HeldOut:
    assert sample.identities is not None
    first_time = late_time = np.inf
    if sample.times is not None:
        first_time = float(sample.times[sample.roles != Role.FIT].min())
        late_time = first_late_time(sample)
    groups = fold_starts = np.empty(0, np.int64)
    if sample.group_hashes is not None:
        groups = sample.group_hashes[sample.roles > (Role.SCORE if folds else Role.FIT)]
        if folds:
            cut = folds_of(sample, folds)
            fold_starts = np.minimum.reduceat(sample.group_hashes[cut.rows], cut.bounds[:-1])[1:]
    largest = np.inf
    if sample.weights is not None:
        sampling = 1 if sample.sampling_weights is None else sample.sampling_weights
        largest = float((sample.weights / sampling)[sample.roles == Role.FIT].max())
    identities = Hashes(sample.identities)
    return _HeldOut(identities, first_time, late_time, Hashes(groups), fold_starts, largest)
