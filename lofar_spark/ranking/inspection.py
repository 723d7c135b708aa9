"""`lofar inspect`: a quick look at an input's first rows, and a config to start from."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import pyarrow as pa
import yaml

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.preview import ColumnPreview, Guess, preview_column
from lofar_spark.columns.roles import choose_columns
from lofar_spark.config.rank import ColumnSettings, InputSettings, InspectConfig
from lofar_spark.errors import InputError
from lofar_spark.runs.record import Columns
from lofar_spark.sources.inputs import open_source
from lofar_spark.sources.listing import list_input
from lofar_spark.sources.source import Source
from lofar_spark.spark.failures import explained
from lofar_spark.spark.session import Needs, spark_session
from lofar_spark.storage import Location

MAX_ROWS = 20_000
MAX_CELLS = 5_000_000


@dataclass(frozen=True)
class Inspection:
    """`columns` are the roles with no label named. `previews` are from the first `rows_seen`."""

    rows: int | None
    rows_seen: int
    types: dict[str, str]
    columns: Columns
    previews: dict[str, ColumnPreview]

    def guessed(self, guess: Guess) -> list[str]:
        return [name for name, preview in self.previews.items() if preview.guess == guess]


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
        fields = Fields(source)
        columns = choose_columns(fields, {}, ColumnSettings(), ()).columns
        rows_seen, previews = _previews(source, fields, columns, config.list_separator)
    types = {field.name: field.type.simpleString() for field in fields.columns}
    inspection = Inspection(source.max_rows, rows_seen, types, columns, previews)
    if config.write_config:
        Location.parse(config.write_config).write_bytes(_starting_config(inspection, config))
    return inspection


def _previews(
    source: Source, fields: Fields, columns: Columns, separator: str | None
) -> tuple[int, dict[str, ColumnPreview]]:
    names, candidates = [field.name for field in fields.columns], set(columns.features)

    def describe(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if held := [batch for batch in batches if len(batch)]:
            table = pa.Table.from_batches(held)
            previews = {
                name: preview_column(name, column, name in candidates, separator)
                for name, column in zip(names, table.columns, strict=True)
            }
            yield pa.record_batch({"found": [pickle.dumps((len(table), previews))]})

    rows = source.frame.select([f.column.alias(str(i)) for i, f in enumerate(fields.columns)])
    head = rows.coalesce(1).limit(min(MAX_ROWS, MAX_CELLS // max(len(names), 1)))
    found = head.mapInArrow(describe, "found binary").collect()
    if not found:
        raise InputError("the input has no rows.")
    rows_seen, previews = pickle.loads(found[0][0])
    return rows_seen, previews


def _starting_config(inspection: Inspection, config: InspectConfig) -> bytes:
    outcomes, splits, times = (inspection.guessed(g) for g in ("outcome", "split", "time"))
    label = (outcomes or inspection.guessed("binary"))[:1]
    order = {"split": splits[0]} if splits else {"time": times[0]} if times else {}
    suspects = [*outcomes, *splits, *times[:1], *inspection.guessed("row ID")]
    keys = config.model_dump(
        mode="json", include=set(InputSettings.model_fields), exclude_defaults=True
    )
    keys |= {"label": label, **order, "out": "runs/first"}
    keys["exclude"] = [name for name in suspects if name not in (*label, *order.values())]
    comment = (
        "# Guessed from the first rows and the columns' names. Check the label, and that\n"
        "# `exclude` holds every column that is not known before the outcome.\n"
    )
    return (comment + yaml.safe_dump({"rank": keys}, sort_keys=False, allow_unicode=True)).encode()
