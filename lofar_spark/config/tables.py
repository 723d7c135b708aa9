"""The user's embedding tables, as `--tables` lists them."""

import os
from collections import Counter
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from typing_extensions import Self

from lofar_spark.config.file import CommaSeparated, Entries, Section, read_yaml, validated
from lofar_spark.errors import listed

DEFAULT_DIM = 16
DATA_TYPES = {"FP32": 4.0, "FP16": 2.0, "BF16": 2.0, "INT8": 1.0, "INT4": 0.5, "INT2": 0.25}
"""The bytes of a value of each of TorchRec's types."""
_TORCHREC_KEYS = {"num_embeddings": "rows", "embedding_dim": "dim", "feature_names": "features"}

Measure = Literal["rows", "dim", "bytes_per_value"]


class Table(Section):
    """`fixed` names what `--shrink` may not change."""

    name: str
    rows: PositiveInt
    dim: PositiveInt = DEFAULT_DIM
    bytes_per_value: PositiveFloat = 4
    pooling: Literal["sum", "mean"] = "sum"
    features: Entries = Field(min_length=1)
    fixed: Annotated[tuple[Measure, ...], CommaSeparated] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_torchrec(cls, values: object) -> object:
        """Takes the arguments of an `EmbeddingBagConfig`, which `lofar select` exports."""
        if not (isinstance(values, dict) and "num_embeddings" in values):
            return values
        ours = {_TORCHREC_KEYS.get(key, key): value for key, value in values.items()}
        if (data_type := str(ours.pop("data_type", "FP32"))) not in DATA_TYPES:
            raise ValueError(f"data_type is {data_type!r}, and not one of {listed(DATA_TYPES)}.")
        pooling = str(ours.get("pooling", "sum")).lower()
        return ours | {"bytes_per_value": DATA_TYPES[data_type], "pooling": pooling}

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


TablesSource = Annotated[
    str | tuple[Table, ...],
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
"""The path of a tables file, or the tables themselves."""


def load_tables(file: TablesSource) -> tuple[Table, ...]:
    """Reads YAML or JSON: a list of tables, bare or under the key `tables`."""
    if not isinstance(file, str):
        return validated(_TablesFile, {"tables": file}, "tables").tables
    document = read_yaml(file)
    values = document if isinstance(document, dict) else {"tables": document}
    if "format_version" in values:  # An export of ours, whose other keys only inform.
        values = {"tables": values.get("tables")}
    return validated(_TablesFile, values, file).tables
