"""The rows on which a retrain is measured: the sample's, and then any that the source added."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lofar_spark.metrics import Ints, Outcomes, blocks_of
from lofar_spark.runs.sample import UNLABELLED
from lofar_spark.runs.shards import Shards, Split, largest_weight


@dataclass(frozen=True)
class MeasuredRows:
    """One label's validation or test rows. `numbers` are those that `Shards.rows` gives them."""

    numbers: Ints
    outcomes: Outcomes

    @classmethod
    def of(cls, shards: Shards, label: str, split: Split) -> "MeasuredRows":
        sample = shards.sample
        rows = split.rows(sample, label)
        if not shards.added(split):
            outcomes, bonds = sample.outcomes(label, rows), sample.bonds
            if bonds is not None and sample.groups is None:
                outcomes = replace(outcomes, blocks=blocks_of(bonds[rows]))
            return cls(rows, outcomes)

        weights = sample.loss_weights(label, rows) / largest_weight(sample)
        bonds = sample.identities if sample.bonds is None else sample.bonds
        assert bonds is not None
        parts: list[tuple[Any, ...]] = [(rows, sample.truth(label, rows), weights, bonds[rows])]
        parts += [
            (*shards.rows(label, shard), shards.bonds(shard)) for shard in shards.added(split)
        ]
        columns = list(map(np.concatenate, zip(*parts, strict=True)))
        numbers, labels, weights, bonds = (own[columns[1] != UNLABELLED] for own in columns)
        return cls(numbers, replace(Outcomes.of(labels, weights), blocks=blocks_of(bonds)))
