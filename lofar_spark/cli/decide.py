"""The commands that only read a run: `select`, `explain`, `report` and `diff`."""

from lofar_spark.cli.options import RUN, SELECT, shared
from lofar_spark.config.decision import (
    DiffConfig,
    ExplainConfig,
    Prices,
    ReportConfig,
    SelectConfig,
    as_only_goal,
)
from lofar_spark.config.file import load_section
from lofar_spark.config.flags import with_flags
from lofar_spark.progress import log, printable
from lofar_spark.runs.folder import RunFolder
from lofar_spark.terminal import print_prose

_DIFF = {
    "RUN_A": "The earlier run.",
    "RUN_B": "The later run.",
    "--fail-under JACCARD": "Exit with status 4 if the two tops agree less than this.",
    "--max-change SIZE": "Exit with status 4 if the selections differ by more, as 1GB or 10%.",
    "--budget N": "The size of the top.  [default: the selection's, or 21% of features]",
}


@with_flags(RUN | SELECT)
def select(config: str | None, **flags: object) -> None:
    """Replace the run's plan and report with new ones. Tables shrink only with --shrink."""
    from lofar_spark.cli.selection_output import show_selection
    from lofar_spark.report.page import write_report
    from lofar_spark.report.selection.export import select_and_export

    settings = load_section(SelectConfig, "select", config, **as_only_goal(flags))
    run, prices = RunFolder.at(settings.run), load_section(Prices, "costs", config)
    show_selection(*select_and_export(run, settings))
    write_report(run, prices, warns=False)


@with_flags(RUN | {"NAME": "A feature or a table."})
def explain(config: str | None, **flags: object) -> None:
    """Say why a feature or a table is kept, shrunk or dropped, with its figures."""
    from lofar_spark.decision.evidence import Evidence
    from lofar_spark.report.proposal.explanation import explanation

    settings = load_section(ExplainConfig, "explain", config, **flags)
    evidence = Evidence.read(RunFolder.at(settings.run))
    for result in (*evidence.left_out, *evidence.selection.left_out.values()):
        log.warning("%s", result.sentence(evidence.run))
    print_prose(*explanation(evidence, settings.name).split("\n"))


@with_flags(RUN)
def report(config: str | None, **flags: object) -> None:
    """Write one HTML page about a run, which works offline."""
    from lofar_spark.report.page import write_report

    settings = load_section(ReportConfig, "report", config, **flags)
    file = write_report(RunFolder.at(settings.run), load_section(Prices, "costs", config))
    print(printable(str(file)))


@with_flags(_DIFF | shared("method"))
def diff(config: str | None, **flags: object) -> None:
    """Show what changed between two runs."""
    from lofar_spark.cli.drift_output import show_drift
    from lofar_spark.decision.drift import compare_runs
    from lofar_spark.decision.evidence import Evidence

    settings = load_section(DiffConfig, "diff", config, **flags)
    a, b = (Evidence.read(RunFolder.at(run)) for run in (settings.run_a, settings.run_b))
    drift = compare_runs(a, b, settings.method, settings.budget)
    for warning in drift.warnings:
        log.warning("%s", warning)
    show_drift(drift)
    if settings.max_change is not None:
        drift.require_change_within(settings.max_change)
    if settings.fail_under is not None:
        drift.require(settings.fail_under)
