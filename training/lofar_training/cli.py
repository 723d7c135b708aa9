"""The `lofar-train` command. Torch is imported late, so help needs none."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
import yaml

from lofar_spark.config.decision import Prices
from lofar_spark.config.file import load_section
from lofar_spark.errors import plain_exit
from lofar_spark.progress import log, printable, show_progress
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.shards import Shards
from lofar_training.choices import choices
from lofar_training.config import ModelConfig, RetrainConfig, TrainRankConfig
from lofar_training.installation import require_torchrec, require_usable_gpus
from lofar_training.summary import show_ranking, show_retrains

if TYPE_CHECKING:
    from lofar_training.workers import Workers

app = typer.Typer(
    help="Rank features with a trained TorchRec model, and check any ranking by retraining.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Run = Annotated[
    str | None,
    typer.Argument(metavar="RUN", help="A run folder, after `lofar prepare`.", show_default=False),
]
ConfigFile = Annotated[
    str | None,
    typer.Option("--config", metavar="FILE", help="YAML; its `model` section sets the network."),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The first seed. [default: 0]")]


@app.command()
def rank(
    run: Run = None,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="[default: shuffle,bsn,shufflegate]")
    ] = None,
    candidates: Annotated[
        str | None,
        typer.Option(metavar="METHOD:B", help="Rank only the best B of a ranking, as lofar:200."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="NE",
            help="Sweep ShuffleGate's penalty for the fewest features within this NE of the best.",
        ),
    ] = None,
    per: Annotated[
        str | None,
        typer.Option(metavar="feature|dimension", help="What each gate of ShuffleGate covers."),
    ] = None,
    seed: Seed = None,
    config: ConfigFile = None,
) -> None:
    """Rank features by methods that train the model."""
    flags = {"methods": methods, "candidates": candidates, "tolerance": tolerance, "per": per}
    settings = load_section(TrainRankConfig, "train_rank", config, run=run, seed=seed, **flags)
    model = load_section(ModelConfig, "model", config)
    with _at_work(settings.run, "train-rank") as (shards, workers):
        from lofar_training import ranking

        rankings = ranking.rank(shards, workers, model.for_run(shards.run), settings)
        if workers.rank == 0:
            for result in rankings:
                show_ranking(result)


@app.command()
def retrain(
    run: Run = None,
    budgets: Annotated[
        str | None, typer.Option(metavar="100,50%", help="Counts or shares of the features.")
    ] = None,
    selection: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A selection.json, or a list of names. May be repeated."),
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Rankings to retrain. [default: all, and random]"),
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(metavar="N", help="The number of seeds. [default: 1]")
    ] = None,
    seed: Seed = None,
    config: ConfigFile = None,
) -> None:
    """Retrain on the best features of each ranking, and report quality on the test rows."""
    flags = {"budgets": budgets, "selection": selection, "methods": methods, "repeats": repeats}
    settings = load_section(RetrainConfig, "retrain", config, run=run, seed=seed, **flags)
    model, prices = (
        load_section(ModelConfig, "model", config),
        load_section(Prices, "costs", config),
    )
    with _at_work(settings.run, "retrain") as (shards, workers):
        from lofar_spark.report.first_screen import bring_up_to_date, show_proposal
        from lofar_training.retraining import Sweep

        wanted = workers.once(lambda: choices(shards, settings))
        retrains = Sweep(shards, workers, model.for_run(shards.run)).run(wanted)
        if workers.rank == 0:
            show_retrains(retrains)
            if proposal := bring_up_to_date(shards.run, prices):
                show_proposal(proposal)
            print(printable(f"\nReport: {shards.run.root / 'report.html'}"))


@app.command()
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


def main(arguments: list[str] | None = None) -> None:
    show_progress()
    with plain_exit():
        app(arguments, prog_name="lofar-train")
