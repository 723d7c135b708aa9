"""How sharply `lofar plan --check` measures a small cost. docs/reference/cost.md has the result."""

from pathlib import Path

import typer

from benchmarks.weak_logs import WeakLogs
from lofar_spark import Run
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.units import format_cost, format_rise
from lofar_spark.progress import show_progress
from lofar_spark.report.proposal.summary import Proposal
from lofar_spark.runs.folder import RunFolder

LOGS = WeakLogs(6_000_000, weak=12, noise=4, repeats=0, seed=7)


def main(
    budget: int = 14, config: str = "benchmarks/check_study.yaml", work: Path = Path("runs/check")
) -> None:
    """A study that is stopped goes on."""
    features, logs = [feature.name for feature in LOGS.features], LOGS.written(work / "logs")
    settings = {"features": features, "time": "none", "budget": budget, "config": config}
    run = Run.plan(logs, "click", check=True, out=work / "run", **settings)
    proposal = Proposal.of(run.selection, Evidence.read(RunFolder.at(run.path)))
    print(*(text for _, text in proposal.facts), sep="\n")
    print(f"The ranking had stated {format_cost(run.selection.labels['click'].ne_rise)}.")
    whole = LOGS.gain_of(LOGS.useful)
    rise = (whole - LOGS.gain_of(run.selection.keep)) / (1 - whole)
    print(f"A model that knew every ID's effect would lose {format_rise(rise)}.")


if __name__ == "__main__":
    show_progress()
    typer.run(main)
