"""Whether `joint` sees weak features from a small sample. See docs/reference/joint.md."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds
import typer

from benchmarks.weak_logs import WeakLogs
from lofar_spark.config.decision import SelectSettings
from lofar_spark.config.rank import RankConfig
from lofar_spark.decision.evidence import Evidence
from lofar_spark.ranking.job import rank
from lofar_spark.report.selection.explained import select_features
from lofar_spark.runs.folder import RunFolder
from lofar_spark.spark.session import Needs, spark_session
from lofar_spark.terminal import print_table

_SPLITS = {"random": {"time": "none"}, "group": {"group": "session"}, "time": {"time": "second"}}
_ROWS_TO_LEARN_FROM = 12_000_000


@dataclass(frozen=True)
class Case:
    """The sample is one row in `one_in`."""

    logs: WeakLogs
    one_in: int = 30
    split: str = "random"

    def ranked(self, work: Path) -> Evidence:
        """A case that was stopped goes on."""
        settings = {
            "label": "click",
            "features": [feature.name for feature in self.logs.features],
            "sample": self.logs.rows // self.one_in,
            "input": self.logs.written(work / "logs"),
            "out": str(work / "run"),
        }
        rank(RankConfig.model_validate(settings | _SPLITS[self.split]))
        return Evidence.read(RunFolder.at(work / "run"))


@dataclass(frozen=True)
class Verdict:
    """Shares of the true gain that are kept, and the worst miss of the share that was stated.

    `learnable_miss` is that miss against a model that has to learn the effects from the log.
    `weak_share` is the sum of the weak features' scores, over what they truly add.
    """

    with_room: float
    at_the_budget: float
    largest_miss: float
    learnable_miss: float
    weak_share: float
    clear_weak: int
    clear_noise: int

    @classmethod
    def of(cls, logs: WeakLogs, evidence: Evidence) -> "Verdict":
        whole, scores = logs.gain_of(logs.useful), evidence.scores()

        source = ds.dataset(evidence.record.input.location.removeprefix("file://"))
        learner = logs.learned_from(source.head(_ROWS_TO_LEARN_FROM, ["click", *logs.useful]))

        def kept_and_stated(**goal: object) -> tuple[float, float, float]:
            selection = select_features(evidence, SelectSettings.model_validate(goal))
            learnable = learner.gain_of(selection.keep) / learner.gain_of(logs.useful)
            stated = selection.labels["click"].score_kept or 0
            return logs.gain_of(selection.keep) / whole, learnable, stated

        budgets = np.linspace(2, len(logs.useful), 6).astype(int).tolist()
        by_budget = [kept_and_stated(budget=budget) for budget in budgets]
        clear = set(scores.with_signal())
        weak = [own for own in logs.features if "weak" in (own.original or own.name)]
        of_weak = whole - logs.gain_of([name for name in logs.useful if "strong" in name])
        return cls(
            with_room=kept_and_stated(max_bytes="100%")[0],
            at_the_budget=by_budget[-1][0],
            largest_miss=max(abs(stated - kept) for kept, _, stated in by_budget),
            learnable_miss=max(abs(stated - kept) for _, kept, stated in by_budget),
            weak_share=sum(scores.scores["click"][own.name] for own in weak) / of_weak,
            clear_weak=len({own.original or own.name for own in weak if own.name in clear}),
            clear_noise=sum(name.startswith("noise") for name in clear),
        )


CASES = {
    "scalars": Case(WeakLogs(6_000_000)),
    "lists": Case(WeakLogs(6_000_000, lists=True, rate=0.3, seed=1)),
    "sessions-by-group": Case(WeakLogs(6_000_000, sessions=True, seed=2), split="group"),
    "sessions-by-time": Case(WeakLogs(6_000_000, lists=True, sessions=True, seed=3), split="time"),
    "rare-ids": Case(WeakLogs(6_000_000, largest_vocabulary=5000, rate=0.3, seed=4)),
    "rare-label": Case(WeakLogs(6_000_000, rate=0.005, seed=5)),
    "one-in-1000": Case(WeakLogs(50_000_000, 24, 10, 8, seed=6), one_in=1000),
}


def main(only: list[str] | None = None, work: Path = Path("runs/weak")) -> None:
    lines = []
    with spark_session("local[*]", Needs()):
        for name in only or CASES:
            logs = CASES[name].logs
            found = Verdict.of(logs, CASES[name].ranked(work / name))
            shares = (
                found.with_room,
                found.at_the_budget,
                found.largest_miss,
                found.learnable_miss,
                found.weak_share,
            )
            counts = f"{found.clear_weak} of {logs.weak}", f"{found.clear_noise} of {logs.noise}"
            lines.append([name, *(f"{share:.1%}" for share in shares), *counts])
    kept = [
        ">kept with room",
        ">kept at the budget",
        ">largest miss",
        ">against a learner",
        ">weak scores over truth",
    ]
    print_table(["", *kept, ">clear weak", ">clear noise"], lines)


if __name__ == "__main__":
    typer.run(main)
