"""Which background rows are trained on, with what weight, and where the shuffle puts them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lofar_spark.metrics import Bools, Floats, Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.sample import UNLABELLED, Sample
from lofar_spark.runs.shards import Split, largest_weight
from lofar_spark.sampling.background import (
    BackgroundRule,
    Hashes,
    class_column,
    fractions_of,
    labels_of,
)
from lofar_spark.sampling.strata import Strata
from lofar_spark.scan.batches import ROW, taken

ORDER, WEIGHT = "order", "weight"


def label_key(label: str) -> str:
    return f"label:{label}"


def trials_key(label: str) -> str:
    return f"trials:{label}"


@dataclass(frozen=True)
class RowChoice:
    """Takes a Bernoulli `share` of the background rows, by the key `hashed`.

    Whole files would be cheaper to take, but are no fair draw from a source that is sorted.
    """

    rule: BackgroundRule
    hashed: str
    seed: int
    share: float

    def added(self, keys: Arrays) -> Arrays:
        """The chosen rows, with their `ORDER`, `WEIGHT` and labels."""
        sample, names = self.rule.sample.load(), tuple(self.rule.strata.labels)
        classes = self.rule.classify(keys, self.hashed)
        classes = taken(classes, self._is_chosen(classes))
        labels = [labels_of(classes[class_column(label)]) for label in names]
        weights = _depletion_weights(sample, names, labels) * classes.get("weight", 1)
        rows = {ROW: classes[ROW], WEIGHT: weights / largest_weight(sample)}
        rows[ORDER] = (_mixed(self._draws(classes)) >> np.uint64(1)).astype(np.int64)
        for label, values in zip(names, labels, strict=True):
            rows[label_key(label)] = values.astype(np.int8)
            if fractions := fractions_of(classes, label):
                rows[label_key(label)] = np.where(
                    values == UNLABELLED, UNLABELLED, fractions.shares
                )
                rows[trials_key(label)] = fractions.trials
        return rows

    def trained_on(self, keys: Arrays) -> Arrays:
        """The chosen rows, and the sample's training rows."""
        classes = self.rule.classify(keys, self.hashed, "fingerprint")
        is_sampled = _training_rows(self.rule.sample.load()).has(classes["fingerprint"])
        return {ROW: classes[ROW][self._is_chosen(classes) | is_sampled]}

    def _is_chosen(self, classes: Arrays) -> Bools:
        is_background = np.any([classes[class_column(x)] for x in self.rule.strata.labels], axis=0)
        return np.asarray(is_background & ((self._draws(classes) >> 11) < self.share * 2.0**53))

    def _draws(self, classes: Arrays) -> np.ndarray:
        return _mixed(classes[self.hashed].view(np.uint64) + np.uint64(self.seed))


@lru_cache(maxsize=1)
def _training_rows(sample: Sample) -> Hashes:
    return Hashes(sample.fingerprints[Split.TRAIN.rows(sample)])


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


def _mixed(values: np.ndarray) -> np.ndarray:
    """One step of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: np.ndarray = values ^ (values >> np.uint64(31))
    return mixed
