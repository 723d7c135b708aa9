"""Charts of what pruning costs in quality: against the budget, and against storage."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.decision.rise import t_90
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_bytes, format_cost
from lofar_spark.report import chart
from lofar_spark.report.chart import Chart, Trace, axis, number, numbers, plain
from lofar_spark.runs.retrains import ALL_FEATURES, SELECTION
from lofar_spark.runs.selection import Selection

_STAR = {"symbol": "star", "size": 14, "color": chart.INK, "line": {"color": "white", "width": 1}}
_LEAST_SPAN = 0.001
"""An axis reaches at least a rise of 0.1%, or it would make much of a difference of nothing."""


@dataclass(frozen=True)
class _Point:
    """`margin` is half of the 90% interval of the difference from all features."""

    features: int
    bytes: float
    gain: float
    margin: float


def gain_by_budget(evidence: Evidence, sizes: TableSizes) -> list[Chart]:
    """The paper's Figure 1."""
    x_axis = chart.count_axis("Features kept", len(evidence.features))
    return _gain_charts(evidence, sizes, lambda point: point.features, x_axis)


def gain_by_storage(evidence: Evidence, sizes: TableSizes) -> list[Chart]:
    return _gain_charts(evidence, sizes, lambda point: point.bytes, _bytes_axis())


def frontier_charts(selection: Selection) -> list[Chart]:
    """The estimated cost at each byte limit, which needs no retrain."""
    traces: list[Trace] = []
    tops = [_LEAST_SPAN]
    for label, color in chart.colors(selection.labels).items():
        if not (points := [(p, rise) for p in selection.frontier if (rise := p.rise(label))]):
            continue
        tops += [rise.top for _, rise in points]
        is_chosen = [point.bytes_kept == selection.bytes_kept for point, _ in points]
        trace = {
            "name": plain(label),
            "x": [point.bytes_kept for point, _ in points],
            "y": _percents(rise.value for _, rise in points),
            "error_y": _bars(rise.top - rise.value for _, rise in points),
            "hovertext": [
                f"--max-bytes {plain(point.limit)}: {_size_of(point.features, point.bytes_kept)}"
                f"<br>NE rises by {format_cost(rise)}"
                for point, rise in points
            ],
            "hovertemplate": "%{hovertext}<extra></extra>",
            "mode": "lines+markers",
            "line": {"color": color, "width": 2},
            "marker": {
                "symbol": ["star" if chosen else "circle" for chosen in is_chosen],
                "size": [15 if chosen else 7 for chosen in is_chosen],
            },
        }
        traces.append(trace)
    y_axis = _percent_axis("Rise in NE", max(tops))
    title = "With shrinking" if selection.shrink else "By dropping alone"
    note = "The star is our estimate for this plan. "
    note += (
        "The curve may be too low for shrinking." if selection.shrink else "Bars are 90% intervals."
    )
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
        top = _LEAST_SPAN
        for full in _points(ALL_FEATURES, retrains.by(ALL_FEATURES, label), sizes):
            top = max(top, full.gain)
            line = [0, position(full)], [100 * full.gain] * 2
            traces.append(chart.reference_line("all features", *line))
        y_axis = _percent_axis("Fall in NE against no tables", top)
        charts.append(Chart(label, traces, x_axis, y_axis, height=380))
    return charts


def _points(method: str, sets: list[RetrainedSet], sizes: TableSizes) -> list[_Point]:
    """One for each budget. A method such as `random` draws another set under each seed."""
    by_budget: dict[int, list[RetrainedSet]] = {}
    for retrained in sets:
        by_budget.setdefault(len(retrained.features), []).append(retrained)

    def point(group: list[RetrainedSet]) -> _Point:
        gains, losses = [own.gain for own in group], [own.test for own in group if own.test]
        within = fmean([own.margin / (own.full_ne + own.full_gain) for own in losses] or [0])
        between = 0.0
        if len(gains) > 1:
            between = t_90(1 / (len(gains) - 1)) * stdev(gains) / len(gains) ** 0.5
        size = fmean(sizes.bytes_of(s.features, sizes.resized_by(s.resizes)) for s in group)
        return _Point(len(group[0].features), size, fmean(gains), math.hypot(within, between))

    return list(map(point, [[s] for s in sets] if method == SELECTION else by_budget.values()))


def _gain_curve(
    method: str, points: list[_Point], position: Callable[[_Point], float], color: str
) -> Trace:
    curve = {
        "name": plain(method),
        "x": numbers(map(position, points)),
        "y": _percents(point.gain for point in points),
        "error_y": _bars(point.margin for point in points),
        "hovertext": [f"{plain(method)}<br>{_size_of(p.features, p.bytes)}" for p in points],
        "hovertemplate": "%{hovertext}<br>NE falls by %{y:.2f}%<extra></extra>",
        "mode": "lines+markers",
        "line": {"color": color, "width": 2},
        "marker": {"color": color},
    }
    # Selections were made one by one, so no line joins them.
    return curve | {"mode": "markers", "marker": _STAR} if method == SELECTION else curve


def _percents(shares: Iterable[float]) -> list[float | None]:
    return numbers(100 * share for share in shares)


def _bars(margins: Iterable[float]) -> dict[str, Any]:
    return {"array": _percents(margins), "thickness": 1, "width": 3}


def _percent_axis(title: str, top: float) -> dict[str, Any]:
    """It takes in 0 and the `top`. Plotly gives its ticks as many digits as tell them apart."""
    span = {"include": [0, number(100 * top)]}
    return axis(title, ticksuffix="%", exponentformat="none", autorangeoptions=span)


def _bytes_axis() -> dict[str, Any]:
    return axis("Embedding bytes", tickformat="~s", ticksuffix="B", rangemode="tozero")


def _size_of(features: int, size: float) -> str:
    return f"{counted(features, 'feature')}, {format_bytes(size)}"
