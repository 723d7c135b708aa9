"""Which of the source's rows join the sample's, with what weight, and in which shard."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lofar_spark.metrics import Bools, Floats, Ints
from lofar_spark.preparing.encoding import Stage, learned_rows
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.mixed_rows import BONDS, WEIGHT
from lofar_spark.runs.sample import UNLABELLED, Role, Sample, Split, label_column, trials_column
from lofar_spark.sampling.background import (
    ROLE,
    BackgroundRule,
    Hashes,
    class_column,
    fractions_of,
    labels_of,
)
from lofar_spark.sampling.strata import Strata
from lofar_spark.scan.batches import ROW, taken

ORDER, STAGE = "order", "stage"


@dataclass(frozen=True)
class RowChoice:
    """Takes a Bernoulli share of each split's rows, by the key `hashed`, into so many `shards`.

    Whole files would be cheaper to take, but are no fair draw from a source that is sorted.
    """

    rule: BackgroundRule
    hashed: str
    seed: int
    shares: tuple[float, float, float]
    shards: tuple[int, int, int]

    def added(self, keys: Arrays) -> Arrays:
        """The chosen rows, with their `ORDER`, `WEIGHT`, `STAGE`, `BONDS`, `ROLE` and labels."""
        sample, names = self.rule.sample.load(), tuple(self.rule.strata.labels)
        bonds = next(name for name in ("time", "group", "identity") if name in keys)
        classes = self.rule.classify(keys, self.hashed, bonds, with_held_out=True)
        classes = taken(classes, self._is_chosen(classes))
        labels = [labels_of(classes[class_column(label)]) for label in names]
        weights = _depletion_weights(sample, names, labels) * classes.get("weight", 1)
        rows = {ROW: classes[ROW], WEIGHT: weights / sample.weight_unit}
        rows |= {ROLE: classes[ROLE], BONDS: classes[bonds].astype(np.float64)}
        rows[ORDER] = self._order(classes)
        held_out = Stage.TRAINING if sample.facts.periods else Stage.HELD_OUT
        rows[STAGE] = (classes[ROLE] > Role.SCORE) * np.int8(held_out)
        for label, values in zip(names, labels, strict=True):
            rows[label_column(label)] = values.astype(np.int8)
            if fractions := fractions_of(classes, label):
                shares = np.where(values == UNLABELLED, UNLABELLED, fractions.shares)
                rows |= {label_column(label): shares, trials_column(label): fractions.trials}
        return rows

    def trained_on(self, keys: Arrays) -> Arrays:
        """The chosen and the sampled rows that a network learns from."""
        sample = self.rule.sample.load()
        is_refreshed = bool(sample.facts.periods)
        classes = self.rule.classify(keys, self.hashed, "fingerprint", with_held_out=is_refreshed)
        is_sampled = _training_rows(sample).has(classes["fingerprint"])
        return {ROW: classes[ROW][self._is_chosen(classes) | is_sampled]}

    def _is_chosen(self, classes: Arrays) -> Bools:
        is_allowed = np.any([classes[class_column(x)] for x in self.rule.strata.labels], axis=0)
        shares = np.take(self.shares, _splits(classes))
        return np.asarray(is_allowed & ((self._draws(classes) >> 11) < shares * 2.0**53))

    def _order(self, classes: Arrays) -> Ints:
        """A hash whose remainder is the row's shard. Under `--refresh`, shards follow the time."""
        hashes = (_mixed(self._draws(classes)) >> np.uint64(2)).astype(np.int64)
        sample, splits, total = self.rule.sample.load(), _splits(classes), sum(self.shards)
        shards = hashes % np.take(self.shards, splits)
        if sample.facts.periods:
            for split, starts in enumerate(_first_times(sample, self.shards)):
                shards[splits == split] = np.searchsorted(starts, classes["time"][splits == split])
        return np.asarray(hashes // total * total + np.cumsum((0, *self.shards))[splits] + shards)

    def _draws(self, classes: Arrays) -> np.ndarray:
        return _mixed(classes[self.hashed].view(np.uint64) + np.uint64(self.seed))


def _splits(classes: Arrays) -> Ints:
    """Each row's place among training, validation and test."""
    return np.asarray(classes[ROLE].clip(Role.SCORE) - Role.SCORE)


@lru_cache(maxsize=1)
def _first_times(sample: Sample, shards: tuple[int, int, int]) -> list[Floats]:
    """For each split, when each of its shards begins, but for the first."""
    assert sample.times is not None
    return [
        np.quantile(sample.times[split.rows(sample)], np.arange(1, count) / count)
        if count
        else np.empty(0)
        for split, count in zip(Split, shards, strict=True)
    ]


@lru_cache(maxsize=1)
def _training_rows(sample: Sample) -> Hashes:
    return Hashes(sample.fingerprints[learned_rows(sample)])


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
