"""Charts that need only rankings: scores, overlap between methods, and gates."""

import math
from itertools import combinations

import numpy as np
import pandas as pd

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.overlap import jaccard_by_size
from lofar_spark.decision.scores import SIGNIFICANT, Scores
from lofar_spark.decision.units import counted
from lofar_spark.report import chart
from lofar_spark.report.chart import Chart, Trace, axis, numbers, plain
from lofar_spark.runs.selection import Selection

NAMED_FEATURES = 20
_SHOWN_PAIRS = 6
_COLORS = {"keep": chart.BLUE, "undecided": chart.AMBER, "drop": chart.GREY}
_TINTS = {"keep": "#a9c1f0", "undecided": "#f2d49b", "drop": "#d5dae1"}
_FLOOR_TICK = {"symbol": "line-ns", "size": 11, "line": {"color": chart.RED, "width": 2}}

# The methods whose score is a gate: what the score is, and where the gate counts as open.
_GATES = {
    "shufflegate": ("Gate", 0.5),
    "bsn": ("Gate logit", 0.0),
    "autofield": ("Keep logit", None),
    "lpfs": ("Gate parameter", None),
}


def decisions(selection: Selection) -> dict[str, str]:
    groups = {"drop": selection.drop, "keep": selection.keep, "undecided": selection.undecided}
    return {feature: decision for decision, features in groups.items() for feature in features}


def ranking_charts(scores: Scores, selection: Selection) -> list[Chart]:
    """For each label, the best features by name and, if there are more, all of them by rank."""
    charts = []
    for label in scores.labels:
        ranked = scores.ranked(label)
        columns = {"rank": scores.ranks, "score": scores.scores, "error": scores.errors}
        rows = pd.DataFrame({name: frame.loc[ranked, label] for name, frame in columns.items()})
        rows["decision"] = rows.index.map(decisions(selection))
        rows = rows.dropna(subset="score")
        if len(rows):
            charts.append(_best_features(rows.head(NAMED_FEATURES), label, scores))
        if len(rows) > NAMED_FEATURES:
            charts.append(_all_features(rows, label, scores))
    return charts


def _best_features(rows: pd.DataFrame, label: str, scores: Scores) -> Chart:
    traces = [
        {
            **_points(decision, group, "x", scores.has_errors),
            "type": "bar",
            "orientation": "h",
            "y": numbers(group["rank"]),
            "width": 0.68,
            "marker": {"color": _TINTS[decision], "line": {"color": _COLORS[decision], "width": 1}},
        }
        for decision, group in _by_decision(rows)
    ]
    if scores.has_errors:
        floor = SIGNIFICANT * rows["error"]
        traces.append(chart.reference_line("noise floor", floor, rows["rank"], chart.RED))
        traces[-1] |= {"hoverinfo": "skip", "mode": "markers", "marker": _FLOOR_TICK}
        traces[-1]["hovertext"] = [plain(feature) for feature in rows.index]
    names = {
        "name": "Rank",
        "tickvals": numbers(rows["rank"]),
        "ticktext": [f"{plain(str(name), 28)} · {row.decision}" for name, row in rows.iterrows()],
        "range": [rows["rank"].max() + 0.6, rows["rank"].min() - 0.6],
        "showgrid": False,
        "zeroline": False,
    }
    is_all = len(rows) == len(scores.features)
    title = label if is_all else f"{label}: the best {len(rows)}"
    height = 120 + 19 * max(len(rows), 4)
    return Chart(title, traces, _score_axis(scores), names, height, hover="y")


def _all_features(rows: pd.DataFrame, label: str, scores: Scores) -> Chart:
    """Charts all scores. With errors the axis is logarithmic, so that the noise floor shows."""
    size = 6 if len(rows) < 150 else 4
    shown = rows[rows["score"] > 0] if scores.has_errors else rows
    traces: list[Trace] = []
    for decision, group in _by_decision(shown):
        trace = _points(decision, group, "y", scores.has_errors)
        trace["marker"]["size"] = size
        if scores.has_errors:
            trace["error_y"] |= {"width": 0, "color": _TINTS[decision]}
        traces.append({**trace, "mode": "markers", "x": numbers(group["rank"])})

    y_axis, note = _score_axis(scores), ""
    if scores.has_errors:
        neighbors = rows["error"].rolling(max(len(rows) // 15, 5), center=True, min_periods=1)
        floor = SIGNIFICANT * neighbors.median()
        if len(shown):
            top = (shown["score"] + shown["error"]).max()
            bottom = max(shown["score"].min() / 2, min(floor.median(), top) / 30)
            span = [math.log10(bottom), math.log10(top * 1.5)]
            ticks = 1 if span[1] - span[0] > 2 else "D2"
            y_axis |= {"type": "log", "range": span, "dtick": ticks, "tickformat": ".1~r"}
            if hidden := int((rows["score"] < bottom).sum()):
                note = f"Below the axis: {counted(hidden, 'feature')} with a score near or under 0."
            floor = floor[rows["score"] >= bottom]
        ranks = rows.loc[floor.index, "rank"]
        traces.append(chart.reference_line("noise floor, smoothed", ranks, floor, chart.RED))
    x_axis = axis("Rank", range=[-0.02 * len(rows), 1.02 * len(rows)], zeroline=False)
    title = f"{label}: all {len(rows):,}"
    return Chart(title, traces, x_axis, y_axis, height=120 + 19 * NAMED_FEATURES, note=note)


def _by_decision(rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    groups = ((decision, rows[rows["decision"] == decision]) for decision in _COLORS)
    return [(decision, group) for decision, group in groups if len(group)]


def _points(decision: str, rows: pd.DataFrame, along: str, has_errors: bool) -> Trace:
    trace = {
        "name": decision,
        along: numbers(rows["score"]),
        "hovertext": [plain(feature) for feature in rows.index],
        "hovertemplate": f"%{{hovertext}}<br>{decision}, score %{{{along}:.3~g}}<extra></extra>",
        "marker": {"color": _COLORS[decision]},
    }
    bars = {"array": numbers(rows["error"]), "color": chart.INK, "thickness": 1, "width": 2}
    return trace | {f"error_{along}": bars} if has_errors else trace


def _score_axis(scores: Scores) -> dict[str, object]:
    return axis(f"{scores.method} score", exponentformat="none")


def overlap_charts(evidence: Evidence) -> list[Chart]:
    """The paper's Figure 2. Past a few pairs of methods, the rest start hidden."""
    pair_colors = chart.colors(map(" vs ".join, combinations(evidence.rankings, 2)))
    charts = []
    for label in evidence.record.label_names:
        all_scores = evidence.all_scores.items()
        orders = {method: s.ranked(label) for method, s in all_scores if label in s.labels}
        traces: list[Trace] = []
        for first, second in combinations(orders, 2):
            if similarities := jaccard_by_size(orders[first], orders[second]):
                sizes, name = chart.spread_out(len(similarities)), f"{first} vs {second}"
                trace = {
                    "name": plain(name),
                    "x": sizes,
                    "y": [round(similarities[size - 1], 3) for size in sizes],
                    "mode": "lines" if len(sizes) > 15 else "lines+markers",
                    "line": {"color": pair_colors[name], "width": 2},
                    "visible": len(traces) < _SHOWN_PAIRS or "legendonly",
                }
                traces.append(trace)
        if traces:
            count = max(map(len, orders.values()))
            sizes = chart.spread_out(count)
            by_chance = (size / (2 * count - size) for size in sizes)
            traces.insert(0, chart.reference_line("chance", sizes, by_chance))
            y_axis = axis("Jaccard similarity", range=[-0.03, 1.03])
            x_axis = chart.count_axis("Top N features", count)
            charts.append(Chart(label, traces, x_axis, y_axis, is_wide=len(orders) > 3))
    return charts


def gate_charts(evidence: Evidence) -> list[Chart]:
    charts = []
    for method, scores in evidence.all_scores.items():
        # A staged ranking is named for its last stage, as in shufflegate@lofar-200.
        if (gate := _GATES.get(method.partition("@")[0])) is None:
            continue
        for label in scores.labels:
            if len(values := scores.scores[label].dropna()):
                notes = scores.provenance.notes.get(label, {})
                charts.append(_gate_histogram(f"{method}: {label}", values, *gate, notes))
    return charts


def _gate_histogram(
    title: str,
    values: "pd.Series[float]",
    meaning: str,
    threshold: float | None,
    notes: dict[str, object],
) -> Chart:
    is_share = values.between(0, 1).all()
    counts, edges = np.histogram(values, bins=20, range=(0, 1) if is_share else None)
    middles = (edges[:-1] + edges[1:]) / 2
    bars = {"type": "bar", "name": "features", "x": numbers(middles), "y": counts.tolist()}
    traces: list[Trace] = [bars | {"marker": {"color": chart.BLUE}, "showlegend": False}]
    sentences = []
    if threshold is not None:
        traces.append(chart.reference_line("threshold", [threshold] * 2, [0, counts.max()]))
        sentences.append(f"{(values > threshold).sum():,} of {len(values):,} gates are open.")
    if (separated := notes.get("gates_separated")) is not None:
        doubt = "They have not separated, so the threshold says little."
        sentences.append("They have separated." if separated else doubt)
    if isinstance(predicted := notes.get("predicted_ne"), float):
        sentences.append(f"The search predicts an NE of {predicted:.4f}.")
    y_axis = chart.count_axis("Features", int(counts.max()))
    return Chart(title, traces, axis(meaning, zeroline=False), y_axis, 260, " ".join(sentences))
