"""What a reader yields, and what the runner asks of one."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from lofar_spark.columns.recipes import Recipe, made_columns, read_together
from lofar_spark.errors import InputError
from lofar_spark.runs.arrays import Arrays
from lofar_spark.sources.parquet_files import FieldPath

Block = tuple[str, ...]
"""The columns that one task reads."""

ROW = "row"
"""The key by which a reader knows which rows were chosen."""

Choose = Callable[[Arrays], Arrays]
"""From some rows' keys, it gives the `ROW` of those that are wanted, and what to know of them."""


@dataclass(frozen=True)
class Failure:
    """Why a column could not be read or scored. It stops no other column."""

    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """Other errors' messages may quote raw IDs, so only their kind and place are kept."""
        if isinstance(error, InputError):
            return cls(str(error))
        kind = type(error).__name__
        if isinstance(
            error, OSError | MemoryError | pa.ArrowCapacityError | pa.ArrowNotImplementedError
        ):
            return cls(f"{kind}: {str(error).strip()}")
        return cls(f"{kind} in {traceback.extract_tb(error.__traceback__)[-1].name}")


@dataclass(frozen=True)
class Batch:
    """Some rows of some columns. If there are no columns, `file` says where the rows lie."""

    keys: Arrays
    columns: Mapping[str, "pa.ChunkedArray | Failure"]
    file: str | None = None

    @classmethod
    def made(
        cls,
        keys: Arrays,
        recipes: Mapping[str, Recipe],
        stored: Callable[[FieldPath], pa.ChunkedArray],
    ) -> "Batch":
        columns: dict[str, pa.ChunkedArray | Failure] = {}
        for names in read_together(recipes):
            try:
                columns |= made_columns({name: recipes[name] for name in names}, stored)
            except InputError as error:
                columns |= dict.fromkeys(names, Failure.of(error))
        return cls(keys, columns)

    def column(self, name: str) -> pa.ChunkedArray:
        if isinstance(column := self.columns[name], Failure):
            raise InputError(column.message)
        return column


@dataclass(frozen=True)
class Work:
    """What tasks do with a block. Each of the `together` comes in a batch with all its columns."""

    together: Sequence[Block]
    run: Callable[[Iterator[Batch]], Iterator[pa.RecordBatch]]


class Reader(Protocol):
    """Brings the chosen rows of a source to tasks, in batches of a bounded size."""

    @property
    def recipes(self) -> Mapping[str, Recipe]: ...

    @property
    def width(self) -> int | None:
        """The most columns that a task should read. It is None if each scan computes them all."""

    def runs(self, tasks: int) -> int:
        """Into how many runs of rows the source would best be cut, for so many `tasks`."""

    def batch_rows(self, blocks: Iterable[Block]) -> int:
        """How many rows of any of these blocks Spark may hand to Python at once."""

    def scan(
        self, spark: SparkSession, works: Sequence[Work], runs: int | None, schema: str
    ) -> DataFrame:
        """Has a task for each work and run. Without `runs`, the reader chooses how many."""


def taken(keys: Arrays, rows: np.ndarray | slice) -> Arrays:
    return {name: values[rows] for name, values in keys.items()}


def joined(parts: Sequence[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
