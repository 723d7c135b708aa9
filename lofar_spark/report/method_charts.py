"""Charts that compare rankings: the overlap between methods, and their gates."""

from itertools import combinations

import numpy as np
import pandas as pd

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.overlap import jaccard_by_size
from lofar_spark.report import chart
from lofar_spark.report.chart import Chart, Trace, axis, numbers, plain

_SHOWN_PAIRS = 6

# The methods whose score is a gate: what the score is, and where the gate counts as open.
_GATES = {
    "shufflegate": ("Gate", 0.5),
    "bsn": ("Gate logit", 0.0),
    "autofield": ("Keep logit", None),
    "lpfs": ("Gate parameter", None),
}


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
