"""LO-FAR as a stage of a Spark ML Pipeline."""

from typing import Any, Self

from pyspark import keyword_only
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCols, HasLabelCol, HasWeightCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from lofar_spark.errors import InputError
from lofar_spark.estimator.flags import Flag
from lofar_spark.ranking.api import rank_frame
from lofar_spark.runs.record import FORMAT_VERSION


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
        return dataset.drop(*self.droppedFeatures)


class LoFarSelector(
    Estimator[LoFarSelectorModel], HasLabelCol, HasInputCols, HasWeightCol, _Saveable
):
    """Keeps the `budget` best ID and ID-list columns.

    `inputCols` are the candidates, which are otherwise found by type. `options` holds any other
    settings of `rank_features`. Features that the ranking could not judge are kept first.
    """

    budget = _param("budget", "how many features to keep", TypeConverters.toInt)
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
        ranking, plan = rank_frame(dataset, self.getOrDefault(self.options) | settings)

        rows = ranking.table.to_pylist()
        unjudged = {plan.columns.group} | {
            row["feature"] for row in rows if row["error"] or Flag.COVERAGE_SHIFT in row["flags"]
        }
        best_first = [row["feature"] for row in rows]
        places = budget - len(unjudged.intersection(best_first))
        dropped = [name for name in best_first if name not in unjudged][max(places, 0) :]
        if any(len(plan.fields[name].path) > 1 for name in dropped):
            raise InputError("LoFarSelector drops whole columns. Select struct fields out first.")
        kept = set(best_first).difference(dropped)
        selected = [name for name in best_first if name in kept]
        return LoFarSelectorModel()._set(selected=selected, dropped=dropped)
