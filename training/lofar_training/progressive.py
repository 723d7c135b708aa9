"""A retrain under `--refresh`: one pass in time order, scoring each period before learning it."""

from collections import deque
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import groupby
from operator import itemgetter

import torch

from lofar_spark.metrics import Floats
from lofar_spark.progress import steps
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import MeasuredRows
from lofar_training.batches import Batches, Rows
from lofar_training.trainer import Trainer, log_loss

_STEPS_IN_A_PERIOD, _MIN_BATCH = 8, 32
"""An ID that lives for a few periods needs some dozens of steps, so a thin log gets more."""

_Period = list[tuple[int, Split, Rows]]


def progressive_predictions(trainer: Trainer, measured: Sequence[MeasuredRows]) -> list[Floats]:
    """No choice is made on them, so there is no early stopping."""
    task, periods = trainer.task, trainer.task.shards.sample.facts.periods
    assert periods
    batches = {split: Batches(task, split) for split in Split}
    logits, waiting = torch.zeros(task.shards.first_rows[-1]), deque[_Period]()

    def stream(split: Split, numbers: Sequence[int]) -> Iterator[tuple[int, Split, Rows]]:
        return ((period, split, rows) for period, rows in batches[split].by_period(numbers))

    sampled = task.shards.manifest.order.shards
    streams = (stream(s, own) for s in Split for own in (sampled[s], task.shards.added(s)))
    with steps(f"{task.label}: training", len(periods.starts) + 1) as advance:
        for period, found in groupby(merge(*streams, key=itemgetter(0)), itemgetter(0)):
            while waiting and waiting[0][0][0] < period - periods.lag:
                _learn(trainer, [rows for _, _, rows in waiting.popleft()])
            waiting.append(list(found))
            held_out = (rows for _, split, rows in waiting[-1] if split is not Split.TRAIN)
            trainer.score(trainer.validation.cut(held_out, trainer.evaluation_batch), logits)
            advance(period + 1, "")
    return [trainer.probabilities(logits[rows.numbers]) for rows in measured]


def _learn(trainer: Trainer, period: list[Rows]) -> None:
    size = max(sum(map(len, period)) // _STEPS_IN_A_PERIOD, _MIN_BATCH)
    for batch in trainer.train.cut(period, min(size, trainer.task.model.batch_size)):
        # A network with batch statistics cannot learn from one row.
        if len(batch.rows) > 1:
            trainer.step(log_loss(trainer.model(batch), batch), trainer.optimizer)
