"""Selections and drift, as the terminal shows them."""

import shlex
from collections.abc import Sequence

from lofar_spark.decision.drift import Change, Drift
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.selection import verdict
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_bytes, format_share
from lofar_spark.errors import listed
from lofar_spark.progress import log, printable
from lofar_spark.runs.exposure import Exposure
from lofar_spark.runs.record import lack_for_retrain
from lofar_spark.runs.selection import Selection, selection_file
from lofar_spark.storage import Location
from lofar_spark.terminal import print_table

_NAMED = 4


def show_selection(selection: Selection, evidence: Evidence, written: Sequence[Location]) -> None:
    _say(verdict.recommendation(selection), verdict.basis(selection, evidence))
    _show_groups(selection)
    if len(selection.labels) > 1:
        _show_labels(selection)
    check = verdict.check(selection, evidence)
    _say("", *check.sentences, "", "Wrote:", *(f"  {file}" for file in written), "", "Next:")

    run, file = (shlex.quote(str(path)) for path in (evidence.run, selection_file(evidence.run)))
    if lack := lack_for_retrain(evidence.record.labels):
        log.warning("%s", lack)
    elif not check.is_complete:
        if check.needs_tables:
            _say(f"  lofar rank INPUT --out {run} --tables FILE, with the run's other settings")
        if (flags := _prepare_flags(evidence, check.needs_tables)) is not None:
            _say(f"  lofar prepare {run}{flags}")
        _say(f"  lofar-train retrain {run} --selection {file} --repeats 3")
    _say(f"  lofar report {run}")


def _show_groups(selection: Selection) -> None:
    """A group's bytes are those of the tables that it alone needs."""
    bytes_of, keep = TableSizes(selection.tables).bytes_of, set(selection.keep)
    groups = {"keep": selection.keep, "  undecided": selection.undecided, "drop": selection.drop}
    if selection.entered is not None and selection.left is not None:
        groups |= {"entered": selection.entered, "left": selection.left}
    rows = []
    for title, names in groups.items():
        if names or title != "  undecided":
            size = bytes_of(keep.union(names)) - bytes_of(keep.difference(names))
            rows.append([title, f"{len(names):,}", format_bytes(size), listed(names, _NAMED)])
    _table(["", ">features", ">bytes", ""], rows)


def _show_labels(selection: Selection) -> None:
    rows = [
        [
            label,
            *(
                "–" if part is None else format_share(part)
                for part in (s.score_kept, s.score_alone)
            ),
            listed(s.gives_up, _NAMED) or "nothing",
        ]
        for label, s in selection.labels.items()
    ]
    _table(["label", ">score kept", ">if selected alone", "gives up for the other labels"], rows)


def show_drift(drift: Drift) -> None:
    for label in drift.labels:
        before, after = map(format_bytes, label.top_bytes)
        moved = (
            f"{len(label.moved):,} moved by more than two standard errors"
            if drift.has_errors
            else f"{drift.method} has no standard errors to judge moves by"
        )
        _say(
            f"{label.label}: Jaccard {label.jaccard:.3f} for the top {drift.budget:,} "
            f"by {drift.method} ({before} in A, {after} in B)",
            f"{len(label.entered):,} entered, {len(label.left):,} left, and {moved}.",
        )
        _show_changes("entered", label.entered)
        _show_changes("left", label.left)
        _show_changes("moved", label.moved)
        _say("")

    _say(f"Coverage collapsed for {counted(len(drift.collapsed), 'feature')}.")
    rows = [[feature, *map(format_share, shares)] for feature, shares in drift.collapsed.items()]
    _table(["feature", ">coverage in A", ">in B"], rows)
    for title, features in (("Only in B", drift.added), ("Only in A", drift.removed)):
        if features:
            _say("", f"{title}: {listed(features)}")


def _show_changes(title: str, changes: Sequence[Change]) -> None:
    rows = [
        [
            change.feature,
            *("–" if rank is None else f"{rank:,}" for rank in change.ranks),
            *("–" if score is None else f"{score:.5f}" for score in change.scores),
        ]
        for change in changes
    ]
    _table([title, ">rank in A", ">in B", ">score in A", ">in B"], rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print()
        print_table(header, rows)


def _say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def _prepare_flags(evidence: Evidence, needs_tables: bool) -> str | None:
    """None if the shards that are there can check the selection."""
    shards = evidence.results.shards
    exposure = Exposure.of(shards) if shards else Exposure.of_sample(evidence.run, evidence.record)
    if shards and not needs_tables and not exposure.can_add_rows:
        return None
    return " --rows all" if exposure.can_add_rows or (shards and shards.manifest.mixed) else ""
