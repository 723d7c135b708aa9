"""Reads TFRecord files of `tf.Example`, which have no schema."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c

from lofar_spark.errors import InputError
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.source import check_width

_TYPES = {"int64_list": pa.int64(), "float_list": pa.float32(), "bytes_list": pa.binary()}
_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 4
_RECORDS_IN_A_BLOCK = 16_384

# On the wire, an Example is a SequenceExample that has only its context, and a map is a list of
# entries.
_SCHEMA = """
name: "example.proto"
message_type {
  name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Integers"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Integers" oneof_index: 0 }
}
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "Entry" }
}
message_type {
  name: "SequenceExample"
  field { name: "context" number: 1 type_name: "Features" }
  field { name: "feature_lists" number: 2 type: TYPE_BYTES }
}
"""
# The descriptor pool is our own, so that TensorFlow can load too.
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
SequenceExample = message_factory.GetMessageClass(_pool.FindMessageTypeByName("SequenceExample"))


def schema_of(files: Sequence[StoredFile]) -> pa.Schema:
    """A feature is a list if any record has several of its values, and text if all are UTF-8."""
    kinds: dict[str, pa.DataType] = {}
    lists, not_text = set(), set()
    for file in files:
        for _, block in _blocks(file):
            for name, column in block.items():
                kind = column.type.value_type
                if kinds.setdefault(name, kind) != kind:
                    raise _mixed(file, name)
                if pc.max(column.value_lengths()).as_py() > 1:
                    lists.add(name)
                if kind == pa.binary() and not _is_text(column.values):
                    not_text.add(name)
            check_width(len(kinds), file.location)
    if not kinds:
        raise InputError(f"{files[0].location} has no tf.Example with a feature.")
    kinds |= {n: pa.string() for n, k in kinds.items() if k == pa.binary() and n not in not_text}
    return pa.schema({n: pa.list_(kinds[n]) if n in lists else kinds[n] for n in sorted(kinds)})


def examples_in(schema: pa.Schema, file: StoredFile) -> Iterator[pa.Table]:
    def conformed(lists: pa.Array, kind: pa.DataType) -> pa.Array:
        return (lists if pa.types.is_list(kind) else pc.list_element(lists, 0)).cast(kind)

    yield schema.empty_table()
    for rows, block in _blocks(file):
        columns = [
            conformed(block[c.name], c.type) if c.name in block else pa.nulls(rows, c.type)
            for c in schema
        ]
        yield pa.table(columns, schema)


def _blocks(file: StoredFile) -> Iterator[tuple[int, dict[str, pa.Array]]]:
    """Each block's number of records, and a column of lists for each feature that has a value."""
    examples = _examples(file)
    while block := list(islice(examples, _RECORDS_IN_A_BLOCK)):
        columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(block))
        kinds: dict[str, str] = {}
        for row, features in enumerate(block):
            for name, feature in features.items():
                kind = feature.WhichOneof("kind")
                if kind and (values := getattr(feature, kind).value):
                    if kinds.setdefault(name, kind) != kind:
                        raise _mixed(file, name)
                    columns[name][row] = values[:]
        yield len(block), {n: pa.array(columns[n], pa.list_(_TYPES[k])) for n, k in kinds.items()}


def _examples(file: StoredFile) -> Iterator[Any]:
    """A record is its length and its bytes, each followed by a checksum."""

    def checked(size: int, may_end: bool = False) -> bytes:
        data, checksum = stream.read(size), stream.read(_CHECKSUM_BYTES)
        if (data or not may_end) and checksum != _masked_crc(data):
            raise DecodeError
        return bytes(data)

    with pa.input_stream(file.location.open(), file.compression, 1 << 20) as stream:
        for number in count(1):
            try:
                if not (length := checked(_LENGTH_BYTES, may_end=True)):
                    return
                example = SequenceExample.FromString(checked(int.from_bytes(length, "little")))
            except (DecodeError, OSError):
                raise InputError(
                    f"{file.location} cannot be read as TFRecord, at record {number:,}.\nIt is cut "
                    "short or damaged, holds no tf.Example, or is compressed and lacks a suffix "
                    "such as .gz."
                ) from None
            if example.feature_lists:
                raise InputError(
                    f"{file.location} holds tf.SequenceExample, and only tf.Example is read."
                )
            yield {entry.key: entry.value for entry in example.context.feature}


def _masked_crc(data: bytes) -> bytes:
    """TFRecord rotates a CRC-32C and adds a constant to it."""
    crc = crc32c(data)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(_CHECKSUM_BYTES, "little")


def _is_text(values: pa.Array) -> bool:
    with suppress(pa.ArrowInvalid):
        values.cast(pa.string())
        return True
    return False


def _mixed(file: StoredFile, name: str) -> InputError:
    return InputError(f"{file.location} gives {name!r} another type than an earlier record does.")
