"""LO-FAR as a stage of a Spark ML Pipeline."""

from typing import Any

from pyspark import keyword_only
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCols, HasLabelCol, HasWeightCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from typing_extensions import Self

from lofar_spark.columns.types import is_list_of_lists, is_vector
from lofar_spark.errors import InputError
from lofar_spark.ranking.api import ranked_by
from lofar_spark.runs.record import FORMAT_VERSION
from lofar_spark.runs.searches import INCREMENTAL
from lofar_spark.sources.source import column_at


def _param(name: str, doc: str, convert: Any) -> Param[Any]:
    return Param(Params._dummy(), name, doc, convert)


class _Saveable(Params, DefaultParamsReadable[Any], DefaultParamsWritable):
    formatVersion = _param("formatVersion", "the format of a saved stage", TypeConverters.toInt)

    def __init__(self) -> None:
        super().__init__()
        self._set(formatVersion=FORMAT_VERSION)


class LoFarSelectorModel(Model, _Saveable):
    """Drops the candidates that were not selected, and leaves all other columns as they are."""

    selected = _param("selected", "the features to keep, best first", TypeConverters.toListString)
    dropped = _param("dropped", "the features to drop, best first", TypeConverters.toListString)

    @property
    def selectedFeatures(self) -> list[str]:
        return list(self.getOrDefault(self.selected))

    @property
    def droppedFeatures(self) -> list[str]:
        return list(self.getOrDefault(self.dropped))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        dropped = self.droppedFeatures
        for column in dataset.schema:
            prefix = f"{column.name}."
            keys = [name.removeprefix(prefix) for name in dropped if name.startswith(prefix)]
            if keys and isinstance(column.dataType, T.MapType):
                dataset = dataset.withColumn(column.name, _without(column.name, keys))
        return dataset.drop(*dropped)


def _without(column: str, keys: list[str]) -> Column:
    return F.map_filter(column_at((column,)), lambda key, _: ~key.cast("string").isin(keys))


def _left_alone(dataset: DataFrame, excluded: str | list[str]) -> list[str]:
    """Later stages of a pipeline need its vectors, so those are candidates only if named."""
    others = [
        c.name for c in dataset.schema if is_vector(c.dataType) or is_list_of_lists(c.dataType)
    ]
    return [*([excluded] if isinstance(excluded, str) else excluded), *others]


class LoFarSelector(
    Estimator[LoFarSelectorModel], HasLabelCol, HasInputCols, HasWeightCol, _Saveable
):
    """Keeps the `budget` best ID and ID-list columns, as `method` ranks them.

    `inputCols` are the candidates, which are otherwise found by type. `options` holds any other
    settings of `rank_features`. Features that the ranking could not judge are kept first.
    """

    budget = _param("budget", "how many features to keep", TypeConverters.toInt)
    method = _param("method", "joint (the default), lofar or coverage", TypeConverters.toString)
    options = _param("options", "more settings of rank_features", dict)

    @keyword_only
    def __init__(
        self,
        *,
        labelCol: str = "label",
        budget: int | None = None,
        inputCols: list[str] | None = None,
        weightCol: str | None = None,
        options: dict[str, Any] | None = None,
        method: str | None = None,
    ) -> None:
        super().__init__()
        self._setDefault(options={})
        self.setParams(**self._input_kwargs)  # type: ignore[attr-defined]

    def setParams(self, **params: Any) -> Self:
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def _fit(self, dataset: DataFrame) -> LoFarSelectorModel:
        if not self.isSet(self.budget) or (budget := self.getOrDefault(self.budget)) < 1:
            raise InputError("LoFarSelector needs a budget of at least 1 feature.")
        named = {"label": "labelCol", "features": "inputCols", "weight": "weightCol"}
        settings = {key: self.getOrDefault(p) for key, p in named.items() if self.isDefined(p)}
        settings = self.getOrDefault(self.options) | settings
        if not (settings.get("features") or settings.get("tables")):
            settings["exclude"] = _left_alone(dataset, settings.get("exclude", ()))
        # A stage of format 1 had no other method than `lofar`. One of format 2 stored its default.
        method = self.getOrDefault(self.method) if self.isDefined(self.method) else None
        method = method or ("lofar" if self.getOrDefault(self.formatVersion) == 1 else None)
        if method == INCREMENTAL:
            raise InputError(f"{INCREMENTAL} says only what is worth adding, and cannot prune.")
        with ranked_by(dataset, method, settings.pop("out", None), settings) as (ranking, outcome):
            best_first = list(dict.fromkeys(ranking.table["feature"].to_pylist()))

        plan = outcome.context.plan
        unjudged = {plan.columns.group, *outcome.scores.failed, *outcome.record.audit.doubts}
        places = budget - len(unjudged.intersection(best_first))
        dropped = [name for name in best_first if name not in unjudged][max(places, 0) :]
        if any(len(plan.fields[name].path) > 1 or plan.fields[name].members for name in dropped):
            raise InputError(
                "LoFarSelector drops whole columns, or keys of maps. Make each struct field and "
                "each joined list a column first."
            )
        kept = set(best_first).difference(dropped)
        selected = [name for name in best_first if name in kept]
        return LoFarSelectorModel()._set(selected=selected, dropped=dropped)
