"""`lofar plan`, and `lofar demo`, which is a plan for generated logs."""

import shlex
from collections.abc import Callable
from functools import partial

import typer

from lofar_spark.cli.options import RANK, SELECT, shared
from lofar_spark.cli.rank import ranked_locally
from lofar_spark.config.decision import Prices
from lofar_spark.config.file import load_section
from lofar_spark.config.flags import HIDDEN, with_flags
from lofar_spark.config.plan import PlanConfig
from lofar_spark.config.rank import DemoConfig
from lofar_spark.progress import printable
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.selection import selection_file

_PLAN = {
    **shared("input", "label", "max_bytes", "max_loss", "out"),
    "--check": "Also measure the plan's cost, by retraining with TorchRec.",
    "--shrink/--no-shrink": "Cut tables' rows, width and precision.  [default: yes]",
    **shared("tables", "exclude", "where", "time"),
}
_DEMO = {
    "--out RUN": "The run folder.  [default: runs/demo]",
    "--rows N": "Rows to generate.  [default: 200000]",
    "--features N": "Features to generate.  [default: 40]",
    "--seed N": "The seed of the generated logs.  [default: 0]",
}


@with_flags(_PLAN, {HIDDEN: RANK | SELECT})
def plan(config: str | None, **flags: object) -> None:
    """Go from logs to a plan: which embedding tables to keep, shrink or drop.

    Running it again resumes. It also takes the options of `lofar rank` and `lofar select`, as flags
    or in the config. The exit status is 5 if the plan is inconclusive.
    """
    _plan(PlanConfig.load(config, flags))


@with_flags(_DEMO)
def demo(config: str | None, **flags: object) -> None:
    """Make a plan for generated ad logs, and compare its ranking with what was planted."""
    from lofar_spark.cli.demo_output import show_against_truth
    from lofar_spark.ranking.demo import demo_logs

    truth, ranking = demo_logs(load_section(DemoConfig, "demo", config, **flags))
    keys = ranking.model_dump(exclude_defaults=True) | {"max_bytes": "10%"}
    settings = PlanConfig.load(None, keys)
    prices = load_section(Prices, "costs", config)
    _plan(settings.model_copy(update={"prices": prices}), partial(show_against_truth, truth))


def _plan(config: PlanConfig, show_first: Callable[[RunFolder], None] | None = None) -> None:
    from lofar_spark import workflow
    from lofar_spark.report.first_screen import show_proposal
    from lofar_spark.spark.session import is_submitted

    run = RunFolder.at(config.rank.out)
    planned = workflow.plan(config, ranked_locally(config.rank), can_train=not is_submitted())
    if show_first:
        show_first(run)
    show_proposal(planned.proposal)
    report = run.root / "report.html"
    print(printable(f"\nThe plan is in {selection_file(run)}, and its report in {report}."))
    if planned.next_step:
        print("The shards are ready. To check the plan, run on a GPU host:")
        print(printable(f"  {shlex.join(['lofar-train', *planned.next_step])}"))
    elif not (config.check or planned.status or planned.proposal.check.is_complete):
        print("To measure its cost by a retrain, run lofar plan again with --check.")
    if planned.status:
        raise typer.Exit(planned.status)
