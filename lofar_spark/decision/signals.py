"""What a feature would add to any set of others, estimated without going back to the rows.

A joint search stores each feature's gain alone, and the correlations between their effects. That is
all that a regression of the label on those effects needs, and it is solved a feature at a time.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lofar_spark.decision.scores import SIGNIFICANT
from lofar_spark.estimator.joint.results import JointResult, Name, RowCurve, Signal
from lofar_spark.metrics import Floats

# Near copies differ mostly by noise, which an exact regression would take for a signal.
_RIDGE = 0.02
MIN_NEW_SHARE = 0.05
_NEGLIGIBLE = 0.002
"""A partial correlation that is left out. One of 0.017 is already within chance of 0."""


@dataclass(frozen=True, eq=False)
class Signals:
    """One label's signals. `gains` and `faint` are shares of `unit`, which is its whole gain."""

    names: list[Name]
    row_curves: list[tuple[RowCurve, ...]]
    is_match: list[bool]
    gains: Floats
    correlations: Floats
    of_feature: Mapping[str, list[int]]
    covers: Mapping[Name, str]
    faint: float
    unit: float

    @classmethod
    def of(cls, search: JointResult, incumbents: Collection[str]) -> "Signals":
        """The gain of a feature of `--previous` counts two standard errors higher."""
        entries = {entry.feature: entry for entry in search.entries}
        known = {feature for signal in search.signals for feature in signal.features}
        # A feature can gain nothing alone, and yet something beside others.
        signals = [*search.signals, *(Signal((f,), 0, {}) for f in entries if f not in known)]
        total = sum(max(entry.score, 0) for entry in search.entries) or 1.0

        def gain(signal: Signal) -> float:
            if len(signal.features) > 1:
                return signal.gain
            entry = entries[signal.features[0]]
            margin = SIGNIFICANT * entry.ne_se * (entry.feature in incumbents)
            is_own = entry.score > SIGNIFICANT * entry.ne_se and not entry.paired_with
            return max(signal.gain, entry.score * is_own) + margin

        signals = [signal for signal in signals if gain(signal) > 0 or signal.features[0] in known]
        correlations, of_feature = np.zeros((len(signals),) * 2), dict[str, list[int]]()
        for index, signal in enumerate(signals):
            correlations[index, list(signal.overlaps)] = list(signal.overlaps.values())
            for feature in signal.features:
                of_feature.setdefault(feature, []).append(index)
        return cls(
            names=[signal.features for signal in signals],
            row_curves=[
                s.row_curves or tuple(entries[f].row_curve for f in s.features) for s in signals
            ],
            is_match=[signal.is_match for signal in signals],
            gains=np.array([gain(signal) for signal in signals]).clip(0) / total,
            correlations=correlations + correlations.T + (1 + _RIDGE) * np.eye(len(signals)),
            of_feature=of_feature,
            covers={(e.feature,): e.covered_by for e in search.entries if e.covered_by},
            faint=search.faint / total,
            unit=total,
        )

    @cached_property
    def own(self) -> dict[str, int]:
        """The index of each feature's own signal."""
        return {name[0]: index for index, name in enumerate(self.names) if len(name) == 1}

    def carried_by(self, others: list[int], index: int) -> Floats:
        """The share of one signal's gain that each of these others would carry by itself."""
        slopes = self.correlations[index, others] / (1 + _RIDGE)
        covariances = (self.gains[index] ** 0.5 - slopes * self.gains[others] ** 0.5).clip(0)
        left = np.square(covariances) / (1 - np.square(slopes))
        return np.asarray((1 - left / self.gains[index]).clip(0))


class Regression:
    """The signals of the features held so far, as a growing Cholesky factor."""

    def __init__(self, signals: Signals) -> None:
        self._signals, self._held = signals, set[str]()
        self._factor, self._size = np.empty_like(signals.correlations), 0
        self._covariances = np.sqrt(signals.gains)
        self._variances = signals.correlations.diagonal().copy()

    def unexplained(self) -> Floats:
        """The share of each signal's gain that those held so far do not carry."""
        left = np.square(self._covariances.clip(0)) / self._variances * (1 + _RIDGE)
        return np.asarray((left / self._signals.gains.clip(1e-30)).clip(0, 1))

    @contextmanager
    def undone(self) -> Iterator[None]:
        """What is added within this is taken out again at its end."""
        state = self._size, self._held.copy(), self._covariances.copy(), self._variances
        yield
        self._size, self._held, self._covariances, self._variances = state

    def add(self, features: Collection[str]) -> dict[int, float]:
        """Returns what each signal that these features complete has added, by its index."""
        added = {}
        for index in self._completed_by(features):
            if (gain := self._gain(index)) > 0:
                added[index] = gain
                related = np.flatnonzero(np.abs(self._factor[: self._size, index]) > _NEGLIGIBLE)
                known, scale = self._factor[related], self._variances[index] ** 0.5
                row = (self._signals.correlations[index] - known[:, index] @ known) / scale
                self._covariances -= row * self._covariances[index] / scale
                self._variances = np.maximum(self._variances - row**2, _RIDGE)
                self._factor[self._size], self._size = row, self._size + 1
        self._held.update(features)
        return added

    def _completed_by(self, features: Collection[str]) -> Iterator[int]:
        signals, new = self._signals, (f for f in features if f not in self._held)
        for index in sorted({index for f in new for index in signals.of_feature.get(f, ())}):
            if all(f in self._held or f in features for f in signals.names[index]):
                yield index

    def _gain(self, index: int) -> float:
        signals, alone = self._signals, self._signals.gains[index]
        # The search has measured this on the rows, which beats an estimate.
        if signals.covers.get(signals.names[index]) in self._held:
            return 0.0
        gain = min(max(self._covariances[index], 0) ** 2 / self._variances[index], alone)
        return float(gain) if gain > max(signals.faint, MIN_NEW_SHARE * alone) else 0.0
