"""A Plotly figure as plain JSON. The page's script adds the styling that all charts share."""

import html
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

Trace = dict[str, Any]

BLUE, AMBER, GREY, RED, INK = "#2458c5", "#c27a0a", "#6b7785", "#c93c3c", "#1b2430"
_PALETTE = (
    *(BLUE, "#e0701a", "#14936f", "#b8438f", "#7a5cd0", "#3aa5d1"),
    *("#a68a00", RED, GREY, "#7a5230", "#79a832", "#0d5c63"),
)


@dataclass(frozen=True)
class Chart:
    """`x` and `y` are Plotly axes. `title` and `note` are set by the page, as text.

    A wide chart takes a whole row, and has its legend at the side.
    """

    title: str
    traces: list[Trace]
    x: dict[str, Any]
    y: dict[str, Any]
    height: int = 340
    note: str = ""
    is_wide: bool = False


def axis(title: str, **options: object) -> dict[str, Any]:
    return {"title": {"text": plain(title), "standoff": 10, "font": {"size": 12}}, **options}


def count_axis(title: str, most: int) -> dict[str, Any]:
    """An axis with no tick between two whole numbers."""
    return axis(title, tickformat=",d", rangemode="tozero", dtick=1 if most <= 10 else None)


def reference_line(name: str, x: Iterable[float], y: Iterable[float], color: str = GREY) -> Trace:
    line = {"color": color, "width": 1.5, "dash": "dot"}
    points = {"x": numbers(x), "y": numbers(y)}
    return {"name": name, **points, "mode": "lines", "line": line, "hoverinfo": "name+y"}


def colors(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(_PALETTE)))


def plain(text: str, most: int = 200) -> str:
    """Users' text for a chart. Plotly would read tags in it as markup."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return html.escape(text, quote=False)


def number(value: float | None) -> float | None:
    """Rounds a number to keep the page small, and turns NaN, which JSON lacks, into None."""
    return float(f"{value:.5g}") if value is not None and math.isfinite(value) else None


def numbers(values: Iterable[float | None]) -> list[float | None]:
    return [number(value) for value in values]


def spread_out(count: int, most: int = 120) -> list[int]:
    """At most about `most` of the sizes 1 to `count`, with the first and the last among them."""
    return sorted({*range(1, count + 1, max(count // most, 1)), count} - {0})
