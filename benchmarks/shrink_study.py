"""`--shrink` against dropping alone, and against shrinking every table alike, by retraining.

    python -m benchmarks.shrink_study conf/study-kuairand.yaml FILE RUN [--tables FILE]

It takes the config's first label, and trains each table at its own width. A study that is stopped
goes on from where it was. Designs are compared on validation rows, so test rows are shown only when
asked for.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import typer

from benchmarks.study import prepared, ranked
from benchmarks.study_tables import markdown
from lofar_spark.config.decision import SelectSettings, bytes_in
from lofar_spark.config.file import load_section
from lofar_spark.config.rank import RankConfig
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.errors import plain_exit
from lofar_spark.metrics import ne_difference
from lofar_spark.progress import show_progress
from lofar_spark.report.selection.explained import select_features
from lofar_spark.runs.plans import HASHED_ROWS, Size, TablePlan, plan_of, resizes_of
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, SELECTION
from lofar_spark.runs.sample import Split
from lofar_training.choices import Choice
from lofar_training.config import ModelConfig
from lofar_training.installation import require_torchrec

require_torchrec()

from lofar_training.retraining import Sweep  # noqa: E402
from lofar_training.task import outcomes_of  # noqa: E402
from lofar_training.workers import started  # noqa: E402

LIMITS = ("25%", "10%", "2%")
SHRINK, DROP, ALIKE = "--shrink", "dropping alone", "every table alike"

Plan = tuple[TablePlan, ...]


def alike(sizes: TableSizes, limit: int) -> Plan:
    """The best plan that needs no ranking: 2 bytes a value, then less width, then fewer rows."""
    for width, rows in [(2, 1), *product([4], np.arange(1, 0, -0.005))]:
        resized = {
            t.name: Size.cut_from(
                t, min(int(t.rows * rows) + HASHED_ROWS, t.rows), t.dim // width, 2
            )
            for t in sizes.tables
        }
        if sizes.bytes_of(sizes.table_of, resized) <= limit:
            return plan_of(sizes.tables, sizes.table_of, resized)
    raise ValueError("the limit is too small")


def plans(evidence: Evidence) -> Iterator[tuple[tuple[str, str], Plan]]:
    sizes = TableSizes.of(evidence, evidence.record.tables)
    for limit in LIMITS:
        for arm in (SHRINK, DROP):
            settings = SelectSettings(max_bytes=limit, shrink=arm == SHRINK)
            yield (limit, arm), select_features(evidence, settings).plan
        yield (limit, ALIKE), alike(sizes, bytes_in(limit, sizes.total))


def study(
    config: str, input: str, out: str, tables: str = "", seeds: int = 3, on_test_rows: bool = False
) -> None:
    settings = load_section(RankConfig, "rank", config, input=input)
    label, *others = settings.label
    # The other labels are outcomes too, and would otherwise become features.
    given = {"label": label, "exclude": [*settings.exclude, *others]}
    given |= {"tables": tables, "features": "*"} if tables else {}
    run = ranked(config, input, out, methods="lofar,joint", **given)
    shards, split = prepared(config, run), Split.TEST if on_test_rows else Split.VALIDATION
    model = load_section(ModelConfig, "model", config).model_copy(update={"dim": None})

    arms = {DENSE_ONLY: {"features": ()}, ALL_FEATURES: {"features": shards.features}}
    for name, plan in plans(Evidence.read(run)):
        features = sorted(feature for table in plan for feature in table.features)
        arms[name] = {"features": features, "resizes": resizes_of(plan, features)}
    choices = {
        (name, seed): Choice(
            label=label, method=name if isinstance(name, str) else SELECTION, seed=seed, **arm
        )
        for seed in range(seeds)
        for name, arm in arms.items()
    }
    with started() as workers:
        sweep = Sweep(shards, workers, model)
        sweep.run(list(choices.values()))
        outcomes = outcomes_of(shards, label, split)
        losses = {
            name: np.array(
                [outcomes.losses(sweep.predictions(choices[name, s])[split]) for s in range(seeds)]
            )
            for name in arms
        }

    def difference(name, reference) -> tuple[float, float]:
        """The mean over seeds. Its errors over rows and over seeds add in quadrature."""
        by_seed = [
            ne_difference(a, b, outcomes)[0]
            for a, b in zip(losses[name], losses[reference], strict=True)
        ]
        _, over_rows = ne_difference(losses[name].mean(0), losses[reference].mean(0), outcomes)
        return np.mean(by_seed), np.hypot(over_rows, np.std(by_seed, ddof=1) / seeds**0.5)

    gain, rows = difference(DENSE_ONLY, ALL_FEATURES)[0], []
    for limit in LIMITS:
        kept = (difference((limit, arm), ALL_FEATURES) for arm in (SHRINK, DROP, ALIKE))
        gaps = (difference((limit, SHRINK), (limit, arm)) for arm in (DROP, ALIKE))
        rows.append(
            [limit]
            + [f"{1 - lost / gain:.1%} ± {error / gain:.1%}" for lost, error in kept]
            + ["{:+.4f} ± {:.4f}".format(*gap) for gap in gaps]
        )
    print(f"On {split} rows, all features gain {gain:.4f} in NE for {label}. Of that is kept:\n")
    print(markdown(["Limit", SHRINK, DROP, ALIKE, f"NE less {DROP}", f"NE less {ALIKE}"], rows))


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        typer.run(study)
