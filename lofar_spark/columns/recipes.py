"""Makes features that are no stored column: a key of a map, or several columns as one list.

Both readers fetch stored columns, and then come here.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.columns.flattening import decoded
from lofar_spark.errors import InputError
from lofar_spark.sources.arrow_types import common_type
from lofar_spark.sources.parquet_files import FieldPath

MAP_KEYS = "\1keys"
"""Ends the path of a map's keys. In Parquet they are a column of their own, and quick to read."""


@dataclass(frozen=True)
class Recipe:
    """The stored field at the one of `paths`, or its `key`, or all of them joined."""

    paths: tuple[FieldPath, ...]
    key: str | None = None
    is_joined: bool = False


def stored_paths(recipes: Iterable[Recipe]) -> list[FieldPath]:
    return list(dict.fromkeys(path for recipe in recipes for path in recipe.paths))


def read_together(recipes: Mapping[str, Recipe]) -> list[tuple[str, ...]]:
    """The names in groups. The keys of one map are a group, since reading one reads them all."""
    groups: dict[object, list[str]] = {}
    for name, recipe in recipes.items():
        groups.setdefault(name if recipe.key is None else recipe.paths, []).append(name)
    return list(map(tuple, groups.values()))


def made_columns(
    recipes: Mapping[str, Recipe], stored: Callable[[FieldPath], pa.ChunkedArray]
) -> dict[str, pa.ChunkedArray]:
    made: dict[str, pa.ChunkedArray] = {}
    for names in read_together(recipes):
        recipe = recipes[names[0]]
        columns = list(map(stored, recipe.paths))
        if recipe.key is not None:
            # Imported here, since the driver has no use for the compiler.
            from lofar_spark.columns.transposing import transposed

            values = transposed(columns[0], [str(recipes[name].key) for name in names])
            made |= {n: pa.chunked_array([own]) for n, own in zip(names, values, strict=True)}
        else:
            made[names[0]] = _joined(columns) if recipe.is_joined else columns[0]
    return made


def _joined(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Numbers beside texts become texts, which are the same IDs."""
    slots = [_as_ids(decoded(column.combine_chunks())) for column in columns]
    kind, rows = common_type(slot.type for slot in slots) or pa.string(), len(slots[0])
    by_row = np.arange(rows * len(slots)).reshape(len(slots), rows).T.ravel()
    values = pa.concat_arrays([slot.cast(kind) for slot in slots]).take(by_row)
    return pa.chunked_array([pa.ListArray.from_arrays(np.arange(rows + 1) * len(slots), values)])


def _as_ids(slot: pa.Array) -> pa.Array:
    """pandas saves the slots that are sometimes empty as floats."""
    if not pa.types.is_floating(slot.type):
        return slot
    slot = pc.if_else(pc.is_nan(slot), None, slot)
    is_exact = pc.less(pc.abs(slot), 2.0 ** (np.finfo(slot.type.to_pandas_dtype()).nmant + 1))
    if not pc.all(pc.and_(is_exact, pc.equal(slot, pc.floor(slot))), min_count=0).as_py():
        raise InputError("one of its columns holds fractions or rounded floats, which are no IDs.")
    return slot.cast(pa.int64())
