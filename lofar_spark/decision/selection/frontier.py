"""The frontier: what `--max-bytes` would keep at a range of limits."""

from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean

from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.selection.by_bytes import ByBytes
from lofar_spark.decision.selection.candidates import Choice
from lofar_spark.errors import InputError
from lofar_spark.runs.selection import FrontierPoint

LIMITS = ("1%", "2%", "5%", "10%", "25%", "50%", "75%", "100%")
_JUMP = 0.05
"""A jump is a rise by this share of the gain, most of whose bytes are one table that enters."""


def frontier(
    by_bytes: ByBytes, model: GainModel, known: Mapping[str, Choice]
) -> tuple[FrontierPoint, ...]:
    """`known` has the user's own limit. Of limits that give the same bytes, only one is listed."""
    candidates, choices = by_bytes.candidates, dict(known)
    for limit in LIMITS:
        with suppress(InputError):
            choices[limit] = choices.get(limit) or by_bytes(limit)
    by_size: dict[int, tuple[str, Choice]] = {}
    for limit, choice in choices.items():
        size = candidates.sizes.bytes_of(choice.taken.union(candidates.fixed), choice.resized)
        by_size.setdefault(size, (limit, choice))

    points, last_share, last_sizes = [], None, dict[str, int]()
    for size, (limit, choice) in sorted(by_size.items()):
        kept = choice.taken.union(candidates.fixed)
        costs = {x: model.cost(x, kept, choice.resized) for x in model.scores.labels}
        shares = {label: cost.score_kept for label, cost in costs.items()}
        rises = {label: cost.ne_rise for label, cost in costs.items() if cost.ne_rise}
        share = fmean([own for own in shares.values() if own is not None] or [0])
        tables = map(candidates.sizes.table_of.__getitem__, sorted(kept))
        sizes = {table.name: choice.resized.get(table.name, table).bytes for table in tables}
        jump = None
        if last_share is not None and share - last_share >= _JUMP:
            least = (size - sum(last_sizes.values())) / 2
            jump = next((t for t in sizes if t not in last_sizes and sizes[t] > least), None)
        points.append(
            FrontierPoint(
                limit=limit,
                bytes_kept=size,
                features=len(kept),
                score_kept=shares,
                ne_rise={label: rise.value for label, rise in rises.items()},
                rises=rises,
                jump=jump,
            )
        )
        last_share, last_sizes = share, sizes
    return tuple(points)
