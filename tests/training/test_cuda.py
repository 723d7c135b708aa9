"""With a GPU the other tests here run on it too. These check that it is really used."""

import pytest
import torch

from lofar_spark.timing import Stopwatch
from lofar_training.methods import METHODS
from lofar_training.trainer import Trainer
from tests.training.planted import NOISE, STRONG, task_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_tables_and_network_train_on_the_gpu_and_its_time_is_counted(planted, workers):
    stopwatch, trainer = Stopwatch(), Trainer(task_of(planted, workers))
    assert trainer.fit() < 0.75
    model = trainer.model
    tensors = [*model.embeddings.local_weights().values(), *model.network.parameters()]
    assert all(tensor.is_cuda for tensor in tensors)
    assert workers.elapsed(stopwatch).gpu_seconds > 0
    assert workers.hardware.startswith("GPU")


@pytest.mark.parametrize("name", METHODS)
def test_each_method_ranks_real_features_above_noise_on_the_gpu(planted, workers, name):
    scores = METHODS[name]().score(task_of(planted, workers)).by_feature
    assert min(scores[f] for f in STRONG) > max(scores[f] for f in NOISE)
