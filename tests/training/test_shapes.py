"""Weighted lists, keys of maps and labels that are not 0 or 1, from the logs to a retrain."""

import pandas as pd
import pytest
import torch

from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_training.batches import Batches
from lofar_training.trainer import Trainer
from tests.ranked_runs import in_files
from tests.shaped_logs import shaped_logs
from tests.training.planted import SMALL_MODEL, prepared, task_of

pytestmark = pytest.mark.usefixtures("workers")


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_a_weighted_list_pools_its_weighted_vectors(tmp_path, workers, optimizer, pooling):
    logs = shaped_logs(300)
    columns = {name: logs[name] for name in ("clean", "weighted")}
    shards = prepared(tmp_path, columns, {"click": logs["click"]}, weighted=("weighted",))
    task = task_of(shards, workers, embedding_optimizer=optimizer, pooling=pooling)
    batch, embeddings = next(Batches(task, Split.TEST).one_pass(8)), Trainer(task).model.embeddings
    with torch.no_grad():
        pooled = embeddings(batch.sparse)
    for place, lists in enumerate(batch.sparse.to_dict().values()):
        table, lengths = embeddings.local_weights()[place], lists.lengths().tolist()
        rows = (table[lists.values().long()] * lists.weights()[:, None]).split(lengths)
        expected = torch.stack([getattr(own, pooling)(0) for own in rows])
        torch.testing.assert_close(pooled[:, place], expected)
    logged = [dict(logs["weighted"][row].as_py()) for row in batch.rows.tolist()]
    ratios = lists.weights()[::2] / lists.weights()[1::2]
    assert ratios.tolist() == pytest.approx([row[1] / row[2] for row in logged])


@pytest.mark.slow
@pytest.mark.parametrize("feeder", ["direct", "spark"])
def test_a_retrain_on_every_row_gains_from_weights_and_keys(
    ranked, lofar, lofar_train, tmp_path, feeder
):
    run = ranked(
        in_files(shaped_logs(20_000), tmp_path / "logs", 2),
        label=["click", "rate=share(clicks, impressions)", "time=amount(watch)"],
        features="lists,weighted_lists,slots",
        columns={"slots": {"from": "slot1..slot9", "padding": 0}},
        sample=6000,
        feeder=feeder,
    )
    assert lofar("prepare", run.path, "--rows=all").status == 0
    assert Shards.of(RunFolder.at(run.path)).manifest.mixed.labels["time"].positive_rate == (
        pytest.approx(0.5, abs=0.02)
    )
    (tmp_path / "keep.txt").write_text("lists.35\n")
    model = SMALL_MODEL | {"max_epochs": 4}
    assert lofar_train("retrain", run.path, "--selection", tmp_path / "keep.txt", model=model) == 0
    nes = pd.read_parquet(run.path / "retrains.parquet").pivot(
        index="label", columns="method", values="ne"
    )
    assert (nes["dense_only"] - nes["selection"] > 0.03).all()
    assert (nes["selection"] - nes["all_features"] > 0.03).all()

    assert lofar_train("rank", run.path, "--methods", "lasso,shuffle", model=model) == 0
    for method in ("lasso", "shuffle"):
        for _, rows in run.ranking(method).groupby("label"):
            assert "weighted_lists.a" in rows["feature"].tolist()[:2]
