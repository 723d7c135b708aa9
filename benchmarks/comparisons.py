"""Whether the contenders agree on the scores, and how their times compare with the targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from benchmarks.contenders import Contender, Peer
from benchmarks.lineup import Case
from benchmarks.measure import Measurement
from lofar_spark.sources.generated import PlantedFeature
from lofar_spark.terminal import print_table

Figure = Callable[[Measurement], float]

_TOLERANCE = 1e-9
_SAME_SCORES = {
    Case.DIRECT: (
        *(Case.DUCKDB, Case.POLARS, Case.LITERAL),
        *(Case.ONE_EXECUTOR, Case.TWO_EXECUTORS, Case.ALL_THROUGH_SPARK),
    ),
    Case.HASHED: (Case.HASHED_DUCKDB, Case.HASHED_POLARS),
    Case.BASE: (Case.THROUGH_SPARK, Case.STRINGS),
    Case.EVERY_ROW: (Case.EVERY_ROW_DUCKDB, Case.EVERY_ROW_POLARS),
}


def whole(found: Measurement) -> float:
    return found.wall


def after_start(found: Measurement) -> float:
    return found.wall - found.stages.get("start", 0)


def scoring(found: Measurement) -> float:
    """All of a floor's time stands against the stages in which we decode and score."""
    return found.stages.get("score", found.wall) + sum(
        found.stages.get(stage, 0) for stage in ("store", "count")
    )


def worker_memory(found: Measurement) -> float:
    return found.worker_bytes


@dataclass(frozen=True)
class Target:
    """A limit on one case's figure over another's, each first divided by that of its floor.

    With `less`, each side counts only for what it adds to a smaller case.
    """

    over: Case
    under: Case
    figure: Figure
    sense: Literal["≤", "≥"]
    limit: float
    floors: tuple[Case, Case] | tuple[()] = ()
    less: tuple[Case, Case] | tuple[()] = ()

    def line(self, found: Mapping[Case, Measurement]) -> list[str]:
        over, under = [self.figure(found[case]) for case in self.less] or (0, 0)
        ratio = (self.figure(found[self.over]) - over) / (self.figure(found[self.under]) - under)
        if self.floors:
            ratio *= found[self.floors[1]].wall / found[self.floors[0]].wall
        is_met = ratio <= self.limit if self.sense == "≤" else ratio >= self.limit
        figure = self.figure.__name__.replace("_", " ") + (", over floors" if self.floors else "")
        verdict = "met" if is_met else "MISSED"
        return [
            f"{self.over}, less {self.less[0]}" if self.less else self.over,
            self.under,
            figure,
            f"{ratio:.2f}",
            f"{self.sense} {self.limit}",
            verdict,
        ]


_STRING_FLOORS = Case.STRINGS_FLOOR, Case.BASE_FLOOR
_A_THIRD = Case.A_THIRD, Case.A_THIRD_FLOOR
# Memory counts as unchanged within a tenth.
TARGETS = (
    Target(Case.POLARS, Case.DIRECT, whole, "≥", 1.5),
    Target(Case.DUCKDB, Case.DIRECT, whole, "≥", 2.5),
    Target(Case.DIRECT, Case.FLOOR, scoring, "≤", 2.5),
    Target(Case.HASHED_POLARS, Case.HASHED, whole, "≥", 1.5),
    Target(Case.HASHED_DUCKDB, Case.HASHED, whole, "≥", 2.5),
    Target(Case.HASHED, Case.HASHED_FLOOR, scoring, "≤", 2.5),
    Target(Case.JOINT, Case.DIRECT, whole, "≤", 3),
    Target(Case.LITERAL, Case.DIRECT, whole, "≥", 15),
    Target(Case.THROUGH_SPARK, Case.SPARK_SCAN, whole, "≤", 1.6),
    Target(Case.THROUGH_SPARK, Case.NARROW_SCANS, whole, "≤", 1.6),
    Target(Case.ALL_THROUGH_SPARK, Case.ALL_SPARK_SCAN, whole, "≤", 2),
    Target(Case.ALL_THROUGH_SPARK, Case.ALL_NARROW_SCANS, whole, "≤", 2),
    Target(Case.TWO_LABELS, Case.DIRECT, whole, "≤", 1.3),
    Target(Case.STRINGS, Case.BASE, scoring, "≤", 1.5, _STRING_FLOORS),
    Target(Case.ONE_EXECUTOR, Case.TWO_EXECUTORS, after_start, "≥", 1.7),
    Target(Case.ONE_EXECUTOR, Case.TWO_EXECUTORS, scoring, "≥", 1.7),
    Target(Case.DIRECT, Case.FEWER_ROWS, whole, "≤", 12),
    Target(Case.DIRECT, Case.FEWER_ROWS, scoring, "≤", 12),
    Target(Case.DIRECT, Case.FEWER_FEATURES, whole, "≤", 12),
    Target(Case.DIRECT, Case.FEWER_FEATURES, scoring, "≤", 12),
    Target(Case.DIRECT, Case.FEWER_FEATURES, worker_memory, "≤", 1.1),
    Target(Case.LONG, Case.BASE, worker_memory, "≤", 1.1),
    Target(Case.LONG, Case.LONG_FLOOR, whole, "≤", 2),
    Target(Case.MANY_FILES, Case.FEW_FILES, whole, "≤", 1.3),
    Target(Case.SOME_LISTS, Case.SOME_LISTS_FLOOR, whole, "≤", 7),
    Target(Case.SOME_LISTS, Case.SOME_LISTS_FLOOR, whole, "≤", 3.5, less=_A_THIRD),
    Target(Case.EVERY_ROW_DUCKDB, Case.EVERY_ROW, whole, "≥", 1),
    Target(Case.EVERY_ROW_POLARS, Case.EVERY_ROW, whole, "≥", 1),
    Target(Case.SOME_LISTS, Case.A_TENTH, worker_memory, "≤", 1.2),
)


def print_targets(found: Mapping[Case, Measurement]) -> None:
    known = [t for t in TARGETS if {t.over, t.under, *t.less, *t.floors} <= found.keys()]
    print("\nTargets")
    print_table(["", "over", "in", ">ratio", ">target", ""], [t.line(found) for t in known])


def extrapolated(found: Measurement, contender: Contender) -> Measurement:
    """A peer's time on all the features. Only its scoring is multiplied, and not its start."""
    if not isinstance(contender, Peer) or contender.step == 1:
        return found
    more = scoring(found) * (contender.logs.features / len(found.scores) - 1)
    wall = found.wall + more
    return found.model_copy(update={"wall": wall, "cpu": found.cpu * wall / found.wall})


def check_agreement(found: Mapping[Case, Measurement]) -> None:
    print("\nLargest difference in a score")
    for ours, others in _SAME_SCORES.items():
        for other in (case for case in others if {case, ours} <= found.keys()):
            scores = found[other].scores
            gap = np.abs([scores[name] - found[ours].scores[name] for name in scores]).max()
            print(f"  {other}: {gap:.0e} over {len(scores)} features")
            if not gap <= _TOLERANCE:
                raise RuntimeError(f"{other} does not give the scores of {ours}.")


def signal_held(truth: Sequence[PlantedFeature], chosen: Sequence[str], label: int = 0) -> float:
    """The planted signal in these features, over the most that as many features could hold."""
    signal = {feature.name: feature.signal[label] for feature in truth}
    best = sorted(signal.values(), reverse=True)[: len(chosen)]
    return sum(signal[name] for name in chosen) / sum(best)
