"""The user's embedding tables, as `--tables` lists them."""

from collections import Counter
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from lofar_spark.config.file import Entries, Section, read_yaml, validated
from lofar_spark.errors import listed

DEFAULT_DIM = 16


class Table(Section):
    name: str
    rows: PositiveInt
    dim: PositiveInt = DEFAULT_DIM
    bytes_per_value: PositiveFloat = 4
    pooling: Literal["sum", "mean"] = "sum"
    features: Entries = Field(min_length=1)

    @property
    def bytes(self) -> int:
        return round(self.rows * self.dim * self.bytes_per_value)


class _TablesFile(Section):
    tables: tuple[Table, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _nothing_is_listed_twice(self) -> Self:
        for kind, names in {
            "table": [table.name for table in self.tables],
            "feature": [feature for table in self.tables for feature in table.features],
        }.items():
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"a {kind} may be listed only once, unlike {listed(repeated)}.")
        return self


def load_tables(file: str) -> tuple[Table, ...]:
    """Reads YAML or JSON: a list of tables, bare or under the key `tables`."""
    document = read_yaml(file)
    values = document if isinstance(document, dict) else {"tables": document}
    return validated(_TablesFile, values, file).tables
