import re
from pathlib import Path

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import functions as F

from lofar_spark import InputError, LoFarSelector, rank_features
from lofar_spark.runs.record import FORMAT_VERSION
from tests.ranked_runs import small_logs, written


@pytest.fixture
def frame(spark, tmp_path):
    return spark.read.parquet(str(written(small_logs(), tmp_path / "logs.parquet")))


def test_rank_features_gives_a_row_for_each_label_and_feature(frame):
    ranking = rank_features(frame, label=["click", "odd=noise % 2"], exclude="event").toPandas()
    assert ranking.query("label == 'click'")["feature"].tolist() == ["strong", "tags", "weak"]
    assert ranking["label"].value_counts().to_dict() == {"click": 3, "odd": 3}


def test_rank_features_refuses_an_unknown_setting_with_the_nearest(frame):
    with pytest.raises(InputError, match="Did you mean 'aggregate'"):
        rank_features(frame, label="click", agregate="max")


def test_a_dataframe_that_changes_between_reads_is_refused(frame):
    fickle = F.expr("reflect('java.util.UUID', 'randomUUID')")
    with pytest.raises(InputError, match="other rows when it was read again"):
        rank_features(frame.withColumn("token", fickle), label="click")


@pytest.mark.slow
def test_the_selector_prunes_in_a_pipeline_that_saves_and_loads(frame, tmp_path):
    selector = LoFarSelector(labelCol="click", budget=2, options={"key": "event", "k": 16})
    keep_most = SQLTransformer(statement="SELECT * FROM __THIS__ WHERE noise > 0")
    Pipeline(stages=[keep_most, selector]).save(str(tmp_path / "pipeline"))
    Pipeline.load(str(tmp_path / "pipeline")).fit(frame).save(str(tmp_path / "model"))

    model = PipelineModel.load(str(tmp_path / "model"))
    assert model.transform(frame).columns == ["event", "click", "strong", "tags", "price"]
    assert model.stages[1].selectedFeatures == ["strong", "tags"]
    assert model.stages[1].droppedFeatures == ["weak", "noise"]
    assert model.stages[1].getOrDefault("formatVersion") == FORMAT_VERSION


@pytest.mark.slow
def test_the_selector_drops_only_among_its_input_columns(frame):
    selector = LoFarSelector(labelCol="click", budget=5, inputCols=["weak", "noise"])
    assert selector.fit(frame).droppedFeatures == []
    assert selector.fit(frame, {selector.budget: 1}).droppedFeatures == ["noise"]


def test_the_selector_needs_a_budget(frame):
    with pytest.raises(InputError, match="budget"):
        LoFarSelector(labelCol="click").fit(frame)


@pytest.mark.parametrize("page", ["docs/guides/first-plan.md", "docs/reference/ranking.md"])
@pytest.mark.slow
def test_the_python_example_in_the_docs_runs(frame, page):
    (code,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / page).read_text(), re.S
    )
    names = {"df": frame}
    exec(code, names)
    assert "strong" in names["kept"]
    assert "pruned" not in names or "strong" in names["pruned"].columns
