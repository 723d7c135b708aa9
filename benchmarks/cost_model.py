"""Fits the direct feeder's time to the runs, and predicts it for a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from benchmarks.comparisons import scoring
from benchmarks.contenders import Contender, Rank
from benchmarks.lineup import Case
from benchmarks.measure import Measurement
from lofar_spark.metrics import Floats
from lofar_spark.terminal import print_table

FITTED = (
    *(Case.DIRECT, Case.TWO_LABELS, Case.FEWER_ROWS, Case.FEWER_FEATURES, Case.WIDE),
    *(Case.LONG, Case.LONG_EVERY_ROW),
)
HELD_OUT = (Case.BASE, Case.FEW_FILES, Case.HASHED, Case.EVERY_ROW)


@dataclass(frozen=True)
class Job:
    """Rows are in millions. `counted` are those outside the sample that are learned from."""

    source: float
    sample: float
    features: int
    labels: int = 1
    cores: int = 2
    counted: float = 0

    @classmethod
    def of(cls, rank: Rank) -> "Job":
        logs = rank.logs
        source, sample = logs.rows * logs.links / 1e6, rank.sample / 1e6
        counted = 0 if "--learn-from" in rank.options else source - sample
        return cls(source, sample, logs.features, len(rank.labels), counted=counted)

    def around_scoring(self) -> dict[str, float]:
        return {
            "1": 1,
            "features": self.features,
            "sample": self.sample,
            "source / cores": self.source / self.cores,
        }

    def in_scoring(self) -> dict[str, float]:
        turns = self.features / self.cores
        return {
            "turns": turns,
            "turns × source": turns * self.source,
            "turns × counted": turns * self.counted,
            "turns × sample": turns * self.sample,
            "turns × sample × labels": turns * self.sample * self.labels,
        }


PREDICTED = [Job(source, 1, 10_000, cores=200, counted=source - 1) for source in (1, 100, 1000)]


@dataclass(frozen=True)
class CostModel:
    """Seconds for each unit of a `Job`'s terms."""

    around_scoring: Floats
    in_scoring: Floats

    @classmethod
    def fit(cls, runs: Sequence[tuple[Job, Measurement]]) -> "CostModel":
        in_scoring = np.array([scoring(found) for _, found in runs])
        rest = np.array([found.wall for _, found in runs]) - in_scoring
        return cls(
            _rates([job.around_scoring() for job, _ in runs], rest),
            _rates([job.in_scoring() for job, _ in runs], in_scoring),
        )

    def seconds(self, job: Job) -> tuple[float, float]:
        return (
            float(self.around_scoring @ list(job.around_scoring().values())),
            float(self.in_scoring @ list(job.in_scoring().values())),
        )


def print_cost_model(
    contenders: Mapping[Case, Contender], found: Mapping[Case, Measurement]
) -> None:
    if not found.keys() >= set(FITTED):
        return
    runs = [(Job.of(contenders[case]), found[case]) for case in FITTED]
    model, job = CostModel.fit(runs), PREDICTED[0]
    print("\nCost model, in seconds. Rows are in millions, and turns = features / cores.")
    for title, rates, terms in [
        ("around scoring", model.around_scoring, job.around_scoring()),
        ("scoring", model.in_scoring, job.in_scoring()),
    ]:
        print(
            f"  {title} =", " + ".join(f"{r:.3g} × {t}" for r, t in zip(rates, terms, strict=True))
        )
    print_table(
        ["", ">measured s", ">model s", ""],
        [
            [
                *(case, f"{found[case].wall:.1f}"),
                f"{sum(model.seconds(Job.of(contenders[case]))):.1f}",
                "fitted" if case in FITTED else "held out",
            ]
            for case in (*FITTED, *HELD_OUT)
            if case in found
        ],
    )
    print(f"\nPredicted, not measured: {job.features:,} features on {job.cores} cores")
    print_table(
        [">source rows", ">sampled", ">around scoring s", ">scoring s"],
        [
            [f"{job.source:,}M", f"{job.sample}M", *(f"{s:.0f}" for s in model.seconds(job))]
            for job in PREDICTED
        ],
    )


def _rates(terms: Sequence[Mapping[str, float]], seconds: Floats) -> Floats:
    """The least relative error, with no cost below zero."""
    matrix = np.array([list(row.values()) for row in terms]) / seconds[:, None]
    return nnls(matrix, np.ones(len(seconds)))[0]
