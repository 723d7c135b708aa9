"""`joint` against LO-FAR and the trained methods, retrained at tight budgets and half the bytes.

    python -m benchmarks.joint_study conf/study-generated.yaml conf/study-kuairand.yaml=FILE

Each argument is a study's config, with its input after `=`. A study that is stopped goes on from
where it was. Designs are compared on validation rows, so test rows are shown only when asked for.
"""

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
from lofar_spark.decision.selection.select import select_features
from lofar_spark.errors import plain_exit
from lofar_spark.metrics import Floats, ne_difference
from lofar_spark.progress import show_progress
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, SELECTION
from lofar_spark.runs.shards import Split
from lofar_training.choices import Choice, choices
from lofar_training.config import ModelConfig, RetrainConfig, TrainRankConfig
from lofar_training.installation import require_torchrec

require_torchrec()

from lofar_training.ranking import rank  # noqa: E402
from lofar_training.retraining import Sweep  # noqa: E402
from lofar_training.task import outcomes_of  # noqa: E402
from lofar_training.workers import started  # noqa: E402

METHODS = ("joint", "lofar", "shuffle", "bsn", "shufflegate")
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

    def by_budget(self) -> Iterator[tuple[list[str], list[float], str]]:
        for budget in sorted({len(c.features) for c in self.trained if c.method == "joint"}):
            losses = [self.losses(method, budget) for method in METHODS]
            nes = [self.difference(own, 0 * own)[0] for own in losses]
            against_lofar = "{:+.4f} ± {:.4f}".format(*self.difference(*losses[:2]))
            yield [self.study, f"`{self.label}`", str(budget)], nes, against_lofar

    def gain_kept(self) -> str:
        full = self.losses(ALL_FEATURES)
        gain, _ = self.difference(self.losses(DENSE_ONLY), full)
        loss, error = self.difference(self.losses(SELECTION), full)
        return f"{1 - loss / gain:.1%} ± {error / gain:.1%}"


def main(studies: list[str], test: bool = False, work: Path = Path("runs/joint")) -> None:
    split = Split.TEST if test else Split.VALIDATION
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
            sweep = Sweep(shards, workers, model)
            sweep.run(wanted)

            kept = f"{len(half.keep)} of {len(shards.features)}"
            size = f"{half.bytes_kept / half.bytes_total:.1%}"
            for label in shards.record.label_names:
                case = Case(name, sweep, wanted, label, split)
                by_budget += list(case.by_budget())
                by_bytes.append([name, f"`{label}`", kept, size, case.gain_kept()])

    means = [fmean(column) for column in zip(*(nes for _, nes, _ in by_budget), strict=True)]
    by_budget.append((["Mean", "", ""], means, f"{means[0] - means[1]:+.4f}"))
    lines = [[*case, *(f"{ne:.4f}" for ne in nes), against] for case, nes, against in by_budget]
    print(f"NE on {split} rows\n")
    print(markdown(["Data", "Label", "Features", *METHODS, "joint - lofar"], lines))
    print(markdown(["Data", "Label", "Features", "Bytes", "Gain kept"], by_bytes))


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        typer.run(main)
