"""What ShuffleGate and Shuffle cost as the features grow, each with its default settings.

    python -m benchmarks.search_cost --config conf/study-generated.yaml

It starts from all the features of generated logs, and halves them at random.
"""

from typing import Annotated

import typer

# It imports TorchRec quietly, or says how to install it.
from benchmarks.training_speed import prepared_logs
from lofar_spark.config.file import load_section
from lofar_spark.errors import plain_exit
from lofar_spark.terminal import print_table
from lofar_spark.timing import Stopwatch
from lofar_training.choices import random_order
from lofar_training.config import ModelConfig
from lofar_training.methods import Shuffle, ShuffleGate
from lofar_training.task import Task
from lofar_training.trainer import Trainer
from lofar_training.workers import started


def benchmark(
    features: Annotated[int, typer.Option(min=8)] = 160,
    halvings: Annotated[int, typer.Option(min=0)] = 4,
    rows: int = 100_000,
    config: Annotated[str | None, typer.Option(help="A file with a `model` section.")] = None,
) -> None:
    model = load_section(ModelConfig, "model", config)
    shards = prepared_logs(rows, features)
    order = random_order(shards, seed=0)
    counts = [features >> done for done in range(halvings + 1) if features >> done]
    with started() as workers:
        tasks = [Task(shards, workers, model, "click", frozenset(order[:n]), 0) for n in counts]
        # The first model of a process also pays for TorchRec's late imports.
        Trainer(tasks[-1])
        lines = [[str(len(task.features)), *_cpu_seconds(task)] for task in reversed(tasks)]
    print("CPU seconds")
    print_table([">features", ">Shuffle: training", ">permuting", ">both", ">ShuffleGate"], lines)


def _cpu_seconds(task: Task) -> list[str]:
    stopwatch = Stopwatch()
    trainer = Trainer(task)
    trainer.fit()
    training = stopwatch.read().cpu_seconds
    Shuffle().rises(trainer)
    shuffle = stopwatch.read().cpu_seconds
    ShuffleGate().score(task)
    gates = stopwatch.read().cpu_seconds - shuffle
    return [f"{seconds:.1f}" for seconds in (training, shuffle - training, shuffle, gates)]


if __name__ == "__main__":
    with plain_exit():
        typer.run(benchmark)
