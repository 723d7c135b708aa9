"""The joint ranking for one label, as a few rounds of parallel work. It runs on the driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations_with_replacement
from typing import Any, TypeVar

import numpy as np

from lofar_spark.estimator.joint.correlations import EffectCorrelations
from lofar_spark.estimator.joint.order import Findings
from lofar_spark.estimator.joint.pairs import screen_size
from lofar_spark.estimator.joint.prediction import Training
from lofar_spark.estimator.joint.results import (
    FAINT,
    WORTH_A_STEP,
    Gain,
    JointResult,
    Name,
    ScreenSize,
    Step,
)
from lofar_spark.estimator.joint.tasks import ModelRef, SearchTasks

R = TypeVar("R")
U = TypeVar("U")

Spread = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]
"""A parallel `map` on executors, whose first argument is the title of the round."""

MAX_PAIRS = 200
MAX_SKETCHES = 1000
_CANDIDATE_Z, _CONFIRMED_Z = 3.0, 3.0
_GROWTH = 4
_FEATURES_PER_BLOCK = 32
_CANDIDATES_PER_TASK = 12


@dataclass
class Search:
    tasks: SearchTasks
    spread: Spread
    rounds: int = 0

    def run(
        self,
        training: Training,
        features: Sequence[str],
        dense: Sequence[str] = (),
        base_score: str | None = None,
    ) -> JointResult:
        """Ranks the features, given the dense columns or a column of the user's own predictions."""
        base = self.tasks.put_training(training, base_score)
        given: list[Name] = list(zip([base_score] if base_score else sorted(dense)))
        start = self._once("fitting the start", partial(self.tasks.fit, base, given, "start"))
        alone = self._gains_of(start, list(zip(sorted(features))))
        best_first = sorted(alone, key=lambda name: -alone[name].expected)
        useful = [name for name in best_first if alone[name].expected > FAINT]

        # Pairs are sought in what all features leave over, so no main effect is taken for one.
        full = self._once("fitting all features", partial(self.tasks.fit, start, useful, "full"))
        size = screen_size(len(features), training.labelled_fit_rows)
        pairs = self._pairs(full, [name for (name,) in best_first[: size.features]], size)
        correlations = EffectCorrelations.of(
            self._each("comparing", partial(self.tasks.sketch, start), useful[:MAX_SKETCHES])
            | self._each("comparing pairs", partial(self.tasks.sketch, full), list(pairs))
        )

        self.tasks = replace(self.tasks, pairs=tuple(pairs))
        steps, rest = self._greedy(start, alone | self._gains_of(start, list(pairs)), correlations)
        found = Findings(alone, pairs, correlations, steps, rest, training.base_loss)
        return JointResult(
            entries=found.entries(),
            signals=found.signals(),
            faint=FAINT / training.base_loss,
            screened=size,
            rounds=self.rounds,
        )

    def _pairs(self, full: ModelRef, features: list[str], size: ScreenSize) -> dict[Name, Gain]:
        """The screen proposes pairs from fitted rows, and the scored rows must confirm each."""
        blocks = _chunks(features, _FEATURES_PER_BLOCK)
        self._map("subsampling", partial(self.tasks.put_buckets, full, size.rows), blocks)
        block_pairs = list(combinations_with_replacement(blocks, 2))
        screened = self._map("screening pairs", self.tasks.screen, block_pairs)
        found = sorted(
            (-scores[a, b], tuple(sorted((left[a], right[b]))))
            for (left, right), scores in zip(block_pairs, screened, strict=True)
            for a, b in np.argwhere(scores > _CANDIDATE_Z)
        )
        candidates = [pair for _, pair in found[:MAX_PAIRS]]
        gains = self._each("checking pairs", partial(self.tasks.cross_gains, full), candidates)
        return {pair: gain for pair, gain in gains.items() if gain.exceeds(_CONFIRMED_Z)}

    def _greedy(
        self, model: ModelRef, gains: dict[Name, Gain], correlations: EffectCorrelations
    ) -> tuple[list[Step], dict[Name, Gain]]:
        """Forward selection: each round adds more features than the last, and scores the rest."""
        steps: list[Step] = []
        taken: set[str] = set()
        limit, copies = _GROWTH, correlations.copies
        while True:
            excluded = taken.union(*(copies.get(feature, ()) for feature in taken))
            worths = {n: Step(n, gain).worth for n, gain in gains.items() if excluded.isdisjoint(n)}
            if max(worths.values(), default=0) <= WORTH_A_STEP:
                return steps, gains
            extend = partial(self.tasks.extend, model, worths, copies, limit)
            model, added = self._once(f"adding up to {limit} features", extend)
            steps += added
            taken.update(*(step.features for step in added))
            gains = self._gains_of(model, [name for name in gains if taken.isdisjoint(name)])
            if limit >= _GROWTH * (len(taken) + len(gains)):
                return steps, gains
            limit *= _GROWTH

    def _gains_of(self, model: ModelRef, candidates: list[Name]) -> dict[Name, Gain]:
        return self._each("scoring candidates", partial(self.tasks.gains, model), candidates)

    def _each(
        self, verb: str, work: Callable[[Sequence[Name]], list[R]], names: Sequence[Name]
    ) -> dict[Name, R]:
        results = self._map(f"{verb} ({len(names):,})", work, _chunks(names, _CANDIDATES_PER_TASK))
        return dict(zip(names, chain(*results), strict=True))

    def _once(self, title: str, work: Callable[[], R]) -> R:
        return self._map(title, lambda _: work(), [None])[0]

    def _map(self, title: str, work: Callable[[U], R], units: Sequence[U]) -> list[R]:
        if not units:
            return []
        self.rounds += 1
        return self.spread(title, work, units)


def _chunks(items: Sequence[U], size: int) -> list[Sequence[U]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
