"""The commands that only read a run: `select`, `explain`, `report` and `diff`."""

from typing import Annotated

import typer

from lofar_spark.cli.options import ConfigFile, Run, flag, flags_of
from lofar_spark.config.decision import (
    DiffConfig,
    ExplainConfig,
    Prices,
    ReportConfig,
    SelectConfig,
    as_only_goal,
)
from lofar_spark.config.file import load_section
from lofar_spark.progress import log, printable

Text = str | None
Method = Annotated[Text, flag("NAME", "The ranking to follow.  [default: joint, or else lofar]")]


def select(
    context: typer.Context,
    run: Run = None,
    budget: Annotated[Text, flag("N", "Keep this many features.")] = None,
    max_bytes: Annotated[
        Text, flag("SIZE", "Keep the most signal that fits, such as 40GB or 50%.")
    ] = None,
    retain_gain: Annotated[
        Text, flag("SHARE", "Keep the fewest retrained features with this share of the gain.")
    ] = None,
    shrink: Annotated[
        bool | None, flag("", "Also cut tables' rows, width and precision.", "--shrink/--no-shrink")
    ] = None,
    method: Method = None,
    keep: Annotated[list[str] | None, flag("A,B", "Keep these, and pay for them.")] = None,
    drop: Annotated[list[str] | None, flag("A,B", "Drop these, whatever they score.")] = None,
    previous: Annotated[
        Text, flag("FILE", "The last selection. Only a clearly better feature displaces one.")
    ] = None,
    tables: Annotated[Text, flag("FILE", "The model's embedding tables.")] = None,
    config: ConfigFile = None,
) -> None:
    """Choose the tables to keep, shrink or drop, and export that plan."""
    from lofar_spark.cli.selection_output import show_selection
    from lofar_spark.decision.selection.export import select_and_export
    from lofar_spark.runs.folder import RunFolder

    settings = load_section(SelectConfig, "select", config, **as_only_goal(flags_of(context)))
    show_selection(*select_and_export(RunFolder.at(settings.run), settings))


def explain(
    context: typer.Context,
    run: Run = None,
    name: Annotated[Text, typer.Argument(metavar="FEATURE_OR_TABLE", show_default=False)] = None,
    config: ConfigFile = None,
) -> None:
    """Say why a feature or a table is kept, shrunk or dropped, with its figures."""
    from lofar_spark.decision.evidence import Evidence
    from lofar_spark.decision.proposal.explanation import explanation
    from lofar_spark.runs.folder import RunFolder
    from lofar_spark.terminal import print_prose

    settings = load_section(ExplainConfig, "explain", config, **flags_of(context))
    evidence = Evidence.read(RunFolder.at(settings.run))
    for result in (*evidence.left_out, *evidence.selection.left_out.values()):
        log.warning("%s", result.sentence(evidence.run))
    print_prose(*explanation(evidence, settings.name).split("\n"))


def report(run: Run = None, config: ConfigFile = None) -> None:
    """Write one HTML page about a run, which works offline."""
    from lofar_spark.report.page import write_report
    from lofar_spark.runs.folder import RunFolder

    settings = load_section(ReportConfig, "report", config, run=run)
    file = write_report(RunFolder.at(settings.run), load_section(Prices, "costs", config))
    print(printable(str(file)))


def diff(
    context: typer.Context,
    run_a: Annotated[Text, typer.Argument(metavar="RUN_A", help="The earlier run.")] = None,
    run_b: Annotated[Text, typer.Argument(metavar="RUN_B", help="The later run.")] = None,
    fail_under: Annotated[
        Text, flag("JACCARD", "Exit with status 4 if the two tops agree less than this.")
    ] = None,
    max_change: Annotated[
        Text, flag("SIZE", "Exit with status 4 if the selections differ by more, as 1GB or 10%.")
    ] = None,
    budget: Annotated[
        Text, flag("N", "The size of the top.  [default: the selection's, or 21% of features]")
    ] = None,
    method: Method = None,
    config: ConfigFile = None,
) -> None:
    """Show what changed between two runs."""
    from lofar_spark.cli.drift_output import show_drift
    from lofar_spark.decision.drift import compare_runs
    from lofar_spark.decision.evidence import Evidence
    from lofar_spark.runs.folder import RunFolder

    settings = load_section(DiffConfig, "diff", config, **flags_of(context))
    a, b = (Evidence.read(RunFolder.at(run)) for run in (settings.run_a, settings.run_b))
    drift = compare_runs(a, b, settings.method, settings.budget)
    for warning in drift.warnings:
        log.warning("%s", warning)
    show_drift(drift)
    if settings.max_change is not None:
        drift.require_change_within(settings.max_change)
    if settings.fail_under is not None:
        drift.require(settings.fail_under)
