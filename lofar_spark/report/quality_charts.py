"""Charts of what pruning costs in quality: against the budget, and against storage."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_bytes
from lofar_spark.report import chart
from lofar_spark.report.chart import Chart, Trace, axis, numbers, plain
from lofar_spark.runs.retrains import ALL_FEATURES, SELECTION
from lofar_spark.runs.selection import Selection

_STAR = {"symbol": "star", "size": 14, "color": chart.INK, "line": {"color": "white", "width": 1}}


@dataclass(frozen=True)
class _Point:
    features: int
    bytes: float
    gains: list[float]

    @property
    def gain(self) -> float:
        return fmean(self.gains)


def gain_by_budget(evidence: Evidence, sizes: TableSizes) -> list[Chart]:
    """The paper's Figure 1."""
    x_axis = chart.count_axis("Features kept", len(evidence.features))
    return _gain_charts(evidence, sizes, lambda point: point.features, x_axis)


def gain_by_storage(evidence: Evidence, sizes: TableSizes) -> list[Chart]:
    return _gain_charts(evidence, sizes, lambda point: point.bytes, _bytes_axis())


def frontier_charts(selection: Selection) -> list[Chart]:
    """The estimated gain at each byte limit, which needs no retrain. A jump names its table."""
    traces: list[Trace] = []
    for label, color in chart.colors(selection.labels).items():
        if not (points := [p for p in selection.frontier if p.score_kept[label] is not None]):
            continue
        notes = [
            f"--max-bytes {plain(p.limit)}: {_size_of(p.features, p.bytes_kept)}"
            + (f", a jump as {plain(p.jump)} fits" if p.jump else "")
            for p in points
        ]
        is_chosen = [point.bytes_kept == selection.bytes_kept for point in points]
        marker = {
            "symbol": ["star" if chosen else "circle" for chosen in is_chosen],
            "size": [15 if chosen else 7 for chosen in is_chosen],
        }
        trace = {
            "name": plain(label),
            "x": [point.bytes_kept for point in points],
            "y": [point.score_kept[label] for point in points],
            "hovertext": notes,
            "hovertemplate": "%{hovertext}<br>an estimated %{y:.1%}<extra></extra>",
            "mode": "lines+markers",
            "line": {"color": color, "width": 2, "shape": "hv"},
            "marker": marker,
        }
        traces.append(trace)
    jumps = [f"{p.jump!r} at {format_bytes(p.bytes_kept)}" for p in selection.frontier if p.jump]
    note = "The star is this selection." + f" The jumps come with {', '.join(jumps)}." * bool(jumps)
    y_axis = axis(f"Estimated share of the {selection.method} score", tickformat=".0%")
    title = "With shrinking" if selection.shrink else "By dropping alone"
    return [Chart(title, traces, _bytes_axis(), y_axis, note=note)] if traces else []


def _gain_charts(
    evidence: Evidence,
    sizes: TableSizes,
    position: Callable[[_Point], float],
    x_axis: dict[str, Any],
) -> list[Chart]:
    retrains = evidence.retrains
    methods = dict.fromkeys([m for m in evidence.rankings if m in retrains.methods])
    colors = chart.colors(methods | dict.fromkeys(retrains.methods))
    charts = []
    for label in evidence.record.label_names:
        traces = [
            _gain_curve(method, _points(method, sets, sizes), position, color)
            for method, color in colors.items()
            if (sets := retrains.by(method, label))
        ]
        if not traces:
            continue
        traces[0]["zorder"] = 1  # Methods often tie, and the recommended one should stay in view.
        note = ""
        for full in _points(ALL_FEATURES, retrains.by(ALL_FEATURES, label), sizes):
            traces.append(
                chart.reference_line("all features", [0, position(full)], [full.gain] * 2)
            )
            note = f"All features: {full.gain:.2%}"
            if len(full.gains) > 1:
                note += f", from {min(full.gains):.2%} to {max(full.gains):.2%}"
            note += f" over {counted(len(full.gains), 'seed')}."
        y_axis = axis("NE gain over dense only", tickformat=".2~%")
        charts.append(Chart(label, traces, x_axis, y_axis, height=380, note=note))
    return charts


def _points(method: str, sets: list[RetrainedSet], sizes: TableSizes) -> list[_Point]:
    """One for each budget. A method such as `random` draws another set under each seed."""
    by_budget: dict[int, list[RetrainedSet]] = {}
    for retrained in sets:
        by_budget.setdefault(len(retrained.features), []).append(retrained)
    return [
        _Point(
            features=len(group[0].features),
            bytes=fmean(sizes.bytes_of(s.features, sizes.resized_by(s.resizes)) for s in group),
            gains=[gain for retrained in group for gain in retrained.gains],
        )
        for group in ([[s] for s in sets] if method == SELECTION else by_budget.values())
    ]


def _gain_curve(
    method: str, points: list[_Point], position: Callable[[_Point], float], color: str
) -> Trace:
    """The mean over seeds, with a bar from the worst seed to the best."""
    curve = {
        "name": plain(method),
        "x": numbers(map(position, points)),
        "y": numbers(point.gain for point in points),
        "error_y": {
            "array": numbers(max(point.gains) - point.gain for point in points),
            "arrayminus": numbers(point.gain - min(point.gains) for point in points),
            "symmetric": False,
            "thickness": 1,
            "width": 3,
        },
        "hovertext": [f"{plain(method)}<br>{_size_of(p.features, p.bytes)}" for p in points],
        "hovertemplate": "%{hovertext}<br>NE gain %{y:.2%}<extra></extra>",
        "mode": "lines+markers",
        "line": {"color": color, "width": 2},
        "marker": {"color": color},
    }
    # Selections were made one by one, so no line joins them.
    return curve | {"mode": "markers", "marker": _STAR} if method == SELECTION else curve


def _bytes_axis() -> dict[str, Any]:
    return axis("Embedding bytes", tickformat="~s", ticksuffix="B", rangemode="tozero")


def _size_of(features: int, size: float) -> str:
    return f"{counted(features, 'feature')}, {format_bytes(size)}"
