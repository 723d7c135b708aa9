"""The papers' whole protocol: rank by every method, retrain at each budget, and tabulate.

    python -m benchmarks.study conf/study-small.yaml

The file is an ordinary config. With a `demo` section the logs are generated; otherwise `rank`
names them. A study that is stopped goes on from where it was.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from benchmarks.study_tables import BestFeature, study_tables
from lofar_spark.config.file import load_section, read_yaml
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.config.rank import DemoConfig, RankConfig
from lofar_spark.errors import plain_exit
from lofar_spark.estimator.score import score_feature
from lofar_spark.preparing.job import prepare
from lofar_spark.progress import log, show_progress
from lofar_spark.ranking import job
from lofar_spark.ranking.demo import demo_logs
from lofar_spark.report.page import write_report
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.sample import Role, read_sample
from lofar_spark.runs.shards import Shards
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.store.column import Read, Unit
from lofar_spark.store.reopening import reopened
from lofar_training.choices import Choice, choices
from lofar_training.config import ModelConfig, RetrainConfig, TrainRankConfig
from lofar_training.installation import require_torchrec

_OF_DEMO = {"input", "out", "label"}


def study(
    config: str,
    input: Annotated[str | None, typer.Option(help="Stands in for rank.input.")] = None,
    out: Annotated[str | None, typer.Option(help="The run folder.")] = None,
) -> None:
    require_torchrec()
    from lofar_training.ranking import rank
    from lofar_training.retraining import Sweep
    from lofar_training.workers import started

    run = ranked(config, input, out)
    model = load_section(ModelConfig, "model", config)
    ranking = load_section(TrainRankConfig, "train_rank", config, run=str(run))
    retraining = load_section(RetrainConfig, "retrain", config, run=str(run))
    shards = prepared(config, run)
    best_features = _best_single_features(shards)

    with started() as workers:
        rank(shards, workers, model, ranking)
        wanted = choices(shards, retraining)
        Sweep(shards, workers, model).run(wanted + _own_choices(run, {c.seed for c in wanted}))

    budgets = sorted({budget.count(len(shards.features)) for budget in retraining.budgets})
    tables = study_tables(run, budgets, best_features)
    (run.root / "study.md").write_bytes(tables.encode())
    print(tables)
    log.info("Report: %s", write_report(run))


def ranked(
    file: str, input: str | None, out: str | None, with_users: bool = False, **flags: object
) -> RunFolder:
    """`with_users` adds the two rare IDs to generated logs."""
    sections = read_yaml(file)
    if isinstance(sections, dict) and "demo" in sections:
        _, demo = demo_logs(load_section(DemoConfig, "demo", file, out=out), with_users)
        config = load_section(
            RankConfig, "rank", file, **demo.model_dump(include=_OF_DEMO), **flags
        )
    else:
        config = load_section(RankConfig, "rank", file, input=input, out=out, **flags)
    job.rank(config)
    return RunFolder.at(config.out)


def prepared(file: str, run: RunFolder) -> Shards:
    prepare(load_section(PrepareConfig, "prepare", file, run=str(run)))
    return Shards.of(run)


def _own_choices(run: RunFolder, seeds: set[int]) -> list[Choice]:
    """The sets that searches chose for themselves, to check the NE that they predicted."""
    return [
        Choice(label=label, method=method, seed=seed, features=tuple(sorted(kept)))
        for method in run.methods()
        for ranking in [run.read_ranking(method)]
        for label, notes in ranking.provenance.notes.items()
        if "predicted_ne" in notes and (kept := ranking.top(label, notes["kept"]))
        for seed in sorted(seeds)
    ]


def _best_single_features(shards: Shards) -> dict[str, BestFeature]:
    """A floor for the model: LO-FAR's estimator, fitted and tested on the model's own rows.

    The best feature is picked on the test rows, which can only make the floor harder to beat.
    """
    run, config, labels = shards.run, shards.record.config, shards.record.label_names
    parts, sample_file = run.parts("study", BestFeature), run.sample_file(shards.record.sample_id)
    settings = config.k, config.neighbors, config.aggregate
    keys = [part_key(shards.manifest.columns_id, settings, label) for label in labels]

    def test_ne(unit: Unit, read: Read) -> dict[str, float]:
        sample = read_sample(sample_file)
        role_for = np.array([Role.FIT, Role.FIT, Role.VALIDATION, Role.SCORE])
        rows, targets = rows_and_targets(replace(sample, roles=role_for[sample.roles]))
        lists = read(unit[0]).lists
        scored = score_feature(lists, rows, targets, config)
        return {label: result.quality.ne for label, result in scored.labels.items()}

    if len(parts.read(keys)) < len(keys):
        with reopened(run, None) as store:
            results = store.map(
                "Testing each feature", test_ne, [(feature,) for feature in shards.features]
            )
        for key, label in zip(keys, labels, strict=True):
            ne, feature = min(zip((r[label] for r in results), shards.features, strict=True))
            parts.write(key, BestFeature(feature=feature, ne=ne))
    return dict(zip(labels, parts.read(keys).values(), strict=True))


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        typer.run(study)
