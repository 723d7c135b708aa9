"""Selections and drift, as the terminal shows them."""

import shlex
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console

from lofar_spark.decision import verdict
from lofar_spark.decision.drift import Change, Drift
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_bytes, format_share
from lofar_spark.errors import listed
from lofar_spark.progress import printable
from lofar_spark.runs.selection import Selection, selection_file
from lofar_spark.storage import Location


def show_selection(selection: Selection, evidence: Evidence, written: Sequence[Location]) -> None:
    _say(verdict.recommendation(selection), style="bold")
    _say(verdict.basis(selection, evidence))

    sizes = TableSizes(selection.tables)
    judged = sizes.bytes_of(set(selection.keep) - set(selection.undecided))
    groups = [
        ("keep", selection.keep, selection.bytes_kept),
        ("drop", selection.drop, selection.bytes_total - selection.bytes_kept),
    ]
    if selection.undecided:
        groups.insert(1, ("  undecided", selection.undecided, selection.bytes_kept - judged))
    if selection.entered is not None and selection.left is not None:
        groups.append(("entered", selection.entered, sizes.bytes_of(selection.entered)))
        groups.append(("left", selection.left, sizes.bytes_of(selection.left)))
    _table(
        ("", "Features", "Bytes", ""),
        [
            (title, f"{len(names):,}", format_bytes(size), listed(names, 4))
            for title, names, size in groups
        ],
    )
    if len(selection.labels) > 1:
        _table(
            ("Label", "Score kept", "If selected alone", "Gives up for the other labels"),
            [
                (
                    label,
                    _share(s.score_kept),
                    _share(s.score_alone),
                    listed(s.gives_up, 4) or "nothing",
                )
                for label, s in selection.labels.items()
            ],
        )

    check = verdict.check(selection, evidence)
    _say("", *check.sentences, "", "Wrote:", *(f"  {file}" for file in written), "", "Next:")
    run, file = (shlex.quote(str(path)) for path in (evidence.run, selection_file(evidence.run)))
    if not check.is_complete:
        if not evidence.retrains.sets:
            _say(f"  lofar prepare {run}")
        _say(f"  lofar-train retrain {run} --selection {file}")
    _say(f"  lofar report {run}")


def show_drift(drift: Drift) -> None:
    for label in drift.labels:
        before, after = map(format_bytes, label.top_bytes)
        _say(
            f"{label.label}: Jaccard {label.jaccard:.3f} for the top {drift.budget:,} "
            f"by {drift.method} ({before} → {after})",
            style="bold",
        )
        moved = (
            f"{len(label.moved):,} moved by more than two standard errors"
            if drift.has_errors
            else f"{drift.method} has no standard errors to judge moves by"
        )
        _say(f"{len(label.entered):,} entered, {len(label.left):,} left, and {moved}.")
        _changes("Entered", label.entered)
        _changes("Left", label.left)
        _changes("Moved", label.moved)
        _say("")

    _say(f"Coverage collapsed for {counted(len(drift.collapsed), 'feature')}.", style="bold")
    _table(
        ("Feature", "Coverage in A", "in B", ""),
        [(feature, *map(format_share, shares), "") for feature, shares in drift.collapsed.items()],
    )
    for title, features in (("Only in B", drift.added), ("Only in A", drift.removed)):
        if features:
            _say("", f"{title}: {listed(features)}")


def _changes(title: str, changes: Sequence[Change]) -> None:
    rows = [
        (
            change.feature,
            *("–" if rank is None else f"{rank:,}" for rank in change.ranks),
            *("–" if score is None else f"{score:.5f}" for score in change.scores),
            "",
        )
        for change in changes
    ]
    _table((title, "Rank in A", "in B", "Score in A", "in B", ""), rows)


def _share(share: float | None) -> str:
    return "–" if share is None else format_share(share)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A name, then numbers, then a remark. Nothing is cut to fit, so logs hold whole names."""
    if not rows:
        return
    lines = [[printable(cell).replace("\n", r"\n") for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    _say("")
    for place, (name, *numbers, remark) in enumerate(lines):
        cells = [name + " " * (widths[0] - cell_len(name)), *map(str.rjust, numbers, widths[1:])]
        _say(("  " + "  ".join([*cells, remark])).rstrip(), style=None if place else "dim")


def _say(*lines: str, style: str | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print("\n".join(map(printable, lines)), style=style)
