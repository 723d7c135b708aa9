"""What loading costs the training loop, and what each method costs at many features.

    python -m benchmarks.training_speed --features 60 --rows 150000
    python -m benchmarks.training_speed --features 475 --rows 40000 --methods
    python -m benchmarks.training_speed --run runs/gpu-shards/wide --seconds 10

The logs are generated, ranked and prepared once, under `runs/`. With `--run`, neither Java nor
PySpark is needed.
"""

import math
import sys
import time
from collections.abc import Iterable
from itertools import cycle, islice
from statistics import median
from typing import Annotated

import typer

from lofar_spark.config.file import load_section
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.config.rank import DemoConfig
from lofar_spark.errors import LofarError, plain_exit
from lofar_spark.ranking.demo import demo_logs
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.shards import Shards
from lofar_training.installation import require_torchrec

require_torchrec()

import torch  # noqa: E402

from lofar_training.batches import Batch  # noqa: E402
from lofar_training.config import ModelConfig  # noqa: E402
from lofar_training.methods import METHODS, Shuffle  # noqa: E402
from lofar_training.methods.base import GateSearch  # noqa: E402
from lofar_training.task import Task  # noqa: E402
from lofar_training.trainer import Trainer, log_loss  # noqa: E402
from lofar_training.workers import started  # noqa: E402

TARGET = 0.8
FEW_STEPS = 20


def benchmark(
    features: int = 60,
    rows: int = 150_000,
    run: Annotated[
        str | None, typer.Option(help="A prepared run to time, in place of generated logs.")
    ] = None,
    rounds: int = 3,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Train this long for each timing, not for one pass.")
    ] = None,
    target: Annotated[float, typer.Option(help="Fail if the ratio is under this.")] = TARGET,
    methods: Annotated[bool, typer.Option(help="Also run each method for a few steps.")] = False,
    config: Annotated[str | None, typer.Option(help="A file with a `model` section.")] = None,
) -> None:
    shards = Shards.of(RunFolder.at(run)) if run else prepared_logs(rows, features)
    label = shards.record.label_names[0]
    model = load_section(ModelConfig, "model", config)
    with started() as workers:
        task = Task(shards, workers, model, label, frozenset(shards.features), seed=0)
        threads = torch.get_num_threads()
        print(f"{len(task.tables)} tables, {workers.hardware}, {threads} torch threads")
        ratio = _loading(task, rounds, seconds)
        if methods:
            _few_steps(task)
    if ratio < target:
        raise LofarError(f"the ratio is {ratio:.1%}, and the target is {target:.0%}.")


def prepared_logs(rows: int, features: int) -> Shards:
    # These load PySpark, which `--run` does without.
    from lofar_spark.preparing.job import prepare
    from lofar_spark.ranking import job

    run = RunFolder.at(f"runs/training-speed-{rows}x{features}")
    if not (run.exists() and run.read_record().status == "done"):
        job.rank(
            demo_logs(DemoConfig(out=str(run), rows=rows, features=features), with_users=False)[1]
        )
    prepare(PrepareConfig(run=str(run)))
    return Shards.of(run)


def _loading(task: Task, rounds: int, seconds: float | None) -> float:
    """Passes from the shards alternate with passes over the same batches in memory."""
    trainer = Trainer(task)
    total = len(trainer.train) // task.model.batch_size
    in_memory = list(islice(trainer.train.endless(task.model.batch_size), total))
    steps, limit = (total, math.inf) if seconds is None else (sys.maxsize, seconds)

    def rate(batches: Iterable[Batch]) -> float:
        rows, started_at = 0, time.perf_counter()
        for batch in batches:
            trainer.step(log_loss(trainer.model(batch), batch), trainer.optimizer)
            rows += len(batch.rows)
            if time.perf_counter() - started_at > limit:
                break
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return rows / (time.perf_counter() - started_at)

    rate(in_memory[:FEW_STEPS])
    rates = [
        (rate(trainer.batches(steps, "timing")), rate(islice(cycle(in_memory), steps)))
        for _ in range(rounds)
    ]
    ratio = median(streamed / held for streamed, held in rates)
    print(f"from shards: {median(streamed for streamed, _ in rates):,.0f} rows/s")
    print(f"in memory:   {median(held for _, held in rates):,.0f} rows/s")
    print(f"ratio:       {ratio:.0%}")
    return ratio


def _few_steps(task: Task) -> None:
    trainer, lookups = Trainer(task), []
    trainer.model.embeddings.register_forward_hook(lambda *_: lookups.append(1))
    started_at = time.perf_counter()
    Shuffle(repeats=1, max_rows=trainer.evaluation_batch).rises(trainer)
    print(
        f"shuffle: one batch of {trainer.evaluation_batch} rows in "
        f"{time.perf_counter() - started_at:.1f} s, with {len(lookups)} embedding lookup"
    )
    for name, method in METHODS.items():
        if issubclass(method, GateSearch):
            started_at = time.perf_counter()
            method(steps=FEW_STEPS).score(task)
            seconds = time.perf_counter() - started_at
            print(f"{name}: set-up, {FEW_STEPS} steps and a validation pass in {seconds:.1f} s")


if __name__ == "__main__":
    with plain_exit():
        typer.run(benchmark)
