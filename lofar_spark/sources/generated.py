"""Generated ad logs whose truth is known, for the demo, the tests and the benchmarks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice, product
from typing import Literal

import numpy as np
import pyarrow as pa

from lofar_spark.estimator.id_space import scattered
from lofar_spark.metrics import Floats, Ints
from lofar_spark.storage import Location

LABELS = ("click", "cvr=if(click = 1, conversion, null)")
TIME = "event_time"

_SUBJECTS = ("user", "ad", "page", "session", "device")
_ACTIONS = ("clicked", "viewed", "searched", "liked", "shared", "hidden", "bought", "saved")
_OBJECTS = ("ads", "brands", "topics", "apps", "shops", "videos", "cities", "keywords")
_BASE_LOGITS = np.array([-3.1, -1.9])
_SIGNAL_VARIANCE = 1.5
_PAIR_EFFECT = 0.45
_ROWS_PER_FILE = 250_000
_USER_DEVIATION = 0.9
USER_ID, VISITOR_ID = "user_id", "visitor_id"


@dataclass(frozen=True)
class PlantedFeature:
    """`signal` is the variance that the feature alone adds to the logit of each label.

    A copy has the lists of its `twin` under other IDs. Twins in a pair matter only together.
    """

    name: str
    kind: Literal["signal", "noise", "copy", "pair"]
    vocabulary: int
    coverage: float
    extra_length: float
    signal: tuple[float, float] = (0.0, 0.0)
    twin: str | None = None

    @property
    def origin(self) -> str:
        """The feature whose random draws this one uses."""
        return self.twin if self.kind == "copy" and self.twin else self.name


@dataclass(frozen=True)
class AdLogs:
    """Impressions with a click and, where there is one, a conversion.

    Half the features carry signal, and the strongest tenth have `copies` copies each. With
    `users`, there are two more features, both scalars of that many equally likely IDs: `user_id`
    has a strong effect, and `visitor_id` has none. With `hashed`, IDs take all 64 bits, and
    vocabularies reach a million.
    """

    rows: int
    features: int
    seed: int = 0
    copies: int = 1
    string_ids: bool = False
    users: int = 0
    hashed: bool = False

    def truth(self) -> list[PlantedFeature]:
        planted = self._list_features()
        if self.users:
            variance = _USER_DEVIATION**2
            planted.append(
                PlantedFeature(USER_ID, "signal", self.users, 1, 0, (variance, variance))
            )
            planted.append(PlantedFeature(VISITOR_ID, "noise", self.users, 1, 0))
        return sorted(planted, key=lambda feature: feature.name)

    def _list_features(self) -> list[PlantedFeature]:
        random = np.random.default_rng([self.seed, 0])
        names = list(islice(_feature_names(), max(self.features, 320)))
        random.shuffle(names)
        names = names[: self.features]

        strengths = np.geomspace(1, 0.015, self.features // 2)
        drift = random.lognormal(0, 0.8, len(strengths))
        signals = np.stack([strengths, strengths * drift], axis=1)
        signals *= _SIGNAL_VARIANCE / signals.sum(axis=0)
        planted = [self._feature(names.pop(), random, (a, b)) for a, b in signals.tolist()]
        for original in planted[: max(len(planted) // 10, 1)] * self.copies:
            if len(names) > 2:
                planted.append(replace(original, name=names.pop(), kind="copy", twin=original.name))
        if len(names) >= 2:
            first, second = names.pop(), names.pop()
            planted.append(PlantedFeature(first, "pair", 8, 1.0, 0.0, twin=second))
            planted.append(PlantedFeature(second, "pair", 8, 1.0, 0.0, twin=first))
        planted += [self._feature(name, random, (0.0, 0.0)) for name in names]
        return sorted(planted, key=lambda feature: feature.name)

    def write(self, folder: Location) -> None:
        for index, table in enumerate(self.tables()):
            (folder / f"part-{index:05}.parquet").write_table(table)

    def tables(self) -> Iterator[pa.Table]:
        truth = self._list_features()
        for start in range(0, self.rows, _ROWS_PER_FILE):
            yield self._table(truth, start, min(_ROWS_PER_FILE, self.rows - start))

    def _feature(
        self, name: str, random: np.random.Generator, signal: tuple[float, float]
    ) -> PlantedFeature:
        return PlantedFeature(
            name=name,
            kind="signal" if signal[0] else "noise",
            vocabulary=int(10 ** random.uniform(1, 6 if self.hashed else 5.5)),
            coverage=random.uniform(0.35, 1),
            extra_length=random.uniform(0, 0.38),
            signal=signal,
        )

    def _table(self, truth: list[PlantedFeature], start: int, rows: int) -> pa.Table:
        random = np.random.default_rng([self.seed, 1, start])
        dense: dict[str, np.ndarray] = {
            "user_activity": random.normal(size=rows).astype(np.float32),
            "bid": random.lognormal(size=rows).astype(np.float32),
            "is_new_user": random.random(rows) < 0.2,
        }
        from_dense = 0.35 * dense["user_activity"] + 0.2 * np.log(dense["bid"])
        logits = _BASE_LOGITS + (from_dense - 0.3 * dense["is_new_user"])[:, None]

        index_of = {feature.name: index for index, feature in enumerate(truth)}
        columns, pair_sign = {}, np.ones(rows)
        for index, feature in enumerate(truth):
            origin = index_of[feature.origin]
            offsets, ranks = _draw_lists(feature, [self.seed, 2, origin, start], rows)
            columns[feature.name] = pa.ListArray.from_arrays(offsets, self._ids(ranks, index))
            if feature.kind == "signal":
                logits += _row_effects(feature, offsets, ranks, [self.seed, 3, origin])
            elif feature.kind == "pair":
                pair_sign *= np.where(ranks % 2, 1, -1)
        if any(feature.kind == "pair" for feature in truth):
            logits += _PAIR_EFFECT * pair_sign[:, None]
        if self.users:
            users, visitors = np.random.default_rng([self.seed, 4, start]).integers(
                self.users, size=(2, rows)
            )
            effects = np.random.default_rng([self.seed, 5]).normal(size=(self.users, 2))
            logits += _USER_DEVIATION * effects[users]
            columns[USER_ID] = self._ids(users, len(truth))
            columns[VISITOR_ID] = self._ids(visitors, len(truth) + 1)

        click, conversion = (random.random(logits.shape) < 1 / (1 + np.exp(-logits))).T
        seconds = 1_767_225_600 + np.arange(start, start + rows) * (14 * 86_400 / self.rows)
        return pa.table(
            {
                TIME: pa.array((seconds * 1000).astype(np.int64), pa.timestamp("ms", "UTC")),
                "click": click.astype(np.int8),
                "conversion": (click & conversion).astype(np.int8),
                **dense,
                **columns,
            }
        )

    def _ids(self, ranks: Ints, salt: int) -> pa.Array:
        # An odd multiplier scatters the ranks without merging any, so order says nothing.
        ids = pa.array(((ranks + 1) * 0x9E3779B1 + salt * 0x632BE5AB) & (2**40 - 1))
        if self.hashed:
            ids = pa.array(scattered(ids.to_numpy(), 64).view(np.int64))
        return ids.cast(pa.string()) if self.string_ids else ids


def _feature_names() -> Iterator[str]:
    for days in count():
        for parts in product(_SUBJECTS, _ACTIONS, _OBJECTS):
            yield "_".join(parts) + (f"_{7 * days}d" if days else "")


def _popularity(feature: PlantedFeature) -> Floats:
    """Zipf's law with exponent 1, except in a pair, whose IDs are equally likely."""
    edges = np.arange(1, feature.vocabulary + 2)
    mass = np.diff(edges if feature.kind == "pair" else np.log(edges))
    return np.asarray(mass / mass.sum(), np.float64)


def _draw_lists(feature: PlantedFeature, seed: list[int], rows: int) -> tuple[Ints, Ints]:
    random = np.random.default_rng(seed)
    lengths = 1 + random.binomial(3, feature.extra_length, rows)
    lengths *= random.random(rows) < feature.coverage
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    uniform = random.random(offsets[-1])
    if feature.kind == "pair":
        return offsets, (uniform * feature.vocabulary).astype(np.int64)
    return offsets, np.exp(uniform * np.log(feature.vocabulary + 1)).astype(np.int64) - 1


def _row_effects(feature: PlantedFeature, offsets: Ints, ranks: Ints, seed: list[int]) -> Floats:
    """Each row's mean effect over its IDs, scaled so that its variance is the planted signal."""
    popularity = _popularity(feature)[:, None]
    click, own = np.random.default_rng(seed).normal(size=(2, feature.vocabulary))
    effects = np.stack([click, 0.5 * click + own], axis=1)
    effects -= (effects * popularity).sum(axis=0)
    effects /= np.sqrt((effects**2 * popularity).sum(axis=0))

    extra = feature.extra_length
    mean_inverse_length = (1 - (1 - extra) ** 4) / (4 * extra)
    scale = np.sqrt(np.array(feature.signal) / (feature.coverage * mean_inverse_length))
    lengths = np.diff(offsets)
    row_of = np.repeat(np.arange(len(lengths)), lengths)
    sums = [np.bincount(row_of, effects[ranks, label], len(lengths)) for label in range(2)]
    row_effects: Floats = np.stack(sums, axis=1) / np.maximum(lengths, 1)[:, None] * scale
    return row_effects
