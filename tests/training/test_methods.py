import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_training.methods import METHODS, BinaryStochasticNeurons, Shark, Shuffle, ShuffleGate
from lofar_training.methods.bsn import HardConcreteGate
from lofar_training.methods.lpfs import SmoothedL0Gate
from lofar_training.methods.shark import first_order_effects
from lofar_training.methods.shufflegate import ShufflingGate
from lofar_training.slots import Slots
from lofar_training.trainer import Trainer
from tests.training.planted import NOISE, PAIR, STRONG, prepared, task_of


@pytest.fixture(scope="module")
def scores(planted, workers):
    """Every method in the registry, as it comes."""
    return {name: method().score(task_of(planted, workers)) for name, method in METHODS.items()}


def of(scores, features):
    return [scores.by_feature[feature] for feature in features]


@pytest.mark.parametrize("method", METHODS)
def test_real_features_score_above_noise(scores, method):
    assert min(of(scores[method], STRONG)) > max(of(scores[method], NOISE))


@pytest.mark.parametrize("method", ["sfs", "lpfs", "autofield", "shark"])
def test_methods_that_see_the_network_put_the_pair_above_noise(scores, method):
    assert min(of(scores[method], PAIR)) > max(of(scores[method], NOISE))


def test_shuffle_gives_noise_nothing_and_sees_the_pair(scores):
    assert max(map(abs, of(scores["shuffle"], NOISE))) < 0.005
    assert min(of(scores["shuffle"], STRONG | PAIR)) > 0.05


def test_bsn_keeps_a_pair_that_matters_only_together_and_closes_noise(scores):
    assert min(of(scores["bsn"], PAIR)) > 0 > max(of(scores["bsn"], NOISE))


def test_shufflegate_opens_for_strong_features_and_the_pair_and_closes_for_noise(scores):
    result = scores["shufflegate"]
    assert min(of(result, STRONG | PAIR)) > 0.9
    assert max(of(result, NOISE)) < 0.1
    assert (result.notes["gates_separated"], result.notes["kept"], result.warnings) == (True, 4, ())


def test_shufflegate_predicts_the_ne_of_retraining_what_it_keeps(scores, planted, workers):
    retrained = Trainer(task_of(planted, workers, STRONG | PAIR)).fit()
    assert scores["shufflegate"].notes["predicted_ne"] == pytest.approx(retrained, abs=0.02)


def test_shufflegate_warns_when_a_penalty_closes_every_gate(small, workers):
    result = ShuffleGate(steps=30, penalty=10).score(task_of(small, workers))
    assert not result.notes["gates_separated"]
    assert "8 are closed and 0 open" in result.warnings[0]


def test_a_closed_gate_shuffles_each_feature_its_own_way_and_passes_no_gradient():
    gate = ShufflingGate(Slots(2)).eval()
    gate.theta.data.fill_(-20)
    rows = torch.arange(100.0).view(100, 1, 1).repeat(1, 2, 3).requires_grad_()
    first, again = gate(rows), gate(rows)
    torch.testing.assert_close(first.sort(dim=0).values, rows)
    assert torch.equal(first[..., 0], first[..., 2])
    assert not torch.equal(first[:, 0], first[:, 1])
    assert not torch.equal(first, again)
    first.sum().backward()
    assert rows.grad.abs().max() < 1e-6


def test_the_l0_penalty_is_the_number_of_gates_that_are_open_on_average():
    torch.manual_seed(0)
    gate = HardConcreteGate(Slots(3), start=0.5)
    gate.logits.data = torch.tensor([-3.0, 0.0, 1.0])
    gates = gate(torch.ones(100_000, 3, 1))
    assert (gates.min(), gates.max()) == (0, 1)
    assert (gates > 0).sum().item() / 100_000 == pytest.approx(
        gate.expected_open().item(), abs=0.01
    )


def test_the_lpfs_gate_follows_its_formula_and_its_threshold_stops_at_zero():
    gate = SmoothedL0Gate(Slots(3))
    gate.x.data, gate.epsilon = torch.tensor([1.25, -1.25, 0.1]), 0.25
    gate.shrink(0.25)
    opened = 0.8 + 5 * np.pi / 4
    assert gate(torch.ones(1, 3, 1)).view(-1).tolist() == pytest.approx([opened, -opened, 0])


def test_shark_is_the_first_order_change_in_loss_on_the_way_to_the_mean(small, workers):
    trainer = Trainer(task_of(small, workers, max_epochs=1))
    trainer.fit()
    effects = first_order_effects(trainer)
    batch = next(trainer.validation.one_pass(len(trainer.validation)))
    with trainer.frozen(), torch.no_grad():
        x = trainer.model.embeddings(batch.sparse)

        def losses(embeddings):
            logits = trainer.model(batch, embeddings)
            return binary_cross_entropy_with_logits(logits, batch.labels, reduction="none")

        nudges = 0.01 * torch.eye(8).to(x).view(8, 1, 8, 1) * (x.mean(0) - x)
        slopes = [(losses(x + nudge) - losses(x - nudge)).abs().mean() / 0.02 for nudge in nudges]
    torch.testing.assert_close(effects, torch.stack(slopes), rtol=0.02, atol=1e-5)


def test_shark_in_rounds_retrains_on_the_survivors_and_ranks_them_first(
    small, workers, monkeypatch
):
    trained, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda self: trained.append(self.task.chosen) or fit(self))
    result = Shark(rounds=4).score(task_of(small, workers, max_epochs=2))
    order = sorted(result.by_feature, key=result.by_feature.get, reverse=True)
    assert trained == [set(order[:count]) for count in (8, 6, 4, 2)]
    assert set(order[:2]) == STRONG


@pytest.mark.parametrize(
    ("max_epochs", "batch_size", "steps"),
    [(9, 256, 300), (2, 200, 300), (1, 100, 300), (0.25, 32, 234), (0.01, 32, 200)],
)
def test_a_search_fits_into_its_epochs(planted, workers, max_epochs, batch_size, steps):
    search = BinaryStochasticNeurons(steps=300, max_epochs=max_epochs)
    task, paced_steps = search.paced(task_of(planted, workers))
    assert (task.model.batch_size, paced_steps) == (batch_size, steps)


def test_recalibration_caps_a_features_worth_at_what_the_model_gains_from_it(planted, workers):
    trainer = Trainer(task_of(planted, workers, ["strong_id"], max_epochs=1))
    gain = Trainer(task_of(planted, workers, [], max_epochs=1)).fit() - trainer.fit()
    plain, recalibrated = (Shuffle(recalibrate=r).rises(trainer).item() for r in (False, True))
    assert plain == pytest.approx(2 * gain, rel=0.2)
    assert recalibrated == pytest.approx(gain, rel=0.25)


@pytest.mark.parametrize("name", METHODS)
def test_no_method_reads_a_test_shard(small, workers, monkeypatch, name):
    seen, read = set(), Shards.read
    monkeypatch.setattr(Shards, "read", lambda *call: seen.add(call[2]) or read(*call))
    method = METHODS[name]
    method(**{"steps": 5} if "steps" in method.model_fields else {}).score(task_of(small, workers))
    assert seen
    assert seen.isdisjoint(small.manifest.order.shards[Split.TEST])


@pytest.mark.slow
def test_shuffle_at_475_features_looks_embeddings_up_once_a_batch(tmp_path, workers):
    random = np.random.default_rng(0)
    columns = {f"f{index}": random.integers(0, 5, 3_000) for index in range(475)}
    shards = prepared(tmp_path, columns, {"click": random.random(3_000) < 0.3})
    trainer, lookups = Trainer(task_of(shards, workers, dim=4, top=[4], cross_rank=1)), []
    trainer.model.embeddings.tables.register_forward_hook(lambda *_: lookups.append(1))
    assert Shuffle(repeats=1).rises(trainer).shape == (475,)
    assert len(lookups) == len(list(trainer.validation.one_pass(trainer.evaluation_batch))) == 2
