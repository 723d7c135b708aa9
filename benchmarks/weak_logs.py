"""Logs with a known answer, in which many weak features hold a third of the gain."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from lofar_spark.metrics import Floats, Ints

_SESSION_ROWS, _SESSION_DEVIATION = 20, 0.5
_STRONG_VARIANCE = 0.6
_COARSER, _TWIN_SHARE = 10, 0.8
_ROWS_IN_A_TABLE, _ROWS_FOR_THE_TRUTH = 250_000, 200_000


@dataclass(frozen=True)
class Feature:
    """A `copy`, a `coarse` form and a `twin` repeat all, some or most of their `original`.

    `variance` is what it adds to the logit, over all rows.
    """

    name: str
    kind: str
    vocabulary: int
    coverage: float = 1.0
    extra_length: float = 0.0
    variance: float = 0.0
    by_session: bool = False
    original: str = ""


@dataclass(frozen=True)
class WeakLogs:
    """With `sessions`, runs of rows share an effect of their own, and a third of the features."""

    rows: int
    weak: int = 58
    noise: int = 38
    repeats: int = 20
    rate: float = 0.1
    largest_vocabulary: int = 300
    lists: bool = False
    sessions: bool = False
    seed: int = 0

    @cached_property
    def features(self) -> list[Feature]:
        random = np.random.default_rng([self.seed, 0])

        def faint(kind: str, number: int, variance: float) -> Feature:
            return Feature(
                name=f"{kind}_{number}",
                kind=kind,
                vocabulary=int(np.exp(random.uniform(3, np.log(self.largest_vocabulary)))),
                coverage=random.uniform(0.01, 0.04) * (1 if number % 4 else 20),
                extra_length=3.0 * (self.lists and number % 2),
                variance=variance,
                by_session=self.sessions and number % 3 == 0,
            )

        shares = random.lognormal(0, 0.5, self.weak)
        shares *= _STRONG_VARIANCE / 2 / shares.sum()
        strong = [
            Feature(f"strong_{n}", "strong", 50 * 2**n, variance=_STRONG_VARIANCE * share)
            for n, share in enumerate([0.4, 0.3, 0.2, 0.1])
        ]
        weak = [faint("weak", number, share) for number, share in enumerate(shares)]
        repeated = []
        for number in range(self.repeats):
            kind = ("coarse", "copy", "coarse", "twin")[number % 4]
            original = strong[number // 2 % 4] if kind == "coarse" else weak[number]
            repeated.append(
                replace(original, name=f"{kind}_{number}", kind=kind, original=original.name)
            )
        noise = [faint("noise", number, 0) for number in range(self.noise)]
        return [*strong, *weak, *repeated, *noise]

    @property
    def useful(self) -> list[str]:
        return [own.name for own in self.features if own.kind in ("strong", "weak")]

    def tables(self) -> Iterator[pa.Table]:
        for start in range(0, self.rows, _ROWS_IN_A_TABLE):
            yield self._table(start, min(_ROWS_IN_A_TABLE, self.rows - start))[0]

    def gain_of(self, kept: Collection[str]) -> float:
        """The fall in NE that the best model of these features would have."""
        parts, chances = self._truth
        best: dict[str, Floats] = {}
        for feature in (own for own in self.features if own.name in kept):
            signal, part = feature.original or feature.name, parts.get(feature.name)
            if part is not None and (signal not in best or part.var() > best[signal].var()):
                best[signal] = part
        return 1 - _least_loss(sum(best.values(), 0 * chances), chances) / self._entropy

    @cached_property
    def _entropy(self) -> float:
        return _least_loss(0 * self._truth[1], self._truth[1])

    @cached_property
    def _truth(self) -> tuple[dict[str, Floats], Floats]:
        return self._table(self.rows, _ROWS_FOR_THE_TRUTH, with_repeats=True)[1:]

    @cached_property
    def _effects(self) -> dict[str, Floats]:
        random, effects = np.random.default_rng([self.seed, 1]), {}
        for own in self.features:
            drawn = random.normal(size=own.vocabulary)
            if own.kind == "strong":
                drawn += random.normal(size=own.vocabulary // _COARSER).repeat(_COARSER)
            diluted = -np.expm1(-own.extra_length) / own.extra_length if own.extra_length else 1
            deviation = (own.variance / own.coverage / diluted) ** 0.5
            effects[own.name] = (drawn - drawn.mean()) / drawn.std() * deviation
        return effects

    def _table(
        self, start: int, rows: int, with_repeats: bool = False
    ) -> tuple[pa.Table, dict[str, Floats], Floats]:
        """With it come what each feature tells of the logit, and each row's chance of a click."""
        random = np.random.default_rng([self.seed, 2, start])
        sessions = np.arange(rows) // _SESSION_ROWS
        lists: dict[str, tuple[Ints, Ints]] = {}
        columns, parts = {}, {}
        for own in self.features:
            offsets, ids = lists[own.name] = lists.get(own.original) or _drawn(own, rows, random)
            effects = self._effects[own.original or own.name]
            if own.kind == "coarse":
                ids, effects = ids // _COARSER, effects.reshape(-1, _COARSER).mean(axis=1)
            elif own.kind == "twin":
                others = random.integers(own.vocabulary, size=len(ids))
                ids = np.where(random.random(len(ids)) < _TWIN_SHARE, ids, others)
                effects = _TWIN_SHARE * effects
            column = pa.ListArray.from_arrays(offsets, ids)
            columns[own.name] = column if own.coverage < 1 else column.values
            if own.variance and (with_repeats or not own.original):
                sums = np.append(0, effects[ids].cumsum())[offsets]
                parts[own.name] = np.diff(sums) / np.diff(offsets).clip(1)
        logits = sum(parts[name] for name in self.useful) + np.log(self.rate / (1 - self.rate))
        if self.sessions:
            logits += random.normal(0, _SESSION_DEVIATION, sessions[-1] + 1)[sessions]
        chances = 1 / (1 + np.exp(0.3 - logits))
        keys = {"click": (random.random(rows) < chances).view(np.int8)}
        keys |= {"session": start + sessions, "second": start + np.arange(rows)}
        return pa.table(keys | columns), parts, chances


def _drawn(feature: Feature, rows: int, random: np.random.Generator) -> tuple[Ints, Ints]:
    """The offsets and the IDs of its lists."""
    span = _SESSION_ROWS if feature.by_session else 1
    lengths = (random.random(-(-rows // span), np.float32) < feature.coverage).astype(np.int32)
    if feature.extra_length:
        lengths[lengths > 0] += random.poisson(feature.extra_length, np.count_nonzero(lengths))
    offsets = np.append(np.int32(0), lengths.cumsum(dtype=np.int32))
    lists = pa.ListArray.from_arrays(offsets, random.integers(feature.vocabulary, size=offsets[-1]))
    if feature.by_session:
        lists = lists.take(np.arange(rows) // span)
    return lists.offsets.to_numpy(), lists.values.to_numpy()


def _least_loss(logits: Floats, chances: Floats) -> float:
    """The expected log loss, once a slope and an intercept are fitted."""
    inputs = np.column_stack([logits, np.ones(len(logits))])
    fitted = np.array([1, np.log(chances.mean() / (1 - chances.mean())) - logits.var() / 3])
    for _ in range(4):
        rates = 1 / (1 + np.exp(-inputs @ fitted))
        curvature = (inputs.T * (rates * (1 - rates))) @ inputs + 1e-9 * np.eye(2)
        fitted += np.linalg.solve(curvature, inputs.T @ (chances - rates))
    return float(np.mean(np.logaddexp(0, inputs @ fitted) - chances * (inputs @ fitted)))
