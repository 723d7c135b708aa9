"""Settings that say how one column's values become ID lists."""

from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, Field

from lofar_spark.config.file import Entries, Section


def _keeps_something(cap: int) -> int:
    if cap == 0:
        raise ValueError("should be N, for a list's first N IDs, or -N, for its last N")
    return cap


Cap = Annotated[int, Field(gt=-(2**31), lt=2**31), AfterValidator(_keeps_something)]
Mark = Annotated[str, Field(min_length=1)]


class ListFormat(Section):
    """An entry of `rank.columns`.

    `values` says what a map's values are, where their type does not. `from` names the columns that
    make one list.
    """

    separator: Mark | None = None
    weight_separator: Mark | None = None
    padding: Mark | None = None
    cap: Cap | None = None
    values: Literal["weights", "features", "ignored"] | None = None
    from_: Entries = Field((), validation_alias=AliasChoices("from", "from_"))


PLAIN = ListFormat()
