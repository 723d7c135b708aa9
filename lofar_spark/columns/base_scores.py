"""`--base-score`: the columns that hold the probabilities of the user's current model."""

from collections.abc import Sequence

from pyspark.sql import types as T

from lofar_spark.columns.fields import Fields
from lofar_spark.config.names import Names
from lofar_spark.errors import InputError, listed


def resolve_base_scores(
    entries: Sequence[str], labels: Sequence[str], fields: Fields
) -> dict[str, str]:
    """Each label's column. An entry is `LABEL=COL` or, if there is one label, just the column."""
    columns: dict[str, str] = {}
    for entry in entries:
        label, is_named, column = entry.partition("=")
        if is_named and not fields.names.find(entry):
            label = Names(labels, "label").one(label, "--base-score")
        elif len(labels) == 1:
            label, column = labels[0], entry
        else:
            raise InputError(
                f"--base-score {entry} could be meant for any of {listed(labels)}.\n"
                f"Say which label it predicts: --base-score '{labels[0]}={entry}'"
            )
        field = fields.named(column, "--base-score")
        if not isinstance(field.type, T.FractionalType):
            raise InputError(
                f"--base-score needs probabilities, but {field.name!r} is a "
                f"{field.type.simpleString()}."
            )
        if columns.setdefault(label, field.name) != field.name:
            raise InputError(f"--base-score gives label {label!r} two columns.")
    return columns
