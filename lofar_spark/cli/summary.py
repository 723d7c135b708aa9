"""What `lofar rank` prints."""

import shlex
from collections.abc import Sequence

import pandas as pd

from lofar_spark.decision.units import counted, format_number
from lofar_spark.errors import listed
from lofar_spark.estimator.flags import Flag
from lofar_spark.progress import printable
from lofar_spark.ranking.api import log_warnings
from lofar_spark.ranking.job import Outcome
from lofar_spark.report.proposal.findings import how_it_was_read
from lofar_spark.runs.current import current_rankings
from lofar_spark.runs.dense_inputs import dense_inputs_of
from lofar_spark.runs.interactions import ListedInteraction, interactions_of
from lofar_spark.runs.rankings import Ranking
from lofar_spark.runs.record import LabelSummary
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.storage import Location
from lofar_spark.terminal import print_prose, print_table

_SHOWN, _INTERACTIONS_SHOWN = 10, 5


def show_ranking(outcome: Outcome, report: Location) -> None:
    run, record, scores = outcome.context.run, outcome.record, outcome.scores
    current = current_rankings(run, record)
    # `joint` replaces `lofar`, whose scores of each feature alone would seem to contradict it.
    methods = [next(m for m in (JOINT, "lofar", "coverage") if m in current)]
    methods += [INCREMENTAL] * (INCREMENTAL in current)
    rankings = [current[method] for method in methods]
    for label in record.labels:
        print(printable(_heading(label)))
        for ranking in rankings:
            if label.name in ranking.labels:
                _SHOW[ranking.method](ranking.of(label.name).query("status == 'ok'"))
                _show_interactions(interactions_of(ranking.provenance, label.name))
                print()
        _show_dense(rankings, label.name)

    by_reason: dict[str, list[str]] = {}
    for name, reason in record.columns.skipped.items():
        by_reason.setdefault(reason, []).append(name)
    if record.columns.dense and methods == ["coverage"]:
        print(printable(f"Dense inputs, not ranked: {listed(record.columns.dense)}"))
    for reason, names in by_reason.items():
        print(printable(f"Skipped {listed(names)}: {reason}"))
    print_prose(*how_it_was_read(record))
    scored = counted(scores.counts["scored"], "feature")
    print("{} scored, {reused} reused, {failed} failed.".format(scored, **scores.counts))
    print(printable(f"Rankings: {run.root / 'rankings'}\nReport:   {report}"))
    print(
        printable(f"Next:     lofar select {shlex.quote(str(run))} --max-bytes 25% --shrink"),
        flush=True,
    )
    log_warnings(outcome)


def _heading(label: LabelSummary) -> str:
    roles = (f"{role} {label.positives[role]:,}/{rows:,}" for role, rows in label.rows.items())
    unit = "positives/rows"
    if label.kind != "binary":
        roles = (f"{role} {rows:,}" for role, rows in label.rows.items())
        unit = f"{'a share' if label.kind == 'share' else 'an amount'}; rows"
    unlabelled = f"; {label.unlabelled:,} rows have no label" if label.unlabelled else ""
    more = f"; {label.background_rows:,} more rows learned from" if label.background_rows else ""
    return f"Label {label.name} ({unit}: {', '.join(roles)}{more}{unlabelled})"


def _show_lofar(rows: pd.DataFrame) -> None:
    print_table(
        [">rank", "feature", ">NE", ">score", ">± error", ">AUC", ">coverage", "flags"],
        [
            [
                *(str(row["rank"]), row["feature"]),
                *(format_number(row[name], ".4f") for name in ("ne", "score", "ne_se", "auc")),
                *(f"{row['coverage']:.0%}", ", ".join(row["flags"])),
            ]
            for row in rows.head(_SHOWN).to_dict("records")
        ],
    )
    without_signal = sum(Flag.NO_SIGNAL in list(flags) for flags in rows["flags"])
    print(f"{without_signal} of {len(rows)} features show no signal on their own.")


def _show_joint(rows: pd.DataFrame) -> None:
    covered = rows.dropna(subset="covered_by").groupby("covered_by")["feature"].agg(list)
    given = "the base score" if (rows["method"] == INCREMENTAL).any() else "the dense inputs"
    print(f"What each adds to {given} and the features above it:")
    print_table(
        [">rank", "feature", ">adds", ">± error", ">alone", "covers", "paired with"],
        [
            [
                *(str(row["rank"]), row["feature"]),
                *(format_number(row[name], ".4f") for name in ("score", "ne_se", "alone")),
                *(listed(covered.get(row["feature"], []), 2), listed(list(row["paired_with"]), 2)),
            ]
            for row in rows.head(_SHOWN).to_dict("records")
        ],
    )
    print(f"{rows['covered_by'].count()} of {len(rows)} features are covered by another.")


def _show_dense(rankings: Sequence[Ranking], label: str) -> None:
    by_method = {ranking.method: dense_inputs_of(ranking.provenance, label) for ranking in rankings}
    if not (inputs := by_method.get(JOINT) or by_method.get("lofar")):
        return
    how = "what each adds to those above it" if by_method.get(JOINT) else "what each gains alone"
    print(f"Dense inputs, by {how}:")
    rows = [
        [str(rank), own.name, format_number(own.score, ".4f"), f"{own.ne_se:.4f}"]
        for rank, own in enumerate(inputs[:_SHOWN], start=1)
    ]
    print_table([">rank", "input", ">score", ">± error"], rows)
    print()


def _show_interactions(interactions: Sequence[ListedInteraction]) -> None:
    if interactions:
        print("Features that gain together. Each needs the other, and the SQL builds them as one:")
    for found in interactions[:_INTERACTIONS_SHOWN]:
        how = f": {found.sql}" if found.sql else ""
        print(printable(f"  {found.score:.4f} ± {found.ne_se:.4f}  {found.phrase}{how}"))
    if (more := len(interactions) - _INTERACTIONS_SHOWN) > 0:
        print(f"  The report lists {more:,} more.")


def _show_coverage(rows: pd.DataFrame) -> None:
    best = rows.head(_SHOWN).to_dict("records")
    lines = [[str(row["rank"]), row["feature"], f"{row['score']:.4f}"] for row in best]
    print_table([">rank", "feature", ">coverage"], lines)


_SHOW = {
    "lofar": _show_lofar,
    "coverage": _show_coverage,
    JOINT: _show_joint,
    INCREMENTAL: _show_joint,
}
