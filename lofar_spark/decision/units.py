"""Numbers as people read them, alike on the terminal and on the page."""

import re

from lofar_spark.runs.plans import Size
from lofar_spark.runs.selection import LEAST_RISE, ByLabel, Rise

_WORTH_A_MENTION = 1.2
"""A top that is nearer than this to its estimate says no more than "about" does."""


def format_number(value: float, spec: str) -> str:
    """A value that rounds to 0 gets no sign. Python 3.10 lacks the option `z` for that."""
    return re.sub(r"^-(?=[0.,%]+$)", "", format(value, spec))


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} PB"


def format_size(size: Size | None) -> str:
    if size is None:
        return "dropped"
    shape = f"{size.rows:,} rows × {size.dim} × {8 * size.bytes_per_value:g} bits"
    return f"{format_bytes(size.bytes)} ({shape})"


def format_share(share: float) -> str:
    """Formats a percentage, without rounding a share between them to 0% or 100%."""
    if 0 < share < 0.0005:
        return "under 0.1%"
    if 0.9995 <= share < 1:
        return "over 99.9%"
    return format_number(share, ".1%")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_gain(gain: float, error: float | None = None) -> str:
    """A fall in NE, with any standard error."""
    return format_number(gain, ".5f") + (f" ± {error:.5f}" if error else "")


def format_rise(rise: float) -> str:
    """A relative change of NE. Users decide on 0.02%, so a small one has three decimals."""
    return format_number(rise, ".3%" if abs(rise) < 0.001 else ".2%")


def format_cost(rise: Rise) -> str:
    """What follows "NE rises by". A cost that could be chance is given by its interval's top."""
    if rise.top < LEAST_RISE:
        return f"under {format_rise(LEAST_RISE)}"
    if not rise.interval:
        value, top = format_rise(rise.value), format_rise(rise.top)
        if rise.value < LEAST_RISE:
            return f"up to about {top}"
        return f"about {value}" + f", perhaps {top}" * (rise.top > _WORTH_A_MENTION * rise.value)
    if not rise.is_clear:
        return f"at most {format_rise(rise.top)}"
    return "{} ({} to {})".format(*map(format_rise, (rise.value, *rise.interval)))


def weight_of(rise: Rise) -> float:
    """The figure that `format_cost` starts with."""
    return rise.value if rise.is_clear else max(rise.top, 0)


def weightiest(costs: ByLabel) -> ByLabel:
    """Of many labels, the one with the greatest clear cost, and the one that may lose most."""
    clear = max(costs, key=lambda label: (costs[label].is_clear, weight_of(costs[label])))
    return {label: costs[label] for label in (clear, max(costs, key=lambda x: weight_of(costs[x])))}
