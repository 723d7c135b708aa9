"""Logs as the rest of the job sees them, whatever they are stored in."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.errors import InputError
from lofar_spark.sources.parquet_files import DataFile, FieldPath

FILE = "__lofar_file"
POSITION = "__lofar_position"
MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class Source:
    """If rows lie in Parquet files, `frame` has two more columns, `FILE` and `POSITION`.

    `files` gives those files by their `FILE`, where Python workers can read them as they are.
    `reason` says why they can, or cannot. `unreadable` gives the cause for each column that is
    not in `frame`, and `reading_hint` says how a file that was misread can be read properly.
    `maybe_ids` are floats only in some files, or only in text, as pandas writes IDs beside a null.
    """

    frame: DataFrame
    reason: str
    files: Mapping[str, DataFile] | None = None
    max_rows: int | None = None
    unreadable: Mapping[str, str] = field(default_factory=dict)
    reading_hint: str = ""
    maybe_ids: tuple[str, ...] = ()

    @property
    def is_located(self) -> bool:
        return FILE in self.frame.columns

    @property
    def schema(self) -> list[T.StructField]:
        return [column for column in self.frame.schema if column.name not in (FILE, POSITION)]

    def where(self, condition: str | None) -> "Source":
        if condition is None:
            return self
        with refused_as("--where cannot be applied"):
            frame = self.frame.where(condition)
            # Spark Connect checks nothing until it is asked for something.
            frame.schema  # noqa: B018
        return replace(self, frame=frame)


def column_at(path: FieldPath) -> Column:
    return F.col(".".join(map(quoted, path)))


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def sql_name(path: FieldPath) -> str:
    return ".".join(p if p.isascii() and p.isidentifier() else quoted(p) for p in path)


def sql_text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def file_metadata(frame: DataFrame) -> str:
    """Spark's hidden column, which gains an underscore for each column that has its name."""
    name, taken = "_metadata", {column.casefold() for column in frame.columns}
    while name in taken:
        name = f"_{name}"
    return name


def location_columns(frame: DataFrame, depth: int) -> list[Column]:
    """Where each row lies: the last `depth` parts of its file's URL, and its position there."""
    metadata = F.col(file_metadata(frame))
    return [
        F.substring_index(metadata["file_path"], "/", -depth).alias(FILE),
        metadata["row_index"].alias(POSITION),
    ]


def union(frames: list[DataFrame]) -> DataFrame:
    """By halves, since Spark plans a long chain of unions in quadratic time."""
    if len(frames) == 1:
        return frames[0]
    half = len(frames) // 2
    return union(frames[:half]).unionByName(union(frames[half:]), allowMissingColumns=True)


def content_hash(source: Source) -> Column:
    """A hash of all of a row. Each column is hashed alone, or nulls and list ends would be lost."""
    hashes = []
    for stored in sorted(source.schema, key=lambda stored: stored.name):
        column = column_at((stored.name,))
        cannot_be_hashed = re.search(r"\bmap<|\bvariant\b", stored.dataType.simpleString())
        hashes.append(F.xxhash64(F.to_json(column) if cannot_be_hashed else column))
    return F.xxhash64(*hashes)


def check_width(columns: int, place: object) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{place} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.\n"
            "Rank it in parts: a feature's score does not depend on the other features."
        )


@contextmanager
def refused_as(fault: str) -> Iterator[None]:
    """Adds what Spark says about a bad query, without the plan and the stack that follow."""
    try:
        yield
    except AnalysisException as error:
        cause = str(error).strip().partition("\n")[0].partition(" SQLSTATE")[0]
        raise InputError(f"{fault}: {cause}") from None
