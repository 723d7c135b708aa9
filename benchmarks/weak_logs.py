"""Logs with a known answer, in which many weak features hold a third of the gain."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lofar_spark.metrics import Floats, Ints

_SESSION_ROWS, _SESSION_DEVIATION = 20, 0.5
_STRONG_VARIANCE = 0.6
_SURE_NATS = 50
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

    @property
    def rows(self) -> int:
        """Those of its table."""
        return self.vocabulary // (_COARSER if self.kind == "coarse" else 1)


@dataclass(frozen=True)
class WeakLogs:
    """With `sessions`, runs of rows share an effect of their own, and a third of the features.

    `spread` is the deviation of the logarithms of the weak features' strengths. `gain_of` takes
    the `learned` effects where there are any, and else the true ones.
    """

    rows: int
    weak: int = 58
    noise: int = 38
    repeats: int = 20
    rate: float = 0.1
    spread: float = 0.5
    largest_vocabulary: int = 300
    lists: bool = False
    sessions: bool = False
    seed: int = 0
    learned: Mapping[str, Floats] = field(default_factory=dict, repr=False)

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

        shares = random.lognormal(0, self.spread, self.weak)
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

    def written(self, folder: Path) -> str:
        """Writes them as Parquet, unless they are there."""
        if not (folder / "_SUCCESS").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for number, table in enumerate(self.tables()):
                pq.write_table(table, folder / f"{number}.parquet")
            (folder / "_SUCCESS").touch()
        return str(folder)

    def learned_from(self, rows: pa.Table) -> "WeakLogs":
        """Each weak feature's effects as four fifths of these rows teach them, ideally shrunk."""
        rows, learned = rows.slice(0, len(rows) * 4 // 5), {}
        clicks = rows["click"].to_numpy()
        logits = sum(self._effects[n][rows[n].to_numpy()] for n in self.useful if "strong" in n)
        rates = _calibrated(logits, clicks)
        for own in (own for own in self.features if own.kind == "weak"):
            lists, true = rows[own.name].combine_chunks(), self._effects[own.name]
            places, ids = lists.value_parent_indices().to_numpy(), lists.values.to_numpy()
            shares, chances = 1 / lists.value_lengths().to_numpy()[places], rates[places]
            gradients, curvatures = (
                np.bincount(ids, values, own.vocabulary)
                for values in (
                    shares * (clicks[places] - chances),
                    shares**2 * chances * (1 - chances),
                )
            )
            shrunk = gradients / (curvatures + 1 / true.var())
            # Where a feature is strong, one Newton step would be the larger error.
            is_sure = curvatures.mean() * true.var() > _SURE_NATS
            learned[own.name] = (
                true if is_sure else shrunk * max(shrunk @ true, 0) / (shrunk @ shrunk)
            )
        return replace(self, learned=learned)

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
        return self._table(self.rows, _ROWS_FOR_THE_TRUTH, is_truth=True)[1:]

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
        self, start: int, rows: int, is_truth: bool = False
    ) -> tuple[pa.Table, dict[str, Floats], Floats]:
        """With it come what each feature tells of the logit, and each row's chance of a click."""
        random = np.random.default_rng([self.seed, 2, start])
        sessions = np.arange(rows) // _SESSION_ROWS
        lists: dict[str, tuple[Ints, Ints]] = {}
        columns, parts, logits = {}, {}, np.full(rows, np.log(self.rate / (1 - self.rate)))
        for own in self.features:
            offsets, ids = lists[own.name] = lists.get(own.original) or _drawn(own, rows, random)
            signal = own.original or own.name
            effects = self.learned.get(signal, self._effects[signal])
            if own.kind == "coarse":
                ids, effects = ids // _COARSER, effects.reshape(-1, _COARSER).mean(axis=1)
            elif own.kind == "twin":
                others = random.integers(own.vocabulary, size=len(ids))
                ids = np.where(random.random(len(ids)) < _TWIN_SHARE, ids, others)
                effects = _TWIN_SHARE * effects
            column = pa.ListArray.from_arrays(offsets, ids)
            columns[own.name] = column if own.coverage < 1 else column.values
            if own.variance and is_truth:
                parts[own.name] = _means(effects, offsets, ids)
            if own.variance and not own.original:
                logits += _means(self._effects[own.name], offsets, ids)
        if self.sessions:
            logits += random.normal(0, _SESSION_DEVIATION, sessions[-1] + 1)[sessions]
        chances = 1 / (1 + np.exp(0.3 - logits))
        keys = {"click": (random.random(rows) < chances).view(np.int8)}
        keys |= {"session": start + sessions, "second": start + np.arange(rows)}
        return pa.table(keys | columns), parts, chances


def _means(effects: Floats, offsets: Ints, ids: Ints) -> Floats:
    return np.diff(np.append(0, effects[ids].cumsum())[offsets]) / np.diff(offsets).clip(1)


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
    """The expected log loss of the calibrated logits."""
    rates = _calibrated(logits, chances)
    return float(-np.mean(chances * np.log(rates) + (1 - chances) * np.log1p(-rates)))


def _calibrated(logits: Floats, chances: Floats) -> Floats:
    """The rates that the logits give, once a slope and an intercept are fitted."""
    inputs = np.stack([logits, np.ones(len(logits))])
    fitted = np.array([1, np.log(chances.mean() / (1 - chances.mean())) - logits.var() / 3])
    for _ in range(4):
        rates = 1 / (1 + np.exp(-fitted @ inputs))
        curvature = (inputs * (rates * (1 - rates))) @ inputs.T + 1e-9 * np.eye(2)
        fitted += np.linalg.solve(curvature, inputs @ (chances - rates))
    return 1 / (1 + np.exp(-fitted @ inputs))
