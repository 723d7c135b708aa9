"""`joint` against LO-FAR and the trained methods, retrained at tight budgets and half the bytes.

    python -m benchmarks.joint_study conf/study-generated.yaml conf/study-kuairand.yaml=FILE

Each argument is a study's config, with its input after `=`. A study that is stopped goes on from
where it was. Designs are compared on validation rows, so test rows are shown only when asked for.
`--earlier` names a checkout of another release, whose `joint` is then retrained as well.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import typer

from benchmarks.study import prepared, ranked
from benchmarks.study_tables import markdown
from lofar_spark.config.decision import SelectSettings
from lofar_spark.config.file import load_section
from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import plain_exit
from lofar_spark.metrics import Floats, ne_difference
from lofar_spark.progress import show_progress
from lofar_spark.report.selection.explained import select_features
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, SELECTION
from lofar_spark.runs.sample import Split
from lofar_training.choices import Choice, choices
from lofar_training.config import ModelConfig, RetrainConfig, TrainRankConfig
from lofar_training.installation import require_torchrec

require_torchrec()

from lofar_training.ranking import rank  # noqa: E402
from lofar_training.retraining import Sweep  # noqa: E402
from lofar_training.task import outcomes_of  # noqa: E402
from lofar_training.workers import started  # noqa: E402

METHODS = ("joint", "lofar", "shuffle", "bsn", "shufflegate")
EARLIER = "earlier joint"
_SWEEP = {"budgets": "10%,21%,42%", "methods": METHODS, "repeats": 3}


@dataclass(frozen=True)
class Case:
    """One label of a study, on held-out rows. Losses are each row's, averaged over the seeds."""

    study: str
    sweep: Sweep
    trained: list[Choice]
    label: str
    split: Split

    def losses(self, method: str, budget: int | None = None) -> Floats:
        outcomes = outcomes_of(self.sweep.shards, self.label, self.split)
        by_seed = [
            outcomes.losses(self.sweep.predictions(choice)[self.split])
            for choice in self.trained
            if choice.slot[:2] == (self.label, method) and budget in (None, len(choice.features))
        ]
        return np.asarray(np.mean(by_seed, axis=0))

    def difference(self, losses: Floats, reference: Floats) -> tuple[float, float]:
        outcomes = outcomes_of(self.sweep.shards, self.label, self.split)
        return ne_difference(losses, reference, outcomes)

    def by_budget(self, methods: list[str]) -> Iterator[tuple[list[str], list[float], list[str]]]:
        for budget in sorted({len(c.features) for c in self.trained if c.method == "joint"}):
            losses = {method: self.losses(method, budget) for method in methods}
            nes = [self.difference(own, 0 * own)[0] for own in losses.values()]
            gaps = [
                "{:+.4f} ± {:.4f}".format(*self.difference(losses["joint"], losses[rival]))
                for rival in _rivals(methods)
            ]
            yield [self.study, f"`{self.label}`", str(budget)], nes, gaps

    def gain_kept(self) -> str:
        full = self.losses(ALL_FEATURES)
        gain, _ = self.difference(self.losses(DENSE_ONLY), full)
        loss, error = self.difference(self.losses(SELECTION), full)
        return f"{1 - loss / gain:.1%} ± {error / gain:.1%}"


def _rivals(methods: list[str]) -> list[str]:
    return [method for method in methods if method in ("lofar", EARLIER)]


def _earlier_choices(checkout: Path, file: str, run: RunFolder, like: list[Choice]) -> list[Choice]:
    """What another release's `joint` picks from the same input, at the budgets of ours."""
    theirs, config = RunFolder.at(f"{run}-earlier"), run.read_record().config
    if not theirs.exists() or theirs.read_record().status != "done":
        subprocess.run(
            [
                *(sys.executable, "jobs/rank.py", config.input),
                *("--config", Path(file).absolute(), "--methods", "joint", "--out", str(theirs)),
                *(f"--label={label}" for label in config.label),
            ],
            # Spark's workers import from the working directory first.
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout.absolute())},
            check=True,
        )
    ranking = theirs.read_ranking("joint")
    return [
        Choice(label=ours.label, method=EARLIER, seed=ours.seed, features=tuple(sorted(best)))
        for ours in like
        if ours.method == "joint" and (best := ranking.top(ours.label, len(ours.features)))
    ]


def main(
    studies: list[str],
    test: bool = False,
    earlier: Path | None = None,
    work: Path = Path("runs/joint"),
) -> None:
    split = Split.TEST if test else Split.VALIDATION
    methods = [*METHODS, EARLIER] if earlier else [*METHODS]
    by_budget, by_bytes = [], []
    with started() as workers:
        for file, _, input in (study.partition("=") for study in studies):
            name = Path(file).stem.removeprefix("study-")
            run = ranked(file, input or None, str(work / name), methods=("lofar", "joint"))
            shards, model = prepared(file, run), load_section(ModelConfig, "model", file)
            rank(shards, workers, model, load_section(TrainRankConfig, "train_rank", file, run="-"))

            half = select_features(Evidence.read(run), SelectSettings(max_bytes="50%"))
            wanted = choices(
                shards, load_section(RetrainConfig, "retrain", None, run="-", **_SWEEP)
            )
            chosen = {"method": SELECTION, "features": tuple(sorted(half.keep))}
            wanted += [c.model_copy(update=chosen) for c in wanted if c.method == ALL_FEATURES]
            if earlier:
                wanted += _earlier_choices(earlier, file, run, wanted)
            sweep = Sweep(shards, workers, model)
            sweep.run(wanted)

            kept = f"{len(half.keep)} of {len(shards.features)}"
            size = f"{half.bytes_kept / half.bytes_total:.1%}"
            for label in shards.record.label_names:
                case = Case(name, sweep, wanted, label, split)
                by_budget += list(case.by_budget(methods))
                by_bytes.append([name, f"`{label}`", kept, size, case.gain_kept()])

    means = [fmean(column) for column in zip(*(nes for _, nes, _ in by_budget), strict=True)]
    leads = [f"{means[0] - means[methods.index(rival)]:+.4f}" for rival in _rivals(methods)]
    by_budget.append((["Mean", "", ""], means, leads))
    lines = [[*case, *(f"{ne:.4f}" for ne in nes), *gaps] for case, nes, gaps in by_budget]
    against = [f"joint - {rival}" for rival in _rivals(methods)]
    print(f"NE on {split} rows\n")
    print(markdown(["Data", "Label", "Features", *methods, *against], lines))
    print(markdown(["Data", "Label", "Features", "Bytes", "Gain kept"], by_bytes))


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        typer.run(main)
