"""Each of torchrun's processes runs the manual's recipe for a sharded model, and trains it."""

import gc
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torchrec.distributed import TrainPipelineSparseDist
from torchrec.streamable import Pipelineable

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))

from tests.training.own_model import Recommender, batches_of, log_loss, own_logs  # noqa: E402


@dataclass
class Batch(Pipelineable):
    sparse: object
    labels: torch.Tensor

    def to(self, device, non_blocking):
        return self

    def record_stream(self, stream):
        pass


class WithLoss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        loss = log_loss(self.model, (batch.sparse, batch.labels))
        return loss, loss.detach()


def train():
    section = (
        (ROOT / "docs/guides/own-model.md").read_text().partition("## Training it at scale")[2]
    )
    names = {"build_model": lambda: WithLoss(Recommender(4_000)), "device": torch.device("cpu")}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names)
    sharded = names["sharded"]
    optimizer = torch.optim.Adam((own for _, own in sharded.named_parameters()), 0.001)
    pipeline = TrainPipelineSparseDist(sharded, optimizer, names["device"], pipeline_postproc=True)

    def mean_loss(seed, is_training):
        sharded.train(is_training)
        batches = (Batch(*own) for own in batches_of(*own_logs(20_000, seed)))
        return sum(float(pipeline.progress(batches)) for _ in range(40)) / 40

    before, _, after = mean_loss(5, False), mean_loss(dist.get_rank(), True), mean_loss(5, False)
    assert pipeline._pipelined_modules
    if dist.get_rank() == 0:
        print("losses", before, after)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()
    # The pipeline has sent its next batch. Gloo's thread aborts if it frees that as Python exits.
    dist.barrier()
    gc.collect()
    dist.destroy_process_group()
