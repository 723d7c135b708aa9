"""Whether a sample of one row in fifty finds what a run on all rows finds.

    python -m benchmarks.every_row_study conf/study-users.yaml conf/study-kuairand.yaml=FILE

Each argument is a study's config, with its input after `=`. Only its first label is studied. A
study that is stopped goes on from where it was.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import typer

from benchmarks.joint_study import Case
from benchmarks.study import prepared, ranked
from benchmarks.study_tables import markdown
from lofar_spark.config.file import load_section
from lofar_spark.errors import plain_exit
from lofar_spark.progress import show_progress
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.retrains import DENSE_ONLY, SELECTION
from lofar_spark.runs.sample import Split
from lofar_training.choices import Choice
from lofar_training.config import ModelConfig
from lofar_training.retraining import Sweep
from lofar_training.workers import Workers, started

ROWS_PER_SAMPLED_ROW = 50
BUDGET_SHARE = 0.1
WANTED_SHARE = 0.7
LEARN_FROM = ("all", "sample")


def best_features(
    method: str, label: str, whole: RunFolder, sampled: list[RunFolder]
) -> Iterator[list[str]]:
    """Each of the three best features' gain. A copy's gain goes to whichever twin came first."""
    for best in whole.read_ranking(method).of(label).head(3).itertuples():
        cells = [method, f"`{best.feature}`", f"{best.score:.4f}"]
        for run in sampled:
            rows = run.read_ranking(method).of(label).set_index("feature")
            cover = rows.loc[best.feature].get("covered_by")
            found = rows.loc[cover or best.feature]
            error = math.hypot(found.ne_se, best.ne_se)
            is_met = found.score >= min(WANTED_SHARE * best.score, best.score - 2 * error)
            notes = f" as `{cover}`" * bool(cover) + " **missed**" * (not is_met)
            cells.append(f"{found.score:.4f} ± {found.ne_se:.4f}{notes}")
        yield cells


def gains_kept(
    file: str, label: str, runs: list[RunFolder], workers: Workers, seeds: int
) -> list[str]:
    """Retrains each run's best features on all rows, which are the first run's sample."""
    shards = prepared(file, runs[0])
    budget = math.ceil(BUDGET_SHARE * len(shards.features))
    sweep = Sweep(shards, workers, load_section(ModelConfig, "model", file))

    def retrained(method: str, features: list[str]) -> tuple[Case, str]:
        chosen = tuple(sorted(features))
        sets = [Choice(label=label, method=method, seed=s, features=chosen) for s in range(seeds)]
        sweep.run(sets)
        return Case(file, sweep, sets, label, Split.TEST), method

    case, _ = dense = retrained(DENSE_ONLY, [])
    tops = (retrained(SELECTION, run.read_ranking("joint").top(label, budget)) for run in runs)
    none, whole, *others = (own.losses(method) for own, method in (dense, *tops))
    gain, _ = case.difference(none, whole)
    lost = (case.difference(losses, whole) for losses in others)
    kept = [f"{1 - loss / gain:.1%} ± {error / gain:.1%}" for loss, error in lost]
    return [f"{budget} of {len(shards.features)}", f"{gain:.4f}", *kept]


def main(studies: list[str], seeds: int = 3, work: Path = Path("runs/every-row")) -> None:
    by_feature, by_choice = [], []
    with started() as workers:
        for file, _, input in (study.partition("=") for study in studies):
            name = Path(file).stem.removeprefix("study-")
            joint = {"methods": ("lofar", "joint"), "with_users": True}
            whole = ranked(file, input or None, str(work / name), sample="all", **joint)
            record = whole.read_record()
            label = record.config.label[0].partition("=")[0]
            joint |= {"sample": record.sample_rows // ROWS_PER_SAMPLED_ROW}
            sampled = [
                ranked(file, input or None, f"{whole}-{rows}", learn_from=rows, **joint)
                for rows in LEARN_FROM
            ]
            for method in ("joint", "lofar"):
                by_feature += [[name, *row] for row in best_features(method, label, whole, sampled)]
            if seeds:
                by_choice.append(
                    [name, *gains_kept(file, label, [whole, *sampled], workers, seeds)]
                )

    ways = [f"`--learn-from {rows}`" for rows in LEARN_FROM]
    print(markdown(["Data", "Method", "Feature", "All rows", *ways], by_feature))
    print(markdown(["Data", "Features", "Gain of all rows' choice", *ways], by_choice))


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        typer.run(main)
