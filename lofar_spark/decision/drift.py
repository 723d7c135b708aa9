"""What changed between two runs, and the gates on that."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lofar_spark.config.decision import bytes_in
from lofar_spark.decision.costs import PAPER_BUDGETS
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.overlap import jaccard
from lofar_spark.decision.scores import ROUNDING, SIGNIFICANT, Scores
from lofar_spark.decision.selection_change import SelectionChange
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import format_bytes
from lofar_spark.errors import Exit, InputError, LofarError, listed

COLLAPSE = 0.5
"""Coverage has collapsed when it falls below this share of what it was."""


class DriftError(LofarError):
    """Two runs agree less than the user asked for."""

    status = Exit.DRIFT


@dataclass(frozen=True)
class Change:
    """One feature in run A and in run B. It has no rank or score where it failed or is absent."""

    feature: str
    ranks: tuple[int | None, int | None]
    scores: tuple[float | None, float | None]


@dataclass(frozen=True)
class LabelDrift:
    """`moved` starts with the largest change in score. `top_bytes` is for run A and run B."""

    label: str
    jaccard: float
    top_bytes: tuple[int, int]
    entered: list[Change]
    left: list[Change]
    moved: list[Change]


@dataclass(frozen=True)
class Drift:
    method: str
    budget: int
    labels: list[LabelDrift]
    has_errors: bool
    collapsed: dict[str, tuple[float, float]]
    added: list[str]
    removed: list[str]
    warnings: list[str]
    selection: SelectionChange | None

    def require(self, least_jaccard: float) -> None:
        if drifted := [label for label in self.labels if label.jaccard < least_jaccard]:
            found = ", ".join(f"{label.jaccard:.3f} for {label.label!r}" for label in drifted)
            raise DriftError(
                f"the top {self.budget} drifted: the Jaccard similarity is {found}, "
                f"and --fail-under is {least_jaccard:g}."
            )

    def require_change_within(self, size: str) -> None:
        """A percentage is of the bytes that run A keeps."""
        if (change := self.selection) is None:
            raise InputError(
                "--max-change compares selections, and the runs do not both have a current one.\n"
                "Run lofar select in each."
            )
        if change.bytes_changed > (limit := bytes_in(size, change.bytes_kept[0])):
            raise DriftError(
                f"the selection drifted: {format_bytes(change.bytes_changed)} of tables changed, "
                f"most of all {change.tables[0].name!r}, and --max-change is {size} "
                f"({format_bytes(limit)})."
            )


def compare_runs(a: Evidence, b: Evidence, method: str | None, budget: int | None) -> Drift:
    if not method:
        # Either call refuses a run whose default ranking is left out.
        _, default = a.scores().method, b.scores().method
        method = next((name for name in b.rankings if name in a.rankings), default)
    before, after = a.scores(method), b.scores(method)
    labels = [label for label in after.labels if label in before.labels]
    if not labels:
        raise InputError(
            f"the runs share no label: {a.run} has {listed(before.labels)}, "
            f"and {b.run} has {listed(after.labels)}."
        )
    left_out = [
        f"In {run.run}, {result.sentence(run.run)}"
        for run in (a, b)
        for result in (
            *run.results.rankings.left_out.values(),
            *run.selection.left_out.values(),
        )
    ]
    budget = budget or _default_budget(a, b)
    sizes = TableSizes.of(a, a.record.tables), TableSizes.of(b, b.record.tables)
    in_a, in_b, constant = a.selection.current, b.selection.current, a.constant & b.constant
    return Drift(
        method=method,
        budget=budget,
        labels=[_label_drift(before, after, x, budget, sizes, constant) for x in labels],
        has_errors=before.has_errors and after.has_errors,
        collapsed={
            feature: (was, b.coverage[feature])
            for feature, was in a.coverage.items()
            if b.coverage.get(feature, was) < was * COLLAPSE
        },
        added=sorted(set(b.features) - set(a.features)),
        removed=sorted(set(a.features) - set(b.features)),
        warnings=[
            *dict.fromkeys(left_out),
            *_warnings(a, b, {*before.labels} ^ {*after.labels}, sorted(b.failures)),
        ],
        selection=SelectionChange.between(in_a, in_b) if in_a and in_b else None,
    )


def _default_budget(a: Evidence, b: Evidence) -> int:
    """As many features as were last selected, or else the paper's tightest share."""
    selection = b.selection.current or a.selection.current
    if selection and selection.keep:
        return len(selection.keep)
    return math.ceil(PAPER_BUDGETS[0] * len(b.features))


def _label_drift(
    before: Scores,
    after: Scores,
    label: str,
    budget: int,
    sizes: tuple[TableSizes, TableSizes],
    constant: frozenset[str],
) -> LabelDrift:
    rank_a, rank_b = (s.ranks[label].dropna().astype(int).to_dict() for s in (before, after))
    score_a, score_b = (s.scores[label].dropna().to_dict() for s in (before, after))

    def changes(features: Iterable[str]) -> list[Change]:
        return [
            Change(f, (rank_a.get(f), rank_b.get(f)), (score_a.get(f), score_b.get(f)))
            for f in features
        ]

    top_a, top_b = before.ranked(label)[:budget], after.ranked(label)[:budget]
    moved = [feature for feature in _moved(before, after, label) if feature not in constant]
    stayed = set(top_a) & set(top_b)
    return LabelDrift(
        label=label,
        jaccard=jaccard(top_a, top_b),
        top_bytes=(sizes[0].bytes_of(top_a), sizes[1].bytes_of(top_b)),
        entered=changes(feature for feature in top_b if feature not in stayed),
        left=changes(feature for feature in top_a if feature not in stayed),
        moved=changes(moved) if before.has_errors and after.has_errors else [],
    )


def _moved(before: Scores, after: Scores, label: str) -> list[str]:
    """The features whose score changed beyond its error, the largest change first.

    When near copies swap places in `joint`, their scores swap too, but their gains alone stay.
    """
    shift = (after.scores[label] - before.scores[label]).abs()
    error = np.sqrt(before.errors[label] ** 2 + after.errors[label] ** 2)
    moved = list(
        shift[shift > SIGNIFICANT * error + ROUNDING]
        .sort_values(ascending=False, kind="stable")
        .index
    )
    if label not in before.relations or label not in after.relations:
        return moved
    a, b = before.relations[label], after.relations[label]

    def has_changed(feature: str) -> bool:
        is_covered = feature in a.covered_by or feature in b.covered_by
        if not is_covered and (a.is_paired(feature) or b.is_paired(feature)):
            return True
        errors = 2**0.5 * max(before.errors[label][feature], after.errors[label][feature])
        return bool(abs(b.alone[feature] - a.alone[feature]) > SIGNIFICANT * errors + ROUNDING)

    return list(filter(has_changed, moved))


def _warnings(a: Evidence, b: Evidence, unshared: set[str], failed: list[str]) -> list[str]:
    warnings = []
    if unshared:
        warnings.append(f"Only one run has {listed(sorted(unshared))}, so that is not compared.")
    meant = {label.name: label.expression for label in a.record.labels}
    for label in b.record.labels:
        if meant.get(label.name, label.expression) != label.expression:
            warnings.append(
                f"The label {label.name!r} was {meant[label.name]!r} and is {label.expression!r}."
            )
    if failed:
        warnings.append(f"{listed(failed)} failed in {b.run}, and cannot be in its top.")
    return warnings
