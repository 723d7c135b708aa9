"""What a goal chooses from, and what it chose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lofar_spark.decision.sizes import TableSizes
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.plans import Size


@dataclass(frozen=True)
class Candidates:
    """Of all `features`, best first, the `fixed` are kept, and a goal chooses among the `free`.

    No bytes are spent on the `noise`, which is shown to add next to nothing. The `unjudged` are the
    `undecided`, and their like that the user has named.
    """

    features: list[str]
    sizes: TableSizes
    pinned: tuple[str, ...]
    undecided: tuple[str, ...]
    free: frozenset[str]
    previous: Sequence[str]
    noise: frozenset[str]
    unjudged: frozenset[str]

    @cached_property
    def incumbents(self) -> frozenset[str]:
        return frozenset(self.previous)

    @property
    def fixed(self) -> list[str]:
        return [*self.pinned, *self.undecided]

    def too_much_is_fixed(self, limit: str, need: str, least: str) -> InputError:
        lines = [f"{limit} is less than the {need} that must be kept."]
        if self.pinned:
            lines.append(f"--keep names {listed(self.pinned)}.")
        if self.undecided:
            lines.append(f"The run could not judge {listed(self.undecided)}.")
        lines.append(f"The smallest limit that can be met is {least}. Give that, or use --drop.")
        return InputError("\n".join(lines))


@dataclass(frozen=True)
class Choice:
    """The free features taken, and the size of each table that shrinks.

    `doubts` are the warnings that make the choice inconclusive.
    """

    taken: frozenset[str]
    resized: Mapping[str, Size] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
