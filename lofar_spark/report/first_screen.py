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
    print_prose(*proposal.alarms, proposal.headline, proposal.basis, TERMS)
    print_prose(*[""] * bool(proposal.changes))
    for table in proposal.changes:
        sizes = f"{format_bytes(table.before.bytes)}"
        if table.after:
            sizes = f"from {sizes} to {format_bytes(table.after.bytes)}"
        print_prose(f"  {table.action.title()} {table.name!r}, {sizes}. {table.why}")
    print_prose(*[f"  {proposal.rest}"] * bool(proposal.rest))
    for title, sentences in (
        ("What it costs", proposal.cost),
        ("What the run could not judge, and so keeps", proposal.undecided),
        ("Who is hurt", proposal.hurt),
        ("How sure we are", proposal.certainty),
    ):
        if sentences:
            print_prose("", f"{title}:", *(f"  {sentence}" for sentence in sentences))
