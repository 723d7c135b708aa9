"""`lofar plan`, and `lofar demo`, which is a plan for generated logs."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from lofar_spark.cli import options
from lofar_spark.cli.options import flag
from lofar_spark.config.decision import Prices
from lofar_spark.config.file import load_section
from lofar_spark.config.plan import PlanConfig
from lofar_spark.config.rank import DemoConfig
from lofar_spark.progress import printable
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.selection import selection_file

Text = str | None
Texts = list[str] | None


def plan(
    context: typer.Context,
    input: options.Input = None,
    label: options.Label = None,
    max_bytes: Annotated[
        Text, flag("SIZE", "What the tables must fit in, such as 40GB or 10% of their size.")
    ] = None,
    out: options.Out = None,
    check: Annotated[
        bool | None,
        flag("", "Also measure the plan's cost, by retraining with TorchRec.", "--check"),
    ] = None,
    shrink: Annotated[
        bool | None,
        flag("", "Cut tables' rows, width and precision.  [default: yes]", "--shrink/--no-shrink"),
    ] = None,
    tables: options.Tables = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    time: options.Time = None,
    group: options.Group = None,
    config: options.ConfigFile = None,
) -> None:
    """Go from logs to a plan: which embedding tables to keep, shrink or drop.

    Running it again resumes. It also takes the options of `lofar rank` and `lofar select`, as flags
    or in the config. The exit status is 5 if the plan is inconclusive.
    """
    _plan(PlanConfig.load(config, options.flags_of(context)))


def demo(
    context: typer.Context,
    out: Annotated[Text, flag("RUN", "The run folder.  [default: runs/demo]")] = None,
    rows: Annotated[Text, flag("N", "Rows to generate.  [default: 200000]")] = None,
    features: Annotated[Text, flag("N", "Features to generate.  [default: 40]")] = None,
    seed: Annotated[Text, flag("N", "Of the generated logs.  [default: 0]")] = None,
    config: options.ConfigFile = None,
) -> None:
    """Make a plan for generated ad logs, and compare its ranking with what was planted."""
    from lofar_spark.cli.demo_output import show_against_truth
    from lofar_spark.ranking.demo import demo_logs

    flags = options.flags_of(context)
    truth, ranking = demo_logs(load_section(DemoConfig, "demo", config, **flags))
    keys = ranking.model_dump(exclude_defaults=True) | {"max_bytes": "10%"}
    settings = PlanConfig.load(None, keys)
    prices = load_section(Prices, "costs", config)
    _plan(settings.model_copy(update={"prices": prices}), partial(show_against_truth, truth))


def _plan(config: PlanConfig, show_first: Callable[[RunFolder], None] | None = None) -> None:
    from lofar_spark import workflow
    from lofar_spark.cli.rank import ranked_locally
    from lofar_spark.report.first_screen import show_proposal
    from lofar_spark.spark.session import is_submitted

    run = RunFolder.at(config.rank.out)
    planned = workflow.plan(config, ranked_locally(config.rank), can_train=not is_submitted())
    if show_first:
        show_first(run)
    show_proposal(planned.proposal)
    print(
        printable(
            f"\nThe plan is in {selection_file(run)}, and its report in {run.root / 'report.html'}."
        )
    )
    if planned.next_step:
        command = shlex.join(["lofar-train", *planned.next_step])
        print(
            printable(f"The shards are ready. To check the plan, run on a GPU host:\n  {command}")
        )
    elif not (config.check or planned.status or planned.proposal.check.is_complete):
        print("To measure its cost by a retrain, run lofar plan again with --check.")
    if planned.status:
        raise typer.Exit(planned.status)
