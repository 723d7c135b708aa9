"""Settings of `lofar prepare`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from lofar_spark.config.file import Section
from lofar_spark.config.rank import count_or

_MAX_ROWS = 10**15


class PrepareConfig(Section):
    """The `prepare` section."""

    run: str = Field(min_length=1)
    master: str | None = None
    rows: Annotated[int | Literal["all"], count_or(_MAX_ROWS, "all")] | None = None
    min_count: PositiveInt = 2
    shard_rows: PositiveInt = 32_768
    """A trainer holds about two shards of so many rows in memory."""
