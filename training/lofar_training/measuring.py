"""`lofar-train measure`: trains our DLRM once, and measures what each smaller table would cost."""

from itertools import islice

import pandas as pd
import torch
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, KeyedJaggedTensor

from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.runs.fingerprints import NETWORK_INPUTS, Fingerprint
from lofar_spark.runs.rankings import MEASURED, Provenance
from lofar_spark.runs.shards import Shards
from lofar_spark.timing import Stopwatch
from lofar_training.batches import Batch
from lofar_training.bridge.curves import curves_of
from lofar_training.bridge.lookups import usages_of
from lofar_training.bridge.storing import curves_as_ranking, store_ranking
from lofar_training.bridge.tables import held_tables
from lofar_training.config import ModelConfig
from lofar_training.embeddings import PooledEmbeddings, bag_configs
from lofar_training.task import TRAINER_VERSION, Task
from lofar_training.trainer import Trainer, log_loss
from lofar_training.workers import Workers

_MOST_BATCHES = 200


def measure(shards: Shards, workers: Workers, model: ModelConfig, seed: int) -> None:
    """The result names no shards, since a width that was measured holds when rows are added."""
    if workers.count > 1:
        raise InputError(
            "lofar-train measure reads all tables in one process. Run it without torchrun."
        )
    if shards.record.config.refresh:
        raise InputError(
            "lofar-train measure trains a model that never learns again, and this run has "
            "--refresh.\nMeasure your own model with compress."
        )
    fingerprint = Fingerprint.of(shards.record, NETWORK_INPUTS, TRAINER_VERSION, model.identity())
    for label in shards.record.label_names:
        log.info("%s: training on all features, to measure each table's sizes", label)
        stopwatch = Stopwatch()
        trainer = Trainer(Task(shards, workers, model, label, frozenset(shards.features), seed))
        found = _measured(trainer)
        made = Provenance(
            method=MEASURED,
            fingerprint=fingerprint,
            timing=workers.elapsed(stopwatch),
            needs_training=True,
            interaction_aware=True,
            hardware=workers.hardware,
        )
        store_ranking(shards.run, label, found, made)


def _measured(trainer: Trainer) -> pd.DataFrame:
    loss = trainer.fit() * trainer.validation.outcomes.entropy
    network, task = trainer.model, trainer.task
    network.embeddings = _Readable(task, network.embeddings.local_weights())
    tables, size = held_tables(network), trainer.evaluation_batch

    def of_batch(batch: Batch) -> Tensor:
        return log_loss(network(batch), batch)

    with trainer.frozen():
        usages = usages_of(tables, of_batch, islice(trainer.train.one_pass(size), _MOST_BATCHES))
        held_out = list(islice(trainer.validation.one_pass(size), _MOST_BATCHES))
        curves = curves_of(usages, of_batch, held_out).values()
    features = (table.features for _, table in task.tables)
    return curves_as_ranking(dict(zip(curves, features, strict=True)), loss)


class _Readable(PooledEmbeddings):
    """The trained tables in a plain collection, whose outputs a backward pass leaves unchanged."""

    def __init__(self, task: Task, weights: dict[int, Tensor]) -> None:
        super().__init__(task)
        is_weighted = bool(task.weight_columns)
        self.bags = EmbeddingBagCollection(bag_configs(task), is_weighted, task.workers.device)
        for index, own in self.local_weights().items():
            own.copy_(weights[index].detach()[:, : own.shape[1]])

    def local_weights(self) -> dict[int, Tensor]:
        return {index: table.weight for index, table in enumerate(held_tables(self.bags))}

    def _sums(self, sparse: KeyedJaggedTensor) -> Tensor:
        pooled = self.bags(sparse).values().split(self._dims, dim=1)
        padded = [nn.functional.pad(own, (0, self.dim - own.shape[1])) for own in pooled]
        return torch.stack(padded, dim=1)
