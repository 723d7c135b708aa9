"""The shards of background rows that `lofar prepare --rows` adds to the sample's.

A column has a file for each run of them, so that no task has to hold the column of a whole source.
"""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
from typing_extensions import Self

from lofar_spark.metrics import Floats, Outcomes
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.runs.sample import UNLABELLED, Sample, Split
from lofar_spark.storage import Location

WEIGHT, BONDS = "weight", "bonds"
"""`BONDS` has each row's time or hash, by which errors allow for rows that are not independent."""
_FILE_BYTES = 32 << 20


class Totals(Record):
    """The number and the weight of the rows that have a value for one label."""

    rows: int = 0
    weight: float = 0.0
    positive_weight: float = 0.0

    @classmethod
    def of(cls, labels: np.ndarray, weights: Floats) -> Self:
        outcomes = Outcomes.of(labels[labels != UNLABELLED], weights[labels != UNLABELLED])
        rows, positive = len(outcomes.positive), outcomes.positive_weight
        return cls(rows=rows, weight=outcomes.total_weight, positive_weight=positive)

    @classmethod
    def of_sample(cls, sample: Sample, label: str, split: Split) -> Self:
        rows = split.rows(sample, label)
        return cls.of(sample.truth(label, rows), sample.scaled_weights(label, rows))

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            rows=self.rows + other.rows,
            weight=self.weight + other.weight,
            positive_weight=self.positive_weight + other.positive_weight,
        )

    @property
    def positive_rate(self) -> float:
        return self.positive_weight / self.weight

    @property
    def entropy(self) -> float:
        rate = self.positive_rate
        return -(rate * math.log(rate) + (1 - rate) * math.log1p(-rate))


class Layout(Record):
    """How the shards of some columns lie in files. It is stored once those files are whole.

    `digest` sums the rows' hashes. Columns of one digest hold the same rows, in the same order.
    """

    format_version: int = FORMAT_VERSION
    shards: int
    shards_per_file: int
    digest: int = 0

    @classmethod
    def of(cls, shards: int, total_bytes: float) -> Self:
        per_file = shards * _FILE_BYTES / max(total_bytes, _FILE_BYTES)
        return cls(shards=max(shards, 1), shards_per_file=max(int(per_file), 1))

    def with_digest(self, of_files: Iterable[int]) -> Self:
        return self.model_copy(update={"digest": sum(of_files) % 2**63})

    @property
    def files(self) -> int:
        return -(-self.shards // self.shards_per_file)

    def shards_in(self, file: int) -> range:
        first = file * self.shards_per_file
        return range(first, min(first + self.shards_per_file, self.shards))

    def file(self, run: RunFolder, column: str, number: int) -> Location:
        return run.private("mixed") / column / f"{self.shards_per_file}-{number}.arrow"


class MixedRows(Record):
    """`wanted` is the value of `--rows`, and `available` how many rows `all` would give.

    `rows` and `labels` count the sample's training rows too. `layout` is that of the labels and
    the weights. Format 2 wrote those rows again among the others, and so `holds_sample`.
    The layout's last shards have the source's validation rows and then its test rows, as many of
    each as `held_out_shards` says.
    """

    format_version: int = FORMAT_VERSION
    key: str
    wanted: int | Literal["all"]
    rows: int
    available: int
    labels: dict[str, Totals]
    layout: Layout
    holds_sample: bool = True
    held_out_shards: tuple[int, int] = (0, 0)


def added_column(rows_key: str, name: str) -> str:
    """The key of a column that is no input of a network, such as `weight` or `label:click`."""
    return part_key(rows_key, *name.split(":", 1))
