"""Each of torchrun's processes runs the manual's recipe for a sharded model, and trains it."""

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

from tests.training.own_model import Recommender, batches_of, log_loss, loss_of, own_logs  # noqa: E402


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


def main():
    dist.init_process_group("gloo")
    section = (ROOT / "docs/own-model.md").read_text().partition("## Training it at scale")[2]
    names = {"build_model": lambda: WithLoss(Recommender(4_000)), "device": torch.device("cpu")}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names)
    sharded, held_out = names["sharded"], batches_of(*own_logs(20_000, seed=5))
    before = loss_of(sharded.module.model, held_out)

    optimizer = torch.optim.Adam((own for _, own in sharded.named_parameters()), 0.001)
    batches = (Batch(*own) for own in batches_of(*own_logs(20_000, seed=dist.get_rank())))
    pipeline = TrainPipelineSparseDist(sharded, optimizer, names["device"], pipeline_postproc=True)
    for _ in range(30):
        pipeline.progress(batches)
    assert pipeline._pipelined_modules
    pipeline.detach()
    after = loss_of(sharded.module.model, held_out)
    if dist.get_rank() == 0:
        print("losses", before, after)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
