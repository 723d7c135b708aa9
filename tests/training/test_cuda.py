"""With a GPU the other tests here run on it too. These check that it is really used.

`make test-gpu` names the device in `LOFAR_TEST_DEVICE`, and then nothing here is skipped.
"""

import os

import pytest
import torch

from lofar_spark.timing import Stopwatch
from lofar_training.methods import METHODS
from lofar_training.trainer import Trainer
from tests.training.planted import NOISE, STRONG, task_of

DEVICE = os.environ.get("LOFAR_TEST_DEVICE", "cuda" if torch.cuda.is_available() else None)
pytestmark = pytest.mark.skipif(DEVICE is None, reason="needs a CUDA GPU")


def test_tables_and_network_train_on_the_device_and_only_a_gpu_counts_gpu_time(planted, workers):
    stopwatch, trainer = Stopwatch(), Trainer(task_of(planted, workers))
    assert trainer.fit() < 0.75
    model = trainer.model
    tensors = [*model.embeddings.local_weights().values(), *model.network.parameters()]
    assert {tensor.device.type for tensor in tensors} == {DEVICE}
    assert (workers.elapsed(stopwatch).gpu_seconds > 0) == (DEVICE == "cuda")
    assert workers.hardware.startswith("GPU" if DEVICE == "cuda" else "CPU")


@pytest.mark.parametrize("name", METHODS)
def test_each_method_ranks_real_features_above_noise_on_the_device(planted, workers, name):
    scores = METHODS[name]().score(task_of(planted, workers)).by_feature
    assert min(scores[f] for f in STRONG) > max(scores[f] for f in NOISE)


def test_the_backend_that_joins_workers_sums_on_the_device(workers):
    """A single worker never calls it otherwise. Several GPUs together are not tested here."""
    values = torch.ones(3, device=workers.device)
    torch.distributed.all_reduce(values)
    assert torch.distributed.get_backend() == {"cuda": "nccl", "cpu": "gloo"}[DEVICE]
    assert values.tolist() == [1, 1, 1]
