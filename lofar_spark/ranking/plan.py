"""Checks settings against a source, all at once, and says what will be ranked and how."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import types as T

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.labels import resolve_base_scores
from lofar_spark.columns.roles import choose_columns
from lofar_spark.columns.types import id_type, is_vector
from lofar_spark.columns.value_checks import Check, value_checks
from lofar_spark.config.rank import ColumnSettings, RankConfig, RankSettings
from lofar_spark.config.tables import Table, load_tables
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.runs.record import Audit, Columns, FeederChoice
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sources.source import Source
from lofar_spark.store.survey import MAX_KEYS, Survey


@dataclass(frozen=True)
class Plan:
    keys: RowKeys
    fields: Fields
    columns: Columns
    tables: tuple[Table, ...]
    base_scores: dict[str, str]
    warnings: tuple[str, ...]

    @property
    def value_checks(self) -> dict[str, Check]:
        return value_checks(self.fields, self.columns, self.base_scores.values())


def make_plan(
    source: Source, settings: RankConfig, surveys: Mapping[str, Survey], audit: Audit
) -> Plan:
    """`surveys` are those of the source's maps of features and of its vectors."""
    fields, problems, reserved = fields_of(source, settings, surveys), Problems(), {}
    tables = load_tables(settings.tables) if settings.tables else ()
    with problems.collecting():
        keys = RowKeys.resolve(source, fields, settings)
        reserved = _reserved(keys)
        labels = [label.name for label in keys.labels]
        base_scores = resolve_base_scores(settings.base_score, labels, fields)
        reserved |= dict.fromkeys(base_scores.values(), "it is the base score")
    with problems.collecting():
        restating = dict.fromkeys(audit.restating_time, "it only restates the time")
        choice = choose_columns(fields, reserved, tables, embeddings_in(surveys) | restating)
        _check_candidates(choice.columns, fields, settings)
    try:
        problems.raise_any()
    except InputError as error:
        raise InputError(f"{error}\n{source.reading_hint}".strip()) from None
    too_many = [
        f"{name!r} has more than {MAX_KEYS:,} keys, so they are ranked as its IDs, and not as "
        "features. If that is right, say `values: ignored` for it in rank.columns."
        for name, survey in surveys.items()
        if survey.keys is None
        and name in choice.columns.features
        and not is_vector(fields[name].type)
    ]
    group = keys.named.get("group")
    columns = choice.columns.model_copy(update={"group": group and group.name})
    return Plan(keys, fields, columns, choice.tables, base_scores, (*choice.warnings, *too_many))


def fields_of(source: Source, settings: ColumnSettings, surveys: Mapping[str, Survey]) -> Fields:
    keys = {name: survey.keys for name, survey in surveys.items() if survey.keys is not None}
    return Fields(source, settings, keys)


def embeddings_in(surveys: Mapping[str, Survey]) -> dict[str, str]:
    reason = "its vectors have no zeros, so they are embeddings and not IDs"
    return {name: reason for name, survey in surveys.items() if survey.is_embedding}


def choose_feeder(source: Source, wanted: Literal["auto", "direct", "spark"]) -> FeederChoice:
    if wanted == "direct" and source.files is None:
        raise InputError(f"--feeder direct cannot be used: {source.reason}.")
    if wanted != "auto":
        return FeederChoice(name=wanted, reason="--feeder asks for it")
    return FeederChoice(name="spark" if source.files is None else "direct", reason=source.reason)


def _reserved(keys: RowKeys) -> dict[str, str]:
    reserved = {
        field.name: f"it is the {option}"
        for option, field in keys.named.items()
        if option != "group"
    }
    for label in keys.labels:
        reserved |= dict.fromkeys(label.reads, "a label reads it")
    return reserved


def _check_candidates(columns: Columns, fields: Fields, settings: RankSettings) -> None:
    if not columns.features:
        raise InputError(
            "there is no feature to rank: no column of integers or strings, or lists of them, "
            "is left.\n`lofar inspect` shows each column's role, and --features can name others."
        )
    if settings.neighbors == "id":
        kinds = {name: id_type(fields[name].type) for name in columns.features}
        if texts := [
            n for n, kind in kinds.items() if isinstance(kind, T.StringType | T.BinaryType)
        ]:
            raise InputError(
                f"'neighbors: id' needs integer IDs, unlike those of {listed(texts)}.\n"
                "Exclude those features, or use 'neighbors: frequency'."
            )
