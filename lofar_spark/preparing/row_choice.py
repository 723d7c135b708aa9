"""Which rows of the source are trained on, with what weight, and where the shuffle puts them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lofar_spark.metrics import Floats, Ints
from lofar_spark.preparing.encoding import Stage, stages_of
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.sample import UNLABELLED, Role, Sample, SampleRef
from lofar_spark.sampling.background import class_column, fractions_of, labels_of
from lofar_spark.sampling.strata import Strata

NOT_SAMPLED = -1
ORDER, WEIGHT, STAGE = "order", "weight", "__lofar_stage"


def label_field(index: int) -> str:
    return f"label{index}"


def trials_field(index: int) -> str:
    return f"trials{index}"


@dataclass(frozen=True)
class RowChoice:
    """Takes the sample's training rows, and a Bernoulli `share` of the background rows.

    Whole files would be cheaper to take, but are no fair draw from a source that is sorted.
    """

    sample: SampleRef
    labels: tuple[str, ...]
    seed: int
    share: float

    def file_hash(self, name: str) -> int:
        """A row's hash is this plus its position in the file."""
        return int(part_key(self.seed, name)[:15], 16)

    def chosen(self, classes: pa.Table, places: Ints, hashes: Ints) -> tuple[Ints, pa.Table]:
        """The indexes of the chosen rows, and their `ORDER`, `WEIGHT`, `STAGE` and labels.

        `classes` come from `BackgroundRule`, and `places` say where each row is in the sample.
        """
        sample = self.sample.load()
        labels = [labels_of(classes[class_column(label)].to_numpy()) for label in self.labels]
        draws = _mixed(hashes.astype(np.uint64) + np.uint64(self.seed))
        is_chosen = np.logical_or.reduce([values != UNLABELLED for values in labels])
        is_chosen &= (draws >> np.uint64(11)) < self.share * 2.0**53
        sampled = np.flatnonzero(places != NOT_SAMPLED)
        own = places[sampled]
        is_chosen[sampled] = sample.roles[own] <= Role.SCORE

        weights = _depletion_weights(sample, self.labels, labels)
        if "weight" in classes.column_names:
            weights *= classes["weight"].to_numpy()
        if sample.weights is not None:
            weights[sampled] = sample.weights[own]
            # The sum of a billion raw weights could overflow.
            weights /= _largest_weight(sample)
        columns = {ORDER: (_mixed(draws) >> np.uint64(1)).astype(np.int64), WEIGHT: weights}
        columns[STAGE] = np.full(len(places), Stage.TRAINING, np.int8)
        columns[STAGE][sampled] = stages_of(sample)[own]
        for index, (label, values) in enumerate(zip(self.labels, labels, strict=True)):
            values[sampled] = sample.labels[label][own]
            columns[label_field(index)] = values.astype(np.int8)
            if fractions := fractions_of(classes, label):
                shares = np.where(values == UNLABELLED, UNLABELLED, fractions.shares)
                columns |= {label_field(index): shares, trials_field(index): fractions.trials}
        rows = np.flatnonzero(is_chosen)
        return rows, pa.table(columns).take(rows)


def _depletion_weights(sample: Sample, names: tuple[str, ...], labels: list[Ints]) -> Floats:
    """Inverse-probability weights for background rows.

    A sample that favours positives leaves fewer of them behind. With these weights the background
    is unbiased by itself, as the sample is under its own, and so is any mix of the two.
    """
    weights = np.ones(len(labels[0]))
    if corrections := _corrections(sample, names):
        strata = Strata(names).encode([values.astype(np.int64) for values in labels])
        for stratum, correction in corrections.items():
            weights[strata == stratum] = correction
    return weights


@lru_cache(maxsize=1)
def _corrections(sample: Sample, names: tuple[str, ...]) -> dict[int, float]:
    """A stratum of sampling weight `w` was drawn at the usual rate over `w`."""
    if sample.sampling_weights is None:
        return {}
    usual_rate = float(sample.sampling_weights.sum()) / sample.facts.usable_rows
    strata = Strata(names).encode([sample.labels[name].astype(np.int64) for name in names])
    distinct, places = np.unique(strata, return_inverse=True)
    weights = np.bincount(places, sample.sampling_weights) / np.bincount(places)
    return {
        stratum: (1 - usual_rate) / (1 - usual_rate / weight)
        for stratum, weight in zip(distinct.tolist(), weights.tolist(), strict=True)
        if weight != 1
    }


@lru_cache(maxsize=1)
def _largest_weight(sample: Sample) -> float:
    assert sample.weights is not None
    return float(sample.weights[sample.roles <= Role.SCORE].max())


def _mixed(values: np.ndarray) -> np.ndarray:
    """One step of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: np.ndarray = values ^ (values >> np.uint64(31))
    return mixed
