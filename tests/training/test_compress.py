"""`compress` on a trained model, and what TorchRec can do with the result."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint
from torch import nn
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
)
from torchrec.fx import symbolic_trace
from torchrec.inference.modules import quantize_inference_model

from lofar_spark import InputError
from lofar_training import CompressedPlan, compress, hot_ids, prune, tables_of
from tests.made_runs import made_run, select
from tests.production.processes import completed
from tests.training.own_model import (
    IDS,
    Recommender,
    batches_of,
    log_loss,
    loss_of,
    own_logs,
    stored_bytes,
    trained,
)

UNUSED = 4_000


@pytest.fixture(scope="module")
def model(training):
    return trained(training, UNUSED)


@pytest.fixture(scope="module")
def compressed(model, held_out, training):
    return compress(model, held_out, log_loss, max_bytes="2%", inputs=training[:50])


def test_the_limit_holds_for_the_checkpoint_and_the_stated_cost_for_new_rows(model, compressed):
    small, plan = compressed
    assert stored_bytes(small) == plan.bytes <= 0.02 * stored_bytes(model)
    test = batches_of(*own_logs(50_000, seed=9))
    assert loss_of(small, test) / loss_of(model, test) - 1 == pytest.approx(
        plan.rise.value, abs=0.002
    )
    assert plan.rise.value < 0.002
    assert (model.training, small.training) == (True, True)


def test_unused_rows_go_first_and_the_simple_plans_are_set_beside_it(compressed):
    small, plan = compressed
    assert plan.unused_rows["users"] == UNUSED
    assert hot_ids(small)["users"].max() < IDS["user"]
    others = {own.name: own for own in plan.alternatives}
    assert list(others) == [
        "one width for all",
        "one precision for all",
        "hashing",
        "unused rows only",
    ]
    assert others["hashing"].bytes <= 0.02 * plan.bytes_before < others["unused rows only"].bytes
    assert others["hashing"].rise.interval[0] > plan.rise.interval[1]
    assert "4,000 of 4,560 rows were never looked up in the 25,000 examples" in str(plan)


def test_the_batches_that_state_the_cost_do_not_choose_the_plan(
    model, held_out, training, compressed
):
    flipped = [
        (sparse, labels if n % 2 == 0 else 1 - labels)
        for n, (sparse, labels) in enumerate(held_out)
    ]
    _, plan = compress(model, flipped, log_loss, max_bytes="2%", inputs=training[:50])
    assert (plan.tables, plan.rise != compressed[1].rise) == (compressed[1].tables, True)


def test_a_limit_on_the_loss_is_held_to_or_the_plan_says_that_it_is_not(model, held_out, training):
    roomy, tight = (
        compress(model, held_out, log_loss, max_loss=limit, inputs=training[:50])[1]
        for limit in ("20%", "0.3%")
    )
    assert roomy.bytes < tight.bytes < 0.05 * tight.bytes_before
    assert (roomy.rise.interval[1] < 0.2, tight.inconclusive) == (True, False)
    assert "Inconclusive" in str(roomy.model_copy(update={"goal": tight.goal}))


@pytest.mark.parametrize(
    ("batches", "limits", "cause"),
    [
        (40, {}, "one limit"),
        (40, {"max_loss": 0.05}, "with its sign"),
        (5, {"max_bytes": "10%"}, "at least 16 held-out batches"),
        (40, {"max_bytes": 10}, "even with every table dropped"),
    ],
)
def test_what_cannot_be_done_is_refused(model, held_out, batches, limits, cause):
    with pytest.raises(InputError, match=cause):
        compress(model, held_out[:batches], log_loss, **limits)


def test_its_checkpoint_loads_into_a_model_that_is_built_with_no_weights(
    compressed, held_out, tmp_path
):
    small, plan = compressed
    plan.save(tmp_path / "plan.json")
    torch.save(small.state_dict(), file := io.BytesIO())
    with torch.device("meta"):
        empty = Recommender(UNUSED)
    loaded = prune(empty, CompressedPlan.load(tmp_path / "plan.json")).to_empty(device="cpu")
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(loaded(held_out[0][0]), small(held_out[0][0]))
    with pytest.raises(InputError, match="another model: 'users' differ"):
        prune(Recommender(), plan)


@pytest.mark.parametrize(
    ("optimizer", "is_sparse"),
    [(torch.optim.Adam, False), (torch.optim.Adagrad, False), (torch.optim.Adagrad, True)],
)
def test_tables_of_half_precision_can_be_fine_tuned(
    compressed, training, held_out, optimizer, is_sparse
):
    small, plan = compressed
    assert torch.float16 in plan.weight_dtypes.values()
    tuned = prune(Recommender(UNUSED), plan)
    tuned.load_state_dict(small.state_dict())
    for table in (own for own in tuned.modules() if isinstance(own, nn.EmbeddingBag)):
        table.sparse = is_sparse
    steps = optimizer(tuned.parameters(), 0.001)
    for batch in training[:30]:
        steps.zero_grad()
        log_loss(tuned, batch).backward()
        steps.step()
    assert loss_of(small, held_out) != loss_of(tuned, held_out) < 1.005 * loss_of(small, held_out)


def test_fx_can_trace_it(compressed, held_out):
    small, sparse = compressed[0], held_out[0][0]
    assert torch.equal(symbolic_trace(small)(sparse), small(sparse))


class Wide(nn.Module):
    """Each example reads its own one of 64 dimensions, so no narrower table can serve."""

    def __init__(self):
        super().__init__()
        self.bags = EmbeddingBagCollection(
            [EmbeddingBagConfig(2_000, 64, "a", feature_names=["a"])]
        )
        self.bags.embedding_bags["a"].weight.data.normal_(
            generator=torch.Generator().manual_seed(1)
        )

    def forward(self, sparse):
        vectors = self.bags(sparse).values()
        return vectors[torch.arange(len(vectors)), torch.arange(len(vectors)) % 64]


def test_a_plan_for_serving_has_the_bytes_and_the_cost_of_the_quantised_model():
    random, model = torch.Generator().manual_seed(0), Wide()
    ids = torch.randint(2_000, (40, 500), generator=random)
    inputs = [KeyedJaggedTensor(["a"], own, lengths=torch.ones_like(own)) for own in ids]
    with torch.no_grad():
        held_out = [
            (own, torch.bernoulli(model(own).sigmoid(), generator=random)) for own in inputs
        ]
    small, plan = compress(model, held_out, log_loss, max_bytes="20%", serving=True)
    assert {torch.qint8, torch.quint4x2, torch.quint2x4} & set(plan.weight_dtypes.values())
    floats = loss_of(small, held_out)
    served = quantize_inference_model(small, per_table_weight_dtype=plan.weight_dtypes)
    assert loss_of(served, held_out) == pytest.approx(floats, rel=1e-3)
    kernels = [own for own in served.modules() if hasattr(own, "weights_host")]
    others = [
        own
        for name, own in served.state_dict().items()
        if name.endswith(("bits", "ranks", "constants")) or ".projections." in name
    ]
    held = sum(own.weights_host.nbytes for own in kernels) + sum(own.nbytes for own in others)
    # FBGEMM begins each table on a cache line.
    assert plan.bytes <= held < plan.bytes + 128 * len(plan.tables)


def test_batches_of_a_variable_size_read_the_same_rows(compressed):
    bags, keys = compressed[0].bags, ["user", "item", "seen", "noise", "noise_list"]
    unique = [
        np.array([7, 3, 300]),
        np.array([5, 9]),
        np.array([1, 2, 3, 4]),
        np.array([0]),
        np.array([8]),
    ]
    inverse = np.array([[2, 0, 1, 0], [1, 1, 0, 0], [3, 2, 1, 0], [0] * 4, [0] * 4])
    whole = np.concatenate([ids[own] for ids, own in zip(unique, inverse, strict=True)])
    plain = KeyedJaggedTensor(keys, torch.tensor(whole), lengths=torch.ones(20, dtype=torch.int64))
    variable = KeyedJaggedTensor(
        keys,
        torch.tensor(np.concatenate(unique)),
        lengths=torch.ones(11, dtype=torch.int64),
        stride_per_key_per_rank=[[len(ids)] for ids in unique],
        inverse_indices=(keys, torch.tensor(inverse)),
    )
    assert torch.equal(bags(variable).values(), bags(plain).values())


@pytest.mark.slow
def test_the_recipe_in_the_docs_trains_it_sharded_on_two_processes(compressed, held_out, tmp_path):
    small, plan = compressed
    plan.save(tmp_path / "plan.json")
    state = nn.ModuleDict({"model": small}).state_dict()
    torch.distributed.checkpoint.save(state, checkpoint_id=tmp_path / "small", no_dist=True)
    command = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    script = Path(__file__).with_name("sharded_training.py")
    printed = completed([sys.executable, *command, script], tmp_path / "log")
    before, after = map(float, re.search(r"losses (\S+) (\S+)", printed).groups())
    assert before == pytest.approx(loss_of(small, held_out), rel=1e-4)
    assert before != after < 1.005 * before


def test_what_the_users_model_shows_outranks_the_ranking(
    lofar, model, held_out, training, tmp_path
):
    run = made_run(tmp_path, dict.fromkeys(IDS, 0.1) | {"user": 0.0}, tables=tables_of(model))
    assert "user" not in select(run, budget=2).keep
    with pytest.raises(InputError, match="lofar-train measure"):
        select(run, max_bytes="5%", shrink=True, serving=True)

    compress(model, held_out, log_loss, max_bytes="2%", inputs=training[:50], run=str(run))
    selection = select(run, max_bytes="3%", shrink=True)
    users = next(own for own in selection.plan if own.name == "users")
    assert (selection.method, selection.keep[0], users.after.dim) == ("model_measured", "user", 4)
    assert "compressing it after training" in users.why
    pruned = prune(model, selection, (sparse for sparse, _ in training[:50]))
    rise = loss_of(pruned, held_out) / loss_of(model, held_out) - 1
    assert rise == pytest.approx(selection.labels["click"].ne_rise.value, abs=0.005)

    said = lofar("select", run, "--max-bytes=6%", "--shrink", "--serving").out
    assert "That is as they are served, and training takes" in said
    assert "Training it so small can cost more" in said
    assert lofar("report", run).status == 0


class Towers(nn.Module):
    """One collection under two names, and a sequence of ten IDs."""

    def __init__(self):
        super().__init__()
        self.left = self.right = EmbeddingBagCollection(
            [EmbeddingBagConfig(4_000, 16, "a", feature_names=["a"])]
        )
        self.words = EmbeddingCollection([EmbeddingConfig(20, 16, "b", feature_names=["b"])])
        random = torch.Generator().manual_seed(0)
        for weights in self.parameters():
            weights.data.normal_(std=0.1, generator=random)

    def forward(self, sparse):
        towers = self.left(sparse).values() + self.right(sparse).values()
        return towers[:, 0] + self.words(sparse)["b"].values()[:, 0].view(-1, 10).mean(1) * 2


@pytest.fixture(scope="module")
def towers():
    random, model = torch.Generator().manual_seed(1), Towers()
    lengths, batches = torch.tensor([1, 10]).repeat_interleave(4_000), []
    for _ in range(32):
        words = torch.randint(20, (4_000,), generator=random).repeat_interleave(10)
        sparse = KeyedJaggedTensor(
            ["a", "b"], torch.cat([torch.arange(4_000), words]), lengths=lengths
        )
        batches.append(
            (sparse, torch.bernoulli(model(sparse).detach().sigmoid(), generator=random))
        )
    return model, batches


@pytest.mark.parametrize("feature", ["a", "b"])
def test_the_measured_cost_of_a_drop_is_true_for_towers_and_sequences(towers, tmp_path, feature):
    model, batches = towers
    run = made_run(tmp_path, {"a": 0.1, "b": 0.1}, tables=tables_of(model))
    compress(model, batches, log_loss, max_bytes="50%", run=str(run))
    without = prune(model, select(run, budget=1, drop=feature), batches, log_loss)
    rise = loss_of(without, batches[::2]) / loss_of(model, batches[::2]) - 1
    scores = run.read_ranking("model_measured").of("click").set_index("feature")["score"]
    assert scores[feature] == pytest.approx(rise, rel=0.25)
    assert all(
        own.hot_share == 1 for own in select(run, max_bytes="13%", shrink=True).plan if own.after
    )


def test_a_table_under_two_names_is_saved_once_and_one_that_is_tied_is_refused(towers):
    model, batches = towers
    small, plan = compress(model, batches, log_loss, max_bytes="20%")
    torch.save(small.state_dict(), file := io.BytesIO())
    assert len(file.getvalue()) < plan.bytes + 5_000

    tied = Towers()
    tied.head = nn.Linear(16, 4_000)
    tied.head.weight = tied.left.embedding_bags["a"].weight
    with pytest.raises(InputError, match="head shares its weights with the table 'a'"):
        compress(tied, batches, log_loss, max_bytes="20%")
