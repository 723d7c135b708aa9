"""The default network is shown matches, and a gate or shuffle acts on all that a feature feeds."""

import numpy as np
import pytest
import torch

from lofar_training.methods import METHODS
from lofar_training.methods.bsn import HardConcreteGate
from lofar_training.slots import Slots
from lofar_training.trainer import Trainer
from tests.histories import holding
from tests.searches import drawn
from tests.training.planted import prepared, task_of

ROWS = 20_000


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """No table is shared, and most candidates are too rare for an embedding row."""
    item, noise = np.random.default_rng(0).integers([[30_000], [10]], size=(2, ROWS))
    history, holds = holding(item, 5, 30_000, 0)
    columns = {"history": history, "item": item, "noise": noise + 10**6}
    return prepared(
        tmp_path_factory.mktemp("histories"), columns, {"click": drawn(3.0 * holds - 2)}
    )


def test_the_default_network_learns_a_match_only_while_it_has_both_features(shards, workers):
    def validation_ne(features=None, **model):
        return Trainer(task_of(shards, workers, features, max_epochs=1, **model)).fit()

    assert validation_ne() < 0.82
    assert validation_ne(["history", "noise"]) > 0.98
    assert validation_ne(network="cross") > 0.98


@pytest.mark.parametrize("method", ["shuffle", "shufflegate", "bsn", "shark", "sfs"])
@pytest.mark.slow
def test_trained_methods_credit_both_features_of_a_match(shards, workers, method):
    scores = METHODS[method]().score(task_of(shards, workers, max_epochs=1)).by_feature
    assert min(scores["history"], scores["item"]) > scores["noise"]


def test_a_closed_gate_closes_every_match_of_its_feature():
    gate = HardConcreteGate(Slots(3, [(0, 1), (1, 2)]), start=0.5).eval()
    gate.logits.data = torch.tensor([-9.0, 9.0, 9.0])
    assert gate(torch.ones(1, 5, 1)).view(-1).tolist() == [0, 1, 1, 0, 1]
