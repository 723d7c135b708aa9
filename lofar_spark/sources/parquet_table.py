"""Parquet files as one table, although their columns and types may have drifted over time."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import TypeAlias
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from lofar_spark.errors import InputError, Problems
from lofar_spark.sources.arrow_types import common_type, plain_type
from lofar_spark.sources.listing import StoredFile, format_of
from lofar_spark.sources.parquet_files import DataFile, open_parquet
from lofar_spark.sources.source import Source, check_width, column_at, location_columns, union
from lofar_spark.sources.text.typed_text import PLAIN_INTEGER
from lofar_spark.storage import VOLUMES, Location, retry_io

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_Types: TypeAlias = dict[str, pa.DataType]
_Partitions = dict[str, dict[str, object]]
_RawShape = tuple[bytes, tuple[str, ...], Location | None, int]
"""A `_Shape` with its schema's bytes for its columns, since hashing hundreds of types is slow."""


@dataclass(frozen=True)
class _Shape:
    """Files of one shape can be read by one scan."""

    columns: tuple[tuple[str, pa.DataType], ...]
    partition_keys: tuple[str, ...]
    base: Location | None
    depth: int


def open_parquet_table(spark: SparkSession, stored: Mapping[str, StoredFile]) -> Source:
    partitions, partition_types = _partitions(list(stored))
    alike, rows = _by_footer(stored, partitions)
    shapes: dict[_Shape, list[Location]] = defaultdict(list)
    spellings: dict[str, str] = {}

    def spelled(name: str) -> str:
        """As in Spark, letter case does not tell columns apart. The first spelling stands."""
        return spellings.setdefault(name.casefold(), name)

    for (schema, keys, base, depth), locations in alike.items():
        fields = pa.ipc.read_schema(pa.py_buffer(schema))
        of_keys = {spelled(key): partition_types[key] for key in keys}
        columns = [(spelled(c.name), plain_type(c.type)) for c in fields]
        columns = [column for column in columns if column[0] not in of_keys] + [*of_keys.items()]
        shapes[_Shape(tuple(columns), keys, base, depth)] += locations
    types, unreadable = _unify(list(shapes))
    integers_turned_floats = (
        name
        for shape in shapes
        for name, kind in shape.columns
        if pa.types.is_integer(kind) and pa.types.is_floating(types.get(name, kind))
    )
    return Source(
        frame=union([_scan(spark, shapes, shape, types) for shape in shapes]),
        reason="Python workers can read the Parquet files themselves",
        files={
            path: DataFile(file, {spelled(key): value for key, value in partitions[path].items()})
            for path, file in stored.items()
        },
        max_rows=rows,
        unreadable=unreadable,
        maybe_ids=tuple(dict.fromkeys(integers_turned_floats)),
    )


def _by_footer(
    stored: Mapping[str, StoredFile], partitions: _Partitions
) -> tuple[dict[_RawShape, list[Location]], int]:
    """The files that are alike, and how many rows all of them have."""
    alike, rows, problems = defaultdict(list), 0, Problems()
    # Threads hide an object store's latency. On a disk they would only fight for the GIL.
    is_local = all(file.location.is_local for file in stored.values())
    with ThreadPoolExecutor(1 if is_local else 16) as pool:
        footers = {path: pool.submit(_footer, file) for path, file in stored.items()}
        for path, file in stored.items():
            with problems.collecting():
                schema, file_rows = footers.pop(path).result()
                rows += file_rows
                base = _partition_base(file.location, path)
                depth = path.count("/") + 1 if path else 0
                alike[schema, tuple(partitions[path]), base, depth].append(file.location)
    problems.raise_any()
    return alike, rows


def _scan(
    spark: SparkSession, shapes: dict[_Shape, list[Location]], shape: _Shape, types: _Types
) -> DataFrame:
    stored = {name: kind for name, kind in shape.columns if name in types}
    fields = [T.StructField(name, _spark_type(kind)) for name, kind in stored.items()]
    reader = spark.read.schema(T.StructType(fields))
    if shape.base is None:
        reader = reader.option("recursiveFileLookup", "true")
    else:
        reader = reader.option("basePath", hadoop_url(shape.base))
    frame = reader.parquet(*(without_globs(hadoop_url(file)) for file in shapes[shape]))
    if len(shapes) == 1 and not any(map(_is_nanoseconds, stored.values())):
        return frame.select("*", *location_columns(frame, shape.depth))
    columns = (_conform(name, stored.get(name), kind) for name, kind in types.items())
    return frame.select(*columns, *location_columns(frame, shape.depth))


def hadoop_url(location: Location) -> str:
    """On a cluster, a bare path would mean the default file system, which is often HDFS.

    A Databricks volume is known to Spark only by its bare path.
    """
    if location.url.startswith(VOLUMES):
        return location.url
    return f"file:{location}" if location.is_local else re.sub("^s3:", "s3a:", location.url)


def without_globs(url: str) -> str:
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", url)


def _footer(file: StoredFile) -> tuple[bytes, int]:
    """The file's schema, serialized, and its number of rows."""
    name = file.location.name
    if name.startswith(("_", ".")) or (":" in name and file.location.is_local):
        raise InputError(
            f"Spark cannot open {file.location}, as its name has a ':' or starts with '_' or '.'.\n"
            "Rename it."
        )
    try:
        with retry_io(open_parquet)(file) as parquet:
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, pa.ArrowInvalid) and not _claims_to_be_parquet(file):
            raise InputError(
                f"{file.location} is in no format that its name gives, and is not Parquet.\n"
                "Parquet, Delta, Iceberg, ORC, CSV, JSON Lines and TFRecord are read. If it is one "
                "of those, give --format."
            ) from None
        raise InputError(
            f"{file.location} cannot be read as Parquet: {str(error).strip().rstrip('.')}.\n"
            "If it is cut short, write it again or move it away. If it is not Parquet, "
            "give --format."
        ) from None
    check_width(len(schema), file.location)
    return schema.remove_metadata().serialize().to_pybytes(), rows


def _claims_to_be_parquet(file: StoredFile) -> bool:
    with file.location.open() as source:
        return format_of(file.location.name) is not None or source.read(3) == b"PAR"


def _partition_folders(path: str) -> tuple[list[str], int]:
    """The last run of `key=value` folders, as in Spark, and how far up the first of them is."""
    folders = path.split("/")[-2::-1]
    from_last = list(dropwhile(lambda name: "=" not in name, folders))
    run = list(takewhile(lambda name: "=" in name, from_last))
    return run[::-1], len(folders) - len(from_last) + len(run)


def _partition_base(file: Location, path: str) -> Location | None:
    folders, levels_up = _partition_folders(path)
    return Location(file.url.rsplit("/", levels_up + 1)[0]) if folders else None


def _partitions(paths: list[str]) -> tuple[_Partitions, _Types]:
    """Values stay text unless all are plain integers. Spark would make both `007` and `7` a 7."""
    texts = {
        path: {
            unquote(key): None if value in (_NULL_PARTITION, "") else unquote(value)
            for key, _, value in (name.partition("=") for name in _partition_folders(path)[0])
        }
        for path in paths
    }
    pairs = {pair for values in texts.values() for pair in values.items()}
    text_keys = {key for key, value in pairs if value and not re.match(PLAIN_INTEGER, value)}
    values: _Partitions = {
        path: {key: v if v is None or key in text_keys else int(v) for key, v in found.items()}
        for path, found in texts.items()
    }
    return values, {key: pa.string() if key in text_keys else pa.int64() for key, _ in pairs}


def _unify(shapes: list[_Shape]) -> tuple[_Types, dict[str, str]]:
    kinds: dict[str, list[pa.DataType]] = defaultdict(list)
    repeated = set()
    for shape in shapes:
        repeated |= {name for name, n in Counter(c for c, _ in shape.columns).items() if n > 1}
        for name, kind in shape.columns:
            if kind not in kinds[name]:
                kinds[name].append(kind)
    check_width(len(kinds), "the input")

    types, unreadable = {}, {}
    for name, found in kinds.items():
        kind = found[0] if len(found) == 1 else common_type(found)
        if name in repeated:
            unreadable[name] = "another column has the same name, apart from letter case"
        elif kind is None:
            unreadable[name] = f"its type differs between files ({', '.join(map(str, found))})"
        elif not _spark_can_read(kind):
            unreadable[name] = f"Spark cannot read its type, {kind}"
        else:
            types[name] = kind
    return types, unreadable


def _spark_can_read(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) and _is_nanoseconds(kind.value_type):
        return False
    if pa.types.is_nested(kind):
        return all(_spark_can_read(kind.field(i).type) for i in range(kind.num_fields))
    return not (pa.types.is_time(kind) or pa.types.is_float16(kind) or pa.types.is_decimal256(kind))


def _is_nanoseconds(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.unit == "ns")


def _spark_type(kind: pa.DataType) -> T.DataType:
    if pa.types.is_map(kind):
        return T.MapType(_spark_type(kind.key_type), _spark_type(kind.item_type))
    if pa.types.is_struct(kind):
        return T.StructType([T.StructField(field.name, _spark_type(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return T.ArrayType(_spark_type(kind.value_type))
    if pa.types.is_null(kind):
        return T.IntegerType()
    if _is_nanoseconds(kind):
        return T.LongType()
    return from_arrow_type(kind)


def _conform(name: str, stored: pa.DataType | None, wanted: pa.DataType) -> Column:
    target = T.TimestampType() if _is_nanoseconds(wanted) else _spark_type(wanted)
    column = column_at((name,))
    if stored is None or pa.types.is_null(stored):
        column = F.lit(None)
    elif _is_nanoseconds(stored):
        column = F.timestamp_micros(F.call_function("div", column, F.lit(1000)))
    elif "struct<" in str(stored):
        # A cast would match fields by position. The union matches them by name.
        return column
    return column.cast(target).alias(name)
