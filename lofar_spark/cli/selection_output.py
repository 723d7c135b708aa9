"""A selection, as the terminal shows it."""

import shlex

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.units import format_bytes, format_cost, format_share
from lofar_spark.errors import listed
from lofar_spark.progress import log, printable
from lofar_spark.report.first_screen import show_proposal
from lofar_spark.report.proposal.summary import Proposal, measured_harm
from lofar_spark.report.proposal.verdict import Check
from lofar_spark.runs.record import lack_for_retrain
from lofar_spark.runs.selection import Cause, FrontierPoint, Selection, selection_file
from lofar_spark.runs.training_data import TrainingData
from lofar_spark.terminal import print_prose, print_table


def show_selection(selection: Selection, evidence: Evidence) -> None:
    proposal = Proposal.of(selection, evidence)
    for warning in measured_harm(proposal.check):
        log.warning("%s", warning)
    show_proposal(proposal)
    for title, names in (("Entered", selection.entered), ("Left", selection.left)):
        if names:
            print_prose("", f"{title}: {listed(names)}")
    _show_frontier(selection)
    print_prose("", f"This is now the plan in {evidence.run}, and in its report. Next:")
    _show_next_steps(selection, evidence, proposal.check)


def _show_frontier(selection: Selection) -> None:
    if len(selection.frontier) < 2:
        return
    what = (
        "rise in NE" if selection.frontier[0].ne_rise else f"share of the {selection.method} score"
    )
    print_prose("", f"The estimated {what} at other limits:")
    rows = [
        [
            *(point.limit, format_bytes(point.bytes_kept), f"{point.features:,}"),
            *(_cell(point, label) for label in point.score_kept),
            ", ".join(
                ["this plan"] * (point.bytes_kept == selection.bytes_kept)
                + [f"now {point.jump!r} fits"] * bool(point.jump)
            ),
        ]
        for point in selection.frontier
    ]
    print_table([">limit", ">bytes", ">features", *(f">{x}" for x in selection.labels), ""], rows)


def _cell(point: FrontierPoint, label: str) -> str:
    rise, share = point.rise(label), point.score_kept[label]
    return format_cost(rise) if rise else "–" if share is None else format_share(share)


def _show_next_steps(selection: Selection, evidence: Evidence, check: Check) -> None:
    run, file = (shlex.quote(str(path)) for path in (evidence.run, selection_file(evidence.run)))
    steps = []
    if not selection.shrink and Cause.TOO_LARGE in selection.causes.values():
        limit = shlex.quote(str(selection.goal.max_bytes))
        steps.append(
            f"lofar select {run} --max-bytes {limit} --shrink, to keep a part of what is too large"
        )
    if lack := lack_for_retrain(evidence.record.labels):
        log.warning("%s", lack)
    elif not check.is_complete:
        if check.needs_tables:
            steps.append(
                f"lofar rank INPUT --out {run} --tables FILE, with the run's other settings"
            )
        if (flags := _prepare_flags(evidence, check.needs_tables)) is not None:
            steps.append(f"lofar prepare {run}{flags}")
        steps.append(f"lofar-train retrain {run} --selection {file} --repeats auto")
    for step in (*steps, f"lofar explain {run} FEATURE_OR_TABLE"):
        print(printable(f"  {step}"))


def _prepare_flags(evidence: Evidence, needs_tables: bool) -> str | None:
    """None if the shards that are there can check the selection."""
    shards = evidence.results.shards
    training_data = (
        TrainingData.of(shards) if shards else TrainingData.of_sample(evidence.run, evidence.record)
    )
    if shards and not needs_tables and not training_data.can_add_rows:
        return None
    return " --rows all" if training_data.can_add_rows or (shards and shards.manifest.mixed) else ""
