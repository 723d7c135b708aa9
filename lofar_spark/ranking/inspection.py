"""`lofar inspect`: a quick look at an input's first rows, and a config to start from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

import pyarrow as pa
import yaml

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.preview import ColumnPreview, Guess, preview_column
from lofar_spark.columns.recipes import made_columns
from lofar_spark.columns.roles import choose_columns
from lofar_spark.columns.slots import Slots, slot_lists
from lofar_spark.config.rank import QUERY, ColumnSettings, InputSettings, InspectConfig
from lofar_spark.errors import InputError
from lofar_spark.ranking.plan import embeddings_in, fields_of
from lofar_spark.runs.record import Columns
from lofar_spark.sampling.readers import stored_column
from lofar_spark.scan.spark_reader import SparkReader
from lofar_spark.sources.inputs import open_source
from lofar_spark.sources.listing import list_input
from lofar_spark.sources.source import Source
from lofar_spark.spark.failures import explained
from lofar_spark.spark.session import Needs, spark_session
from lofar_spark.spark.spread import collect, map_partitions
from lofar_spark.storage import Location
from lofar_spark.store.survey import survey_of, to_survey

MAX_ROWS = 20_000
MAX_CELLS = 5_000_000
_ROWS_TO_SURVEY = 2000


@dataclass(frozen=True)
class Inspection:
    """`columns` are the roles with no label named. `previews` are from the first `rows_seen`."""

    rows: int | None
    rows_seen: int
    types: dict[str, str]
    columns: Columns
    previews: dict[str, ColumnPreview]
    slot_lists: dict[str, Slots]

    def guessed(self, guess: Guess) -> list[str]:
        slots = {name for own in self.slot_lists.values() for name in own.names}
        return [
            n for n, preview in self.previews.items() if preview.guess == guess and n not in slots
        ]


def inspect_input(config: InspectConfig) -> Inspection:
    listing = list_input(config, "auto")
    if config.write_config and Location.parse(config.write_config).exists():
        raise InputError(f"{config.write_config} exists already. Give another name, or remove it.")
    with (
        TemporaryDirectory() as scratch,
        explained(),
        spark_session(config.master, Needs.of(listing)) as spark,
    ):
        source, _ = open_source(spark, listing, config, None, Location(scratch))
        settings = ColumnSettings(list_separator=config.list_separator)
        fields, head = Fields(source, settings), source.frame.coalesce(1).limit(_ROWS_TO_SURVEY)
        reader = partial(SparkReader, head, {}, dict, stored=partial(stored_column, fields))
        surveys = {field.name: survey_of(field, head, reader) for field in to_survey(fields)}
        fields = fields_of(source, settings, surveys)
        columns = choose_columns(fields, {}, (), embeddings_in(surveys)).columns
        rows_seen, previews, slots = _previews(source, fields, columns)
    types = {name: fields[name].type.simpleString() for name in previews}
    inspection = Inspection(source.max_rows, rows_seen, types, columns, previews, slots)
    if config.write_config:
        Location.parse(config.write_config).write_bytes(_starting_config(inspection, config))
    return inspection


Found = tuple[int, dict[str, ColumnPreview], dict[str, Slots]]


def _previews(source: Source, fields: Fields, columns: Columns) -> Found:
    names, candidates = fields.with_keys([c.name for c in fields.columns]), set(columns.features)
    recipes, settings = {name: fields[name].recipe for name in names}, fields.settings
    paths = [column.path for column in fields.columns]

    def describe(batches: Iterable[pa.RecordBatch]) -> Iterator[Found]:
        if held := [batch for batch in batches if len(batch)]:
            table = pa.Table.from_batches(held)
            made = made_columns(recipes, dict(zip(paths, table.columns, strict=True)).__getitem__)
            previews = {
                name: preview_column(name, column, name in candidates, settings.format_of(name))
                for name, column in made.items()
            }
            stored = {name: own for name, own in made.items() if recipes[name].key is None}
            yield len(table), previews, slot_lists(stored)

    rows = source.frame.select([f.column.alias(str(i)) for i, f in enumerate(fields.columns)])
    head = rows.coalesce(1).limit(min(MAX_ROWS, MAX_CELLS // max(len(names), 1)))
    found: list[Found] = collect(map_partitions(head, describe))
    if not found:
        raise InputError("the input has no rows.")
    return found[0]


def _starting_config(inspection: Inspection, config: InspectConfig) -> bytes:
    outcomes, splits, times = (inspection.guessed(g) for g in ("outcome", "split", "time"))
    # Where the name does not say, a label is usually the first column or the last.
    binary, names = inspection.guessed("binary"), list(inspection.previews)
    label = (outcomes or [name for name in binary if name in (names[0], names[-1])] or binary)[:1]
    order = {"split": splits[0]} if splits else {"time": times[0]} if times else {}
    suspects = [*outcomes, *splits, *times[:1], *inspection.guessed("row ID")]
    keys = config.model_dump(
        mode="json", include=set(InputSettings.model_fields), exclude_defaults=True
    )
    if config.input == QUERY:
        del keys["input"]
    keys |= {"label": label, **order, "out": "runs/first"}
    keys["exclude"] = [name for name in suspects if name not in (*label, *order.values())]
    if columns := _proposed_columns(inspection):
        keys["columns"] = columns
    comment = (
        "# Guessed from the first rows and the columns' names. Check the label, and that\n"
        "# `exclude` holds every column that is not known before the outcome.\n"
    )
    return (comment + yaml.safe_dump({"rank": keys}, sort_keys=False, allow_unicode=True)).encode()


def _proposed_columns(inspection: Inspection) -> dict[str, dict[str, str]]:
    previews = inspection.previews.items()
    return {name: own.missing_settings for name, own in previews if own.missing_settings} | {
        name: {"from": slots.span} | ({"padding": "0"} if slots.is_padded else {})
        for name, slots in inspection.slot_lists.items()
    }
