"""What `lofar demo` prints: how the rankings compare with the truth, and then the decision."""

from collections.abc import Sequence

from lofar_spark.cli.selection_output import show_proposal
from lofar_spark.config.decision import Prices, SelectSettings
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.proposal.summary import Proposal
from lofar_spark.decision.selection.export import export_selection
from lofar_spark.decision.selection.select import select_features
from lofar_spark.ranking.api import log_warnings
from lofar_spark.ranking.job import Outcome
from lofar_spark.report.page import write_report
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.searches import JOINT
from lofar_spark.sources.generated import USER_ID, VISITOR_ID, PlantedFeature
from lofar_spark.terminal import print_prose, print_table

_GOAL = SelectSettings(max_bytes="10%", shrink=True)
_PLANTED = {
    "signal": "Features with signal",
    "copy": "Copies of strong ones",
    "pair": "A pair that matters only together",
    "noise": "Noise",
    USER_ID: "A rare ID with a strong effect",
    VISITOR_ID: "One like it with none",
}


def show_demo(outcome: Outcome, truth: Sequence[PlantedFeature], prices: Prices) -> None:
    run = outcome.context.run
    log_warnings(outcome)
    _show_against_truth(run, truth)
    evidence = Evidence.read(run)
    selection = select_features(evidence, _GOAL)
    export_selection(evidence, selection)
    print_prose("", f"The decision, as from: lofar select {run} {selection.request}", "")
    show_proposal(Proposal.of(selection, evidence))
    print_prose("", f"Report: {write_report(run, prices)}")


def _show_against_truth(run: RunFolder, truth: Sequence[PlantedFeature]) -> None:
    by_name = {feature.name: feature for feature in truth}

    def findings(method: str) -> list[str]:
        order = run.read_ranking(method).top("click", len(truth))
        ranks, seen = {kind: list[int]() for kind in _PLANTED}, dict[str, str]()
        for rank, feature in enumerate(map(by_name.__getitem__, order), start=1):
            # Nothing tells a copy from its original, so the copy is the one that comes later.
            is_copy = seen.setdefault(feature.origin, feature.name) != feature.name
            kind = "copy" if is_copy else by_name[feature.origin].kind
            ranks[feature.name if feature.name in _PLANTED else kind].append(rank)
        return [" to ".join(map(str, sorted({*own[:1], *own[-1:]}))) for own in ranks.values()]

    print("These logs are generated, so the truth is known. The ranks for 'click':")
    rows = zip(_PLANTED.values(), findings(JOINT), findings("lofar"), strict=True)
    print_table(["", f">{JOINT}", ">lofar"], list(rows))
