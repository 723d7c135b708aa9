"""What changed between two runs, as the terminal shows it."""

from collections.abc import Sequence

from lofar_spark.decision.drift import Change, Drift, LabelDrift
from lofar_spark.decision.selection_change import SelectionChange
from lofar_spark.decision.units import counted, format_bytes, format_gain, format_share, format_size
from lofar_spark.errors import listed
from lofar_spark.terminal import print_prose, print_table


def show_drift(drift: Drift) -> None:
    """Selections are what gets deployed, so where both runs have one, they replace the tops."""
    if drift.selection:
        _show_selections(drift.selection)
    for label in drift.labels:
        _show_label(drift, label)

    print_prose(f"Coverage collapsed for {counted(len(drift.collapsed), 'feature')}.")
    rows = [[feature, *map(format_share, shares)] for feature, shares in drift.collapsed.items()]
    _table(["feature", ">coverage in A", ">in B"], rows)
    for title, features in (("Only in B", drift.added), ("Only in A", drift.removed)):
        if features:
            print_prose("", f"{title}: {listed(features)}")


def _show_selections(change: SelectionChange) -> None:
    before, after = map(format_bytes, change.bytes_kept)
    print_prose(
        f"The selection keeps {before} in A ({change.requests[0]}), and {after} in B "
        f"({change.requests[1]}).",
        f"{counted(len(change.tables), 'table')} changed, by {format_bytes(change.bytes_changed)} "
        f"in all. {counted(len(change.entered), 'feature')} entered, "
        f"and {len(change.left):,} left.",
    )
    _table(
        ["table", ">in A", ">in B"], [[t.name, *map(format_size, t.sizes)] for t in change.tables]
    )
    for title, features in (("Entered", change.entered), ("Left", change.left)):
        if features:
            print_prose("", f"{title}: {listed(features, 20)}")
    print()


def _show_label(drift: Drift, label: LabelDrift) -> None:
    moved = (
        f"{len(label.moved):,} moved by more than two standard errors"
        if drift.has_errors
        else f"{drift.method} has no standard errors to judge moves by"
    )
    top = (
        f"{label.label}: Jaccard {label.jaccard:.3f} for the top {drift.budget:,} by {drift.method}"
    )
    if drift.selection:
        print_prose(f"{top}, and {moved}.")
    else:
        before, after = map(format_bytes, label.top_bytes)
        print_prose(
            f"{top} ({before} in A, {after} in B)",
            f"{len(label.entered):,} entered, {len(label.left):,} left, and {moved}.",
        )
        _show_changes("entered", label.entered)
        _show_changes("left", label.left)
    _show_changes("moved", label.moved)
    print()


def _show_changes(title: str, changes: Sequence[Change]) -> None:
    rows = [
        [
            change.feature,
            *("–" if rank is None else f"{rank:,}" for rank in change.ranks),
            *("–" if score is None else format_gain(score) for score in change.scores),
        ]
        for change in changes
    ]
    _table([title, ">rank in A", ">in B", ">score in A", ">in B"], rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print()
        print_table(header, rows)
