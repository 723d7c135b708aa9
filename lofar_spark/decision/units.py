"""Numbers as people read them, alike on the terminal and on the page."""

from lofar_spark.runs.plans import Size


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} PB"


def format_size(size: Size | None) -> str:
    if size is None:
        return "dropped"
    return f"{format_bytes(size.bytes)} ({size.rows:,} × {size.dim} × {size.bytes_per_value:g} B)"


def format_share(share: float) -> str:
    """Formats a percentage, without rounding a share between them to 0% or 100%."""
    if 0 < share < 0.0005:
        return "under 0.1%"
    if 0.9995 <= share < 1:
        return "over 99.9%"
    return f"{share:z.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_gain(gain: float, error: float | None = None) -> str:
    """A fall in NE, with any standard error. One that rounds to 0 has no sign."""
    return f"{gain:z.5f}" + (f" ± {error:.5f}" if error else "")


def format_rise(rise: float) -> str:
    """A relative change of NE. Users decide on 0.02%, so a small one has three decimals."""
    return f"{rise:z.3%}" if abs(rise) < 0.001 else f"{rise:.2%}"
