"""Reads a command's section from a YAML file, and lays its flags over it."""

from collections.abc import Container, Mapping
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from lofar_spark.errors import InputError, suggestion
from lofar_spark.storage import Location

SECTIONS = (
    *("plan", "demo", "inspect", "rank", "prepare"),
    *("model", "train_rank", "measure", "retrain"),
    *("select", "explain", "costs", "report", "diff"),
)
MAX_FILE_BYTES = 5_000_000


class Section(BaseModel):
    """Settings that are checked once, and then never change."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


S = TypeVar("S", bound=BaseModel)


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _comma_separated(value: object) -> object:
    entries = _one_or_many(value)
    if not isinstance(entries, list | tuple):
        return entries
    return [part.strip() for entry in entries for part in str(entry).split(",") if part.strip()]


Entries = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
"""One text or a list of them. Commas stay, since a column's name or an expression may hold one."""

CommaSeparated = BeforeValidator(_comma_separated)
"""Annotates a tuple that may also be written as `a,b,c`."""


def load_section(model: type[S], section: str, file: str | None, **flags: object) -> S:
    """A command's settings."""
    return validated(model, section_keys(model.model_fields, section, file, flags), section)


def section_keys(
    known: Container[str], section: str, file: str | None, flags: Mapping[str, object]
) -> dict[str, Any]:
    """A section's keys under its flags. A flag that is None, or an empty list, was not given."""
    document = read_yaml(file) if file else None
    document = {} if document is None else document
    if not isinstance(document, dict):
        raise InputError(f"{file} must hold sections, such as '{section}:', with keys below each.")
    for name in map(str, document):
        if name not in SECTIONS:
            hint = suggestion(name, SECTIONS) or f" The sections are {', '.join(SECTIONS)}."
            if name in known:
                hint = f" Indent it below '{section}:'."
            raise InputError(f"{file} has an unknown section {name!r}.{hint}")
    keys = document.get(section) or {}
    if not isinstance(keys, dict):
        raise InputError(f"section {section!r} of {file} must hold keys and their values.")
    keys = {name: value for name, value in keys.items() if value is not None or name not in known}
    return keys | {name: value for name, value in flags.items() if value not in (None, [], ())}


def validated(model: type[S], values: Mapping[str, Any], place: str) -> S:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = (_explain(model, details, place) for details in error.errors())
        raise InputError("\n".join(dict.fromkeys(messages))) from None


def read_yaml(file: str) -> object:
    location = Location.parse(file)
    info = location.info()
    if not info.is_file:
        raise InputError(f"there is no file at {file}.")
    if info.size > MAX_FILE_BYTES:
        raise InputError(f"{file} has {info.size:,} bytes, and the limit is {MAX_FILE_BYTES:,}.")
    try:
        return yaml.load(location.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply to be a config.") from None


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to convert.

    YAML would read the columns `no`, `007` and `2024-01-01` as a boolean, a number and a date.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats {key.value!r}.")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def _explain(model: type[BaseModel], details: ErrorDetails, place: str) -> str:
    key = ".".join([place, *map(str, details["loc"])])
    if details["type"] == "extra_forbidden":
        return f"unknown key {key!r}.{suggestion(str(details['loc'][-1]), _keys_of(model))}"
    if details["type"] == "missing":
        return f"{key} is needed, and was not given."
    return f"{key}: {details['msg'].removeprefix('Value error, ')}"


def _keys_of(annotation: object) -> list[str]:
    if isinstance(annotation, type(BaseModel)) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return [*fields, *(key for field in fields.values() for key in _keys_of(field.annotation))]
    return [key for argument in get_args(annotation) for key in _keys_of(argument)]
