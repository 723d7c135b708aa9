"""The conditions of `--segment`."""

import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.errors import InputError
from lofar_spark.sources.source import refused_as

_NAMED = re.compile(r"\s*([\w-]+)\s*=(?!=)(.+)", re.DOTALL)


def parse_segments(texts: Sequence[str], frame: DataFrame) -> dict[str, Column]:
    """Each segment's condition, in name order. A row for which it is null is outside."""
    conditions = {}
    for text in texts:
        if not (named := _NAMED.fullmatch(text)):
            raise InputError(f"a segment needs a name: --segment 'NAME={text}'")
        name = named[1]
        with refused_as(f"segment {name!r} cannot be computed"):
            condition = F.expr(named[2])
            kind = frame.select(condition).schema[0].dataType
        if not isinstance(kind, T.BooleanType):
            raise InputError(
                f"segment {name!r} has type {kind.simpleString()}, but must be true or false.\n"
                "Give a name and then a condition: --segment 'new=register_days < 60'"
            )
        if name in conditions:
            raise InputError(f"two segments are called {name!r}.")
        conditions[name] = F.coalesce(condition, F.lit(False))
    return dict(sorted(conditions.items()))
