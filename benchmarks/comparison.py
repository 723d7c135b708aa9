"""The ShuffleGate paper's comparison: a study, then that paper's table and its claims about gates.

    python -m benchmarks.comparison conf/ml1m.yaml --input ml1m.parquet

A comparison that is stopped goes on from where it was.
"""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks.study import study
from lofar_spark.config.file import load_section, validated
from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import InputError, plain_exit
from lofar_spark.progress import printable, show_progress
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, SELECTION
from lofar_spark.runs.shards import Shards
from lofar_spark.terminal import print_table
from lofar_training.choices import Choice
from lofar_training.config import ModelConfig, RetrainConfig, TrainRankConfig
from lofar_training.installation import require_torchrec

require_torchrec()

from lofar_training.methods import AutoField, ShuffleGate  # noqa: E402
from lofar_training.methods.shufflegate import CLOSED, OPEN  # noqa: E402
from lofar_training.retraining import Sweep  # noqa: E402
from lofar_training.searches import searched, swept  # noqa: E402
from lofar_training.task import Task  # noqa: E402
from lofar_training.workers import started  # noqa: E402

PUBLISHED = {
    "ml1m": {
        ALL_FEATURES: (0.7942, 0.5369),
        "lasso": (0.6486, 0.6463),
        "gbdt": (0.8090, 0.5224),
        "xgboost": (0.8090, 0.5224),
        "rf": (0.7924, 0.5386),
        "sfs": (0.8016, 0.5296),
        "lpfs": (0.8010, 0.5304),
        "autofield": (0.8073, 0.5244),
        "shark": (0.8090, 0.5224),
        "shufflegate": (0.8090, 0.5224),
    }
}
"""AUC and log loss in Table 1 of the paper, by the name of the config that follows its protocol."""


def comparison(
    config: str,
    input: Annotated[str | None, typer.Option(help="Stands in for rank.input.")] = None,
    out: Annotated[str | None, typer.Option(help="The run folder.")] = None,
    tolerance: Annotated[float, typer.Option(min=0, help="Of the penalty sweep, in NE.")] = 0.005,
) -> None:
    run = RunFolder.at(load_section(RankConfig, "rank", config, input=input, out=out).out)
    model = load_section(ModelConfig, "model", config)
    ranking = load_section(TrainRankConfig, "train_rank", config, run=str(run))
    budgets = load_section(RetrainConfig, "retrain", config, run=str(run)).budgets
    keys, *others = ranking.settings.get("shufflegate", ({},))
    if others:
        raise InputError("a comparison sweeps ShuffleGate itself. Give it one setting, not a list.")
    gate = validated(ShuffleGate, keys, "train_rank.settings.shufflegate")

    study(config, input, out)
    shards = Shards.of(run)
    counts = {budget.count(len(shards.features)) for budget in budgets}
    with started() as workers:
        for label in shards.record.label_names:
            task = Task(shards, workers, model, label, frozenset(shards.features), ranking.seed)
            show_quality(run, label, counts, PUBLISHED.get(Path(config).stem, {}))
            show_gates(task, gate)
            show_sweep(task, gate, tolerance)


def show_quality(
    run: RunFolder, label: str, counts: set[int], published: dict[str, tuple[float, float]]
) -> None:
    rows = run.read_retrains().to_pandas()
    rows = rows[rows["label"] == label]
    costs = {m: f"{run.read_ranking(m).provenance.timing.cpu_seconds:.0f}" for m in run.methods()}
    is_ranked = rows["budget"].isin(counts) & (rows["method"] != SELECTION)
    sets = rows[is_ranked | (rows["method"] == ALL_FEATURES)].groupby(["method", "budget"])
    means = sets[["auc", "log_loss"]].mean().sort_values("auc", ascending=False, kind="stable")
    lines = []
    for (method, budget), own in means.iterrows():
        theirs = [f"{figure:.4f}" for figure in published.get(method, ())] or ["", ""]
        best = run.read_ranking(method).top(label, min(budget, 4)) if method in costs else []
        ours = f"{own['auc']:.4f}", f"{own['log_loss']:.4f}"
        lines.append([method, str(budget), *ours, *theirs, costs.get(method, ""), " ".join(best)])
    print(printable(f"\nLabel {label}: retrained, on test rows"))
    header = ["ranking", ">features", ">AUC", ">log loss", ">paper's AUC", ">paper's log loss"]
    print_table([*header, ">CPU s to rank", "best first"], lines)


def show_gates(task: Task, gate: ShuffleGate) -> None:
    """AutoField gets as many steps, and cools all the way: a short search could not polarise."""
    rival = AutoField(steps=gate.steps, max_epochs=gate.max_epochs)
    gates = pd.DataFrame(
        {
            "shufflegate": searched(task, "shufflegate", gate).scores.by_feature,
            "autofield": searched(task, "autofield", rival).scores.notes["keep_probabilities"],
        }
    ).sort_values("shufflegate", ascending=False)
    polarised = ((gates < CLOSED) | (gates > OPEN)).sum()
    print("\nGates")
    print_table(
        ["feature", ">ShuffleGate", ">AutoField"],
        [
            *([str(name), *(f"{value:.3f}" for value in own)] for name, own in gates.iterrows()),
            [f"under {CLOSED} or over {OPEN}", *map(str, polarised)],
        ],
    )


def show_sweep(task: Task, gate: ShuffleGate, tolerance: float) -> None:
    """The retrains only check the sweep, which has chosen by then."""
    notes = swept(task, "shufflegate", [gate], tolerance).scores.notes
    lines = []
    for trial in notes["trials"]:
        kept = tuple(sorted(trial["keep"]))
        method = SELECTION if kept else DENSE_ONLY
        choice = Choice(label=task.label, method=method, seed=task.seed, features=kept)
        rows = Sweep(task.shards, task.workers, task.model).run([choice]).to_pylist()
        row = next(row for row in rows if Choice.model_validate(row).slot == choice.slot)
        figures = trial["validation_ne"], row["validation_ne"], row["auc"]
        lines.append(
            [
                *(f"{trial['settings']['penalty']:.3g}", str(len(kept))),
                *(f"{figure:.4f}" for figure in figures),
                "chosen" if trial["settings"] == notes["settings"] else "",
            ]
        )
    print(f"\nShuffleGate's penalty, at a tolerance of {tolerance}. NE is on validation rows")
    print_table([">penalty", ">keeps", ">predicted NE", ">retrained NE", ">test AUC", ""], lines)


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        typer.run(comparison)
