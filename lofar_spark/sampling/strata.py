"""A stratum is a combination of label values and, under `--split`, a role, as one number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from pyspark.sql import Column

from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import UNLABELLED

N = TypeVar("N", Column, Ints, int)

_BASE = 3


@dataclass(frozen=True)
class Strata:
    """In base 3, a digit for each of the `labels`: missing, no or yes. Above those, the role.

    The role is an index into `SPLIT_NAMES`.
    """

    labels: Sequence[str]

    def encode(self, values: Sequence[N], split: N | None = None) -> N:
        """`values` are 64-bit integers: each label's 1, 0 or `UNLABELLED`."""
        stratum = values[0] - UNLABELLED
        for place, value in enumerate(values[1:], start=1):
            stratum = stratum + (value - UNLABELLED) * _BASE**place
        return stratum if split is None else stratum + split * self._label_combinations

    def decode(self, strata: Ints) -> dict[str, Ints]:
        strata = strata.astype(np.min_scalar_type(-8 * self._label_combinations), copy=False)
        return {
            label: (strata // _BASE**place % _BASE + UNLABELLED).astype(np.int8)
            for place, label in enumerate(self.labels)
        }

    def split(self, strata: Ints) -> Ints:
        return strata.astype(np.int64) // self._label_combinations

    def label_part(self, strata: N) -> N:
        """This is 0 for a row that has no label at all."""
        return strata % self._label_combinations

    @property
    def _label_combinations(self) -> int:
        return int(_BASE ** len(self.labels))
