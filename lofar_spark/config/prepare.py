"""Settings of `lofar prepare`."""

from pydantic import Field, PositiveInt

from lofar_spark.config.file import Section


class PrepareConfig(Section):
    """The `prepare` section. An ID needs `min_count` training occurrences for a row of its own."""

    run: str = Field(min_length=1)
    master: str | None = None
    min_count: PositiveInt = 2
    shard_rows: PositiveInt = 32_768
