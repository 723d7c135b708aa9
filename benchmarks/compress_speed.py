"""The time and the memory that `compress` takes at 475 tables, beside one training of the model."""

import resource
import time

import psutil
import torch
import typer
from torchrec import KeyedJaggedTensor

from benchmarks.own_models import DIM, Batch, Ours, log_loss, train
from lofar_training import compress

_BATCH = 512


def main(tables: int = 475, table_rows: int = 20_000, examples: int = 100_000) -> None:
    """A tenth as many examples are held out."""
    torch.manual_seed(0)
    names, effects = [f"f{n}" for n in range(tables)], torch.randn(table_rows) / 3

    def batch() -> Batch:
        ids = (table_rows * torch.rand(tables, _BATCH) ** 4).int()
        sparse = KeyedJaggedTensor(names, ids.flatten(), lengths=torch.ones_like(ids.flatten()))
        return sparse, torch.bernoulli(effects[ids[:10]].sum(0).sigmoid())

    training, held_out = ([batch() for _ in range(n // _BATCH)] for n in (examples, examples // 10))
    model, own_bytes = Ours(dict.fromkeys(names, table_rows)), tables * table_rows * DIM * 4
    resident, start = psutil.Process().memory_info().rss, time.perf_counter()
    compress(model, held_out, log_loss, max_bytes="10%", inputs=training)
    compressing, peak = (
        time.perf_counter() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    train(model, training)
    one_pass = time.perf_counter() - start - compressing
    growth = 1 + (1024 * peak - resident) / own_bytes
    print(f"compress took {compressing:.0f} s, and one pass of training {one_pass:.0f} s.")
    print(f"At its peak, memory was {growth:.2f} times the model's {own_bytes / 1e9:.2f} GB.")


if __name__ == "__main__":
    typer.run(main)
