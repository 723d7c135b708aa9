"""From a user's trained model to its tables and a ranking, and back to a pruned model."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection
from torchrec.modules.mc_modules import (
    DistanceLFU_EvictionPolicy,
    ManagedCollisionCollection,
    MCHManagedCollisionModule,
)

from lofar_spark import InputError, Run
from lofar_spark.cli.app import main as lofar_main
from lofar_spark.config.tables import load_tables
from lofar_spark.runs.selection import Selection
from lofar_spark.storage import Location
from lofar_training import hot_ids, prune, shuffle_importance, tables_of
from lofar_training.cli import main
from tests.histories import as_lists
from tests.made_runs import made_run, select
from tests.ranked_runs import written
from tests.training.own_model import (
    WEIGHTS,
    Recommender,
    batches_of,
    log_loss,
    loss_of,
    own_logs,
    trained,
)

SCORES = WEIGHTS | {"noise": 0.0, "noise_list": 0.0}


@pytest.fixture(scope="module")
def model(training):
    return trained(training)


@pytest.fixture
def run(tmp_path, model):
    return made_run(tmp_path, SCORES, tables=tables_of(model))


def table_bytes(model):
    """Those of the checkpoint's tables, with their maps and projections."""
    parts = r"embedding_bags|embeddings|maps|projections"
    return sum(
        own.nbytes for name, own in model.state_dict().items() if re.search(rf"\b({parts})\.", name)
    )


def bags(*tables, **options):
    configs = (EmbeddingBagConfig(*shape, feature_names=features) for *shape, features in tables)
    return EmbeddingBagCollection(list(configs), **options)


def test_the_command_prints_a_tables_file_of_the_models_bytes(model, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["tables", "tests.training.own_model:Recommender"])
    (tmp_path / "tables.yaml").write_text(capsys.readouterr().out)
    tables = load_tables(str(tmp_path / "tables.yaml"))
    assert tables == tables_of(model)
    assert sum(table.bytes for table in tables) == table_bytes(model)
    assert tables[1].features == ("item", "seen")


def test_a_wide_and_a_deep_table_of_one_feature_are_one_entry():
    both = nn.ModuleList([bags((90, 1, "wide", ["f"])), bags((90, 16, "deep", ["f", "g"]))])
    [table] = tables_of(both)
    assert (table.bytes, table.features, table.fixed) == (table_bytes(both), ("f", "g"), ("dim",))
    with pytest.raises(InputError, match="holds no EmbeddingBagCollection"):
        tables_of(nn.Linear(1, 1))


def test_shuffling_recovers_the_order_and_leaves_the_model_as_it_was(model, held_out, run):
    before = loss_of(model, held_out)
    found = shuffle_importance(model, iter(held_out), log_loss, run=str(run))
    assert found["feature"].tolist()[:4] == list(WEIGHTS)
    assert found["score"][4:].abs().max() < 0.002 < found["score"][3]
    assert (loss_of(model, held_out), model.training) == (before, True)
    assert select(run, budget=4, method="model_shuffle").keep == tuple(WEIGHTS)


def test_batches_of_one_user_each_do_not_hide_the_user(model):
    columns, labels = own_logs(20_000, seed=7)
    order = np.argsort(columns["user"][:, 0], kind="stable").reshape(-1, 20)
    order = np.random.default_rng(0).permutation(order)[:100].ravel()
    batches = batches_of({f: ids[order] for f, ids in columns.items()}, labels[order], 20)
    assert shuffle_importance(model, batches, log_loss)["feature"][0] == "user"


def test_with_nothing_dropped_no_prediction_changes(model, held_out, run):
    pruned = prune(model, select(run, budget=6))
    assert all(torch.equal(pruned(sparse), model(sparse)) for sparse, _ in held_out)
    assert pruned.state_dict().keys() == model.state_dict().keys()


def test_dropping_the_noise_costs_under_a_thousandth_with_no_retraining(
    model, training, held_out, run
):
    selection = select(run, budget=4)
    pruned = prune(model, selection, (sparse for sparse, _ in training[:20]))
    columns, labels = own_logs(20_000, seed=5)
    without_noise = batches_of({f: columns[f] for f in WEIGHTS}, labels)
    assert loss_of(pruned, without_noise) < 1.001 * loss_of(model, held_out)
    assert table_bytes(pruned) == selection.bytes_kept < table_bytes(model)


def test_a_dropped_sequence_gives_its_mean(model, training, held_out, run):
    pruned = prune(model, select(run, budget=5, drop="query"), [training[0][0]])
    sparse = held_out[0][0]
    mean = model.sequences(training[0][0])["query"].values().mean(0)
    assert torch.allclose(pruned.sequences(sparse)["query"].values(), mean, atol=1e-5)
    assert loss_of(model, held_out) < loss_of(pruned, held_out) < 0.6


def test_torchrecs_dlrm_runs_with_narrow_tables_and_learns_on(tmp_path):
    model = DLRM(bags((50, 16, "a", ["a"]), (50, 16, "b", ["b"])), 2, [16], [8, 1])
    for table in model.sparse_arch.embedding_bag_collection.embedding_bags.values():
        table.weight.data = torch.randn(50, 4) @ torch.randn(4, 16) / 10
    run = made_run(tmp_path, {"a": 0.1, "b": 0.1}, tables=tables_of(model))
    pruned = prune(model, selection := select(run, max_bytes="21%", shrink=True))
    inputs = (
        torch.ones(2, 2),
        KeyedJaggedTensor(["b", "a"], torch.arange(5), lengths=torch.tensor([1, 2, 0, 2])),
    )
    assert table_bytes(pruned) == selection.bytes_kept == table_bytes(model) / 8 + 2 * 4 * 16 * 4
    assert torch.allclose(pruned(*inputs), model(*inputs), atol=1e-3)
    pruned(*inputs).sum().backward()
    assert all(weights.grad is not None for weights in pruned.parameters())


def test_weights_on_ids_still_count_at_half_precision(tmp_path):
    model = bags((50, 4, "a", ["a"]), is_weighted=True)
    run = made_run(tmp_path, {"a": 0.1}, tables=tables_of(model))
    pruned = prune(model, select(run, max_bytes="50%", shrink=True))
    sparse = KeyedJaggedTensor(["a"], torch.arange(2), torch.tensor([3.0, 0.5]), torch.tensor([2]))
    assert pruned.collections[0].embedding_bag_configs()[0].data_type is DataType.FP16
    assert torch.allclose(pruned(sparse).values(), model(sparse).values(), atol=1e-3)


class Hashing(nn.Module):
    """It reverses the IDs, as a hash would scatter them, and takes a second input."""

    def __init__(self):
        super().__init__()
        self.bags = bags((1000, 4, "a", ["a"]))

    def forward(self, sparse, scale=1.0):
        hashed = KeyedJaggedTensor(["a"], 999 - sparse.values() % 1000, lengths=sparse.lengths())
        return scale * self.bags(hashed).values()


def ids_of(*ids, weights=None):
    return KeyedJaggedTensor(
        ["a"], torch.tensor(ids), weights, torch.ones(len(ids), dtype=torch.int64)
    )


def with_rows(model, rows, tmp_path):
    """A selection in which the model's one table keeps so many rows, and nothing else changes."""
    selection = select(made_run(tmp_path, {"a": 0.1}, tables=tables_of(model)), budget=1)
    (plan,) = selection.plan
    after = plan.before.model_copy(update={"rows": rows})
    return selection.model_copy(update={"plan": (plan.model_copy(update={"after": after}),)})


@pytest.mark.parametrize("loss", [None, lambda model, batch: model(batch, 2.0).sum()])
def test_the_rows_that_are_kept_are_those_that_reach_the_table(tmp_path, loss):
    model, sparse = Hashing(), ids_of(1, 2, 10**9 + 3)
    pruned = prune(model, with_rows(model, 11, tmp_path), [sparse], loss)
    assert hot_ids(pruned)["a"].tolist() == [996, 997, 998]
    assert torch.equal(pruned(sparse), model(sparse))


def test_ids_are_counted_after_managed_collision_modules(tmp_path):
    inner = bags((100, 4, "a", ["a"]))
    policy = DistanceLFU_EvictionPolicy()
    modules = {
        "a": MCHManagedCollisionModule(100, torch.device("cpu"), policy, eviction_interval=1)
    }
    collisions = ManagedCollisionCollection(modules, inner.embedding_bag_configs())
    model, sparse = (
        ManagedCollisionEmbeddingBagCollection(inner, collisions),
        ids_of(10**12, 10**9, 77_777),
    )
    model(sparse)
    pruned = prune(model.eval(), with_rows(model, 11, tmp_path), [sparse])
    assert torch.equal(pruned(sparse)[0].values(), model(sparse)[0].values())
    with pytest.raises(InputError, match="inside managed collision modules"):
        ManagedCollisionEmbeddingBagCollection(pruned._embedding_module, collisions)


def test_a_dropped_feature_gives_its_mean_under_position_weights(tmp_path):
    weights = PositionWeightedModuleCollection({"a": 2, "b": 2})
    weights.position_weights["b"].data = torch.tensor([3.0, -1.0])
    inner = bags((9, 4, "a", ["a"]), (9, 4, "b", ["b"]), is_weighted=True)
    model = FeatureProcessedEmbeddingBagCollection(inner, weights)
    sparse = KeyedJaggedTensor(["a", "b"], torch.arange(8), lengths=torch.full((4,), 2))
    run = made_run(tmp_path, {"a": 0.1, "b": 0.01}, tables=tables_of(model))
    pruned = prune(model, select(run, budget=1), [sparse])
    assert torch.allclose(pruned(sparse)["b"][0], model(sparse)["b"].mean(0))


def test_fused_tables_are_refused_by_name():
    configs = [EmbeddingBagConfig(9, 4, "f", feature_names=["f"])]
    fused = FusedEmbeddingBagCollection(configs, torch.optim.SGD, {"lr": 0.1})
    with pytest.raises(InputError, match="fast is a FusedEmbeddingBagCollection"):
        tables_of(nn.ModuleDict({"plain": bags((9, 4, "a", ["a"])), "fast": fused}))


@pytest.mark.slow
def test_the_example_in_the_docs_goes_from_a_model_to_a_pruned_one(
    spark, workers, model, training, held_out, tmp_path, monkeypatch
):
    columns, labels = own_logs(20_000)
    logs = pa.table({**{f: as_lists(ids) for f, ids in columns.items()}, "click": labels})
    written(logs, tmp_path / "logs" / "0.parquet")
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/guides/own-model.md").read_text()
    manual = manual.partition("## Training it at scale")[0]
    names = {"model": model, "build_model": Recommender, "training": training, "held_out": held_out}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", manual, re.S):
        if language == "python":
            exec(code, names)
            continue
        for command, *arguments in map(str.split, code.splitlines()):
            with pytest.raises(SystemExit) as ended:
                {"lofar": lofar_main, "lofar-train": main}[command](arguments)
            assert ended.value.code == 0

    pruned, loaded, selection = (
        names["pruned"],
        names["loaded"],
        Selection.read(Location.parse("RUN/selection.json")),
    )
    assert table_bytes(pruned) == selection.bytes_kept <= table_bytes(model) / 10
    assert loss_of(loaded, held_out) == loss_of(pruned, held_out) < 1.05 * loss_of(model, held_out)
    assert table_bytes(names["small"]) <= table_bytes(model) / 10
    assert torch.equal(pruned.top[0].weight, model.top[0].weight)
    assert hot_ids(pruned)["users"][:5].tolist() == [0, 1, 2, 3, 4]
    assert "Checked by a retrain" in Path(Run.open("RUN").report()).read_text()
    with pytest.raises(InputError, match="does not know its hot IDs"):
        prune(model, selection)(held_out[0][0])
