"""The proposal on the terminal, which `plan`, `select` and a retrain all end with."""

from lofar_spark.config.decision import Prices
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.units import format_bytes
from lofar_spark.report.page import write_report
from lofar_spark.report.proposal.summary import TERMS, Proposal
from lofar_spark.report.proposal.verdict import as_checked
from lofar_spark.runs.current import current_rankings
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.selection import selection_file
from lofar_spark.terminal import print_prose


def bring_up_to_date(run: RunFolder, prices: Prices) -> Proposal | None:
    """Writes what the retrains now say into `selection.json`, if there is one, and the report."""
    if not current_rankings(run):
        return None
    write_report(run, prices, warns=False)
    evidence = Evidence.read(run)
    if (stored := evidence.selection.current) is None:
        return None
    if (selection := as_checked(stored, evidence)) != stored:
        selection.write(selection_file(run))
    return Proposal.of(selection, evidence)


def show_proposal(proposal: Proposal) -> None:
    print_prose(*proposal.alarms, proposal.headline, "")
    for title, text in proposal.facts:
        print_prose(f"  {title:<10}{text}", indent=12)
    if proposal.changes:
        print_prose("", "The largest changes, each with its estimated cost:")
    for table in proposal.changes:
        size = f", which frees {format_bytes(table.before.bytes)}"
        if table.after:
            size = f" from {format_bytes(table.before.bytes)} to {format_bytes(table.after.bytes)}"
        print_prose(f"  {table.action.title()} {table.name!r}{size}. {table.why}", indent=4)
    print_prose(*[f"  {proposal.rest}"] * bool(proposal.rest))
    for _, title, sentences in proposal.parts:
        print_prose("", f"{title}:")
        print_prose(*(f"  {sentence}" for sentence in sentences), indent=4)
    print_prose("", TERMS)
