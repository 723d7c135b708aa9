"""`lofar inspect`."""

import shlex
from typing import TYPE_CHECKING

from lofar_spark.cli.options import CSV, INPUT, READING, shared
from lofar_spark.config.file import load_section
from lofar_spark.config.flags import with_flags
from lofar_spark.config.rank import InspectConfig
from lofar_spark.errors import listed
from lofar_spark.progress import printable
from lofar_spark.terminal import print_table

if TYPE_CHECKING:
    from lofar_spark.ranking.inspection import Inspection

_LOOKS = {
    "separator": "lists split by {!r}",
    "weight_separator": "weights after {!r}",
    "padding": "padded with {}",
}
_OWN = {"--write-config FILE": "Write a config to start from."}


@with_flags(INPUT | _OWN | shared("master", "list_separator") | READING, {"Reading CSV": CSV})
def inspect(config: str | None, **flags: object) -> None:
    """Show each column's role, and which look like labels, row IDs or times."""
    from lofar_spark.ranking.inspection import inspect_input

    settings = load_section(InspectConfig, "inspect", config, **flags)
    found = inspect_input(settings)
    total = "" if found.rows is None else f" of {found.rows:,}"
    print(f"From the first {found.rows_seen:,} rows{total}:")
    print_table(
        ["column", "type", "role", ">coverage", ">IDs", ">mean length", ">longest", "looks like"],
        [_row(name, found) for name in found.previews],
    )
    print()
    for name, reason in found.columns.skipped.items():
        print(printable(f"Skipped {name!r}: {reason}"))
    for name, slots in found.slot_lists.items():
        print(printable(f"{len(slots.names)} columns look like one list, {name!r}: {slots.span}"))
    if outcomes := found.guessed("outcome"):
        print(printable(f"Outcomes: {listed(outcomes, 20)}. Make each a --label, or --exclude it."))
    if settings.write_config:
        print(printable(f"Next: lofar rank --config {shlex.quote(settings.write_config)}"))


def _row(name: str, found: "Inspection") -> list[str]:
    preview, columns = found.previews[name], found.columns
    role = "skipped" if name in columns.skipped else "dense" if name in columns.dense else "feature"
    counts = ["", "", ""]
    if preview.distinct is not None:
        counts = [f"{preview.distinct:,}", f"{preview.mean_length:.1f}", f"{preview.longest:,}"]
    lists = ", ".join(_LOOKS[key].format(value) for key, value in preview.missing_settings.items())
    kind = found.types[name] if len(found.types[name]) <= 30 else found.types[name][:27] + "..."
    return [name, kind, role, f"{preview.coverage:.0%}", *counts, lists or preview.guess or ""]
