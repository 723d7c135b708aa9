"""The `lofar-train` command. Torch is imported late, so help needs none."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
import yaml

from lofar_spark.config.decision import Prices
from lofar_spark.config.file import load_section
from lofar_spark.config.flags import program, with_flags
from lofar_spark.errors import plain_exit
from lofar_spark.progress import log, printable, show_progress
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.shards import Shards
from lofar_training.choices import choices
from lofar_training.config import (
    FEWEST_SEEDS,
    MeasureConfig,
    ModelConfig,
    RetrainConfig,
    TrainRankConfig,
)
from lofar_training.installation import require_torchrec, require_usable_gpus
from lofar_training.summary import show_ranking, show_retrains

if TYPE_CHECKING:
    from lofar_training.workers import Workers

_RUN = {"RUN": "A run folder, after `lofar prepare`."}
_SEED = {"--seed N": "The first seed.  [default: 0]"}
_RANK = {
    "--methods A,B": "The methods to rank by.  [default: shuffle,bsn,shufflegate]",
    "--candidates METHOD:B": "Rank only the best B of a ranking, as lofar:200.",
    "--tolerance NE": "Sweep ShuffleGate's penalty for the fewest features within this NE of the "
    "best.",
    "--per feature|dimension": "What each gate of ShuffleGate covers.",
}
_RETRAIN = {
    "--budgets 100,50%": "Counts or shares of the features.",
    "--selection FILE ...": "A selection.json, or a list of names. May be repeated.",
    "--methods A,B": "Rankings to retrain.  [default: all, and random]",
    "--repeats N|auto": "The number of seeds. auto takes 3 to 10, as they vary.  [default: 1]",
}


@with_flags(_RUN | _RANK | _SEED)
def rank(config: str | None, **flags: object) -> None:
    """Rank features by methods that train the model."""
    settings = load_section(TrainRankConfig, "train_rank", config, **flags)
    model = load_section(ModelConfig, "model", config)
    with _at_work(settings.run, "train-rank") as (shards, workers):
        from lofar_training import ranking

        rankings = ranking.rank(shards, workers, model.for_run(shards.run), settings)
        if workers.rank == 0:
            for result in rankings:
                show_ranking(result)


@with_flags(_RUN | _RETRAIN | _SEED)
def retrain(config: str | None, **flags: object) -> None:
    """Retrain on the best features of each ranking, and report quality on the test rows."""
    settings = load_section(RetrainConfig, "retrain", config, **flags)
    model = load_section(ModelConfig, "model", config)
    prices = load_section(Prices, "costs", config)
    with _at_work(settings.run, "retrain") as (shards, workers):
        from lofar_spark.report.first_screen import bring_up_to_date, show_proposal
        from lofar_training.retraining import Sweep

        wanted = workers.once(lambda: choices(shards, settings))
        sweep = Sweep(shards, workers, model.for_run(shards.run))
        if settings.repeats == "auto":
            sweep.train(wanted)
            if (seeds := workers.once(lambda: sweep.seeds_needed(wanted))) > FEWEST_SEEDS:
                log.info("The seeds differ on the validation rows, so %d are trained", seeds)
                settings = settings.model_copy(update={"repeats": seeds})
                wanted = workers.once(lambda: choices(shards, settings))
        retrains = sweep.run(wanted)
        if workers.rank == 0:
            show_retrains(retrains)
            if proposal := bring_up_to_date(shards.run, prices):
                show_proposal(proposal)
            print(printable(f"\nReport: {shards.run.root / 'report.html'}"))


@with_flags(_RUN | _SEED)
def measure(config: str | None, **flags: object) -> None:
    """Train once, and measure what each narrower or coarser table would cost."""
    settings = load_section(MeasureConfig, "measure", config, **flags)
    model = load_section(ModelConfig, "model", config)
    with _at_work(settings.run, "measure") as (shards, workers):
        from lofar_training import measuring

        measuring.measure(shards, workers, model.for_run(shards.run), settings.seed)
    print("The sizes are measured. From now on, lofar select --shrink uses them.")


def tables(
    factory: Annotated[
        str, typer.Argument(metavar="MODULE:FACTORY", help="Builds your model, with no arguments.")
    ],
) -> None:
    """Print the tables file of your own TorchRec model. No weights are allocated."""
    require_torchrec()
    from lofar_training.bridge.tables import built_without_weights, tables_of

    found = [table.model_dump(mode="json") for table in tables_of(built_without_weights(factory))]
    print(yaml.safe_dump({"tables": found}, sort_keys=False, default_flow_style=None), end="")


@contextmanager
def _at_work(folder: str, command: str) -> Iterator[tuple[Shards, "Workers"]]:
    require_usable_gpus()
    require_torchrec()
    from lofar_training.workers import started

    shards = Shards.of(RunFolder.at(folder))
    with started() as workers, ExitStack() as held:

        def lock() -> None:
            held.enter_context(shards.run.exclusive(command))

        workers.once(lock)
        log.info("Training on %s", workers.hardware)
        yield shards, workers


app = program(
    "Rank features with a trained TorchRec model, and check any ranking by retraining.",
    *(rank, measure, retrain, tables),
)


def main(arguments: list[str] | None = None) -> None:
    show_progress()
    with plain_exit():
        app(arguments, prog_name="lofar-train")
