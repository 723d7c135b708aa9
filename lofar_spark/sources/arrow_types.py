"""One spelling for the Arrow types that hold the same values, so that files can be compared."""

from collections.abc import Iterable

import pyarrow as pa

_PLAIN = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.date64(): pa.date32(),
}


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without its layout, which is also the way that Spark sees it in Parquet."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: plain_type(field.type) for field in kind})
    if pa.types.is_nested(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_duration(kind):
        return pa.int64()
    return _PLAIN.get(kind, kind)


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType | None:
    """A type that holds the values of all of these, if there is one."""
    schemas = [pa.schema({"value": plain_type(kind)}) for kind in kinds]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None
