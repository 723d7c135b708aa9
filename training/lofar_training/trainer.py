"""The one trainer behind every ranking method and every retrain."""

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lofar_spark.errors import InputError, LofarError
from lofar_spark.estimator.match_cells import cell_inputs
from lofar_spark.metrics import Floats
from lofar_spark.progress import steps
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import MeasuredRows
from lofar_training.adam_embeddings import AdamEmbeddings
from lofar_training.batches import PADDING, Batch, Batches
from lofar_training.bridge.carrying import rounded
from lofar_training.embeddings import Embeddings, PooledEmbeddings
from lofar_training.networks import build_network
from lofar_training.task import Task

MIN_IMPROVEMENT = 1e-4
"""A smaller fall in validation NE counts as no gain for early stopping."""

_MIN_EVALUATION_BATCH = 512  # Methods permute within a batch, so it must not be tiny.
_MIN_STEPS_BETWEEN_CHECKS = 20
_STEPS_BETWEEN_REPORTS = 20
_SEED_STRIDE = 1_000_003
_MAX_LOGIT = 30.0  # Keeps a probability strictly between 0 and 1.


class Model(nn.Module):
    """Embeddings, a gate over them and a network, whose logit is added to the base rate's."""

    def __init__(self, task: Task, train: Batches, gate: nn.Module) -> None:
        super().__init__()
        is_adam = task.model.embedding_optimizer == "adam"
        self.embeddings: PooledEmbeddings = AdamEmbeddings(task) if is_adam else Embeddings(task)
        torch.manual_seed(task.seed)
        network = build_network(
            task.model, task.features, self.embeddings.dim, train.dense_width, len(task.matches)
        )
        self.network = network.to(task.workers.device)
        self.gate = gate.to(task.workers.device)
        inputs = torch.from_numpy(cell_inputs()).to(task.workers.device)
        self._cell_vectors = nn.functional.pad(inputs, (0, self.embeddings.dim - inputs.shape[1]))
        rate = train.totals.positive_rate
        self._base_logit = math.log(rate / (1 - rate))

    def embed(self, batch: Batch) -> Tensor:
        """[B, S, D]: the features' pooled embeddings, and then a fixed vector for each match."""
        embeddings: Tensor = self.embeddings(batch.sparse)
        if not batch.matches.shape[1]:
            return embeddings
        return torch.cat([embeddings, self._cell_vectors[batch.matches.long()]], dim=1)

    def forward(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Logits [B]. With `embeddings` [B, S, D] given, the tables are not read or updated."""
        if embeddings is None:
            embeddings = self.embed(batch)
        logits: Tensor = self.network(batch.dense, self.gate(embeddings))
        if logits.shape not in [(len(embeddings),), (len(embeddings), 1)]:
            raise InputError(
                f"model.network must return one logit a row, but gave the shape "
                f"{list(logits.shape)} for {len(embeddings)} rows."
            )
        return logits.view(-1) + self._base_logit


class _BaseRate(nn.Module):
    """The network of a model with no inputs at all."""

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        return dense.new_zeros(len(dense))


def log_loss(logits: Tensor, batch: Batch) -> Tensor:
    return binary_cross_entropy_with_logits(logits, batch.labels, batch.weights)


class Trainer:
    """Trains a task's model: with early stopping in `fit`, or a step at a time for a method."""

    def __init__(self, task: Task, gate: nn.Module | None = None) -> None:
        task.workers.free_memory()
        self.task = task
        self.train = Batches(task, Split.TRAIN)
        self.validation = Batches(task, Split.VALIDATION)
        self.model = Model(task, self.train, gate or nn.Identity())
        self.optimizer = torch.optim.Adam(
            self.model.network.parameters(), task.model.learning_rate, fused=True
        )
        self.evaluation_batch = max(task.model.batch_size, _MIN_EVALUATION_BATCH)
        self.steps_taken = 0
        self._loss_sum = torch.zeros((), device=task.workers.device)
        # Workers start from equal weights, but each draws its own dropout and gate noise.
        torch.manual_seed(task.seed + task.workers.rank * _SEED_STRIDE)

    def fit(self) -> float:
        """Trains until validation NE stops falling. Returns the best, and restores its weights."""
        config = self.task.model
        if not self.task.features and not self.task.shards.manifest.dense:
            self.model.network = _BaseRate()
            return self.validation_ne()
        epoch = math.ceil(len(self.train) / config.batch_size)
        interval = max(math.ceil(epoch / config.checks_per_epoch), _MIN_STEPS_BETWEEN_CHECKS)
        total = max(math.ceil(config.max_epochs * epoch), interval)

        best_ne, best_weights, idle_checks = math.inf, self._weights(), 0
        for step, batch in enumerate(self.batches(total, "training"), start=1):
            self.step(log_loss(self.model(batch), batch), self.optimizer)
            if step % interval == 0 or step == total:
                ne = self.validation_ne()
                idle_checks = 0 if ne < best_ne - MIN_IMPROVEMENT else idle_checks + 1
                if ne < best_ne:
                    best_ne, best_weights = ne, self._weights()
                if idle_checks == config.patience:
                    break
        self._restore(best_weights)
        # Tables under Adam train in full precision, and no table trains as integers.
        for index, weights in self.model.embeddings.local_weights().items():
            if index in self.task.half_precision:
                own = weights.detach().copy_(weights.half())[:, : self.task.tables[index][1].dim]
                own.copy_(rounded(own.float(), self.task.half_precision[index]))
        return best_ne

    def batches(self, total: int, activity: str) -> Iterator[Batch]:
        """Training batches for `total` steps, with progress shown and a check for a NaN loss."""
        stream = self.train.endless(self.task.model.batch_size)
        with steps(f"{self.task.label}: {activity}", total, may_end_early=True) as advance:
            for done in range(1, total + 1):
                yield next(stream)
                if done % _STEPS_BETWEEN_REPORTS == 0 or done == total:
                    # Reading the loss makes the CPU wait for a GPU, so it is not read every step.
                    self._require_finite(self.task.workers.sum(self._loss_sum))
                    advance(done, "")

    def step(self, loss: Tensor, *optimizers: torch.optim.Optimizer) -> None:
        """Lowers `loss` through the optimizers' parameters, and any tables that it came from."""
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            parameters = (p for group in optimizer.param_groups for p in group["params"])
            self.task.workers.average_gradients(parameters)
            optimizer.step()
        self._loss_sum += loss.detach()
        self.steps_taken += 1

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Freezes the network: no dropout, no new batch statistics, and no gradients for it."""
        learning = [p for p in self.model.network.parameters() if p.requires_grad]
        for part in (self.model.network, self.model.gate):
            part.eval()
        for parameter in learning:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for part in (self.model.network, self.model.gate):
                part.train()
            for parameter in learning:
                parameter.requires_grad_(True)

    def predict(self, split: Split, measured: MeasuredRows | None = None) -> Floats:
        """Probabilities for the rows of `outcomes_of`, or else for the `measured` ones."""
        shards = self.task.shards
        batches = self.validation if split is Split.VALIDATION else Batches(self.task, split)
        logits = torch.zeros(shards.first_rows[-1] if measured else len(shards.sample))
        added = shards.added(split) if measured else ()
        self.score(batches.one_pass(self.evaluation_batch, added), logits)
        rows = measured.numbers if measured else split.rows(shards.sample, self.task.label)
        return self.probabilities(logits[rows])

    def score(self, batches: Iterable[Batch], logits: Tensor) -> None:
        """Writes this worker's logits at the numbers of their rows."""
        with self.frozen(), torch.no_grad():
            for batch in batches:
                is_real = batch.rows != PADDING
                logits[batch.rows[is_real]] = self.model(batch).cpu()[is_real]

    def probabilities(self, logits: Tensor) -> Floats:
        """From what each worker has scored, the same on all of them."""
        logits = self.task.workers.sum(logits)
        self._require_finite(logits)
        return np.asarray(logits.double().clamp(-_MAX_LOGIT, _MAX_LOGIT).sigmoid())

    def validation_ne(self) -> float:
        outcomes = self.validation.outcomes
        return outcomes.mean(outcomes.losses(self.predict(Split.VALIDATION))) / outcomes.entropy

    def _require_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise LofarError(
                f"the loss for {self.task.label!r} turned NaN or infinite by step "
                f"{self.steps_taken}.\n"
                "Lower model.learning_rate and model.embedding_learning_rate."
            )

    def _weights(self) -> tuple[dict[str, Tensor], dict[int, Tensor]]:
        tables = self.model.embeddings.local_weights()
        copies = {index: weights.to("cpu", copy=True) for index, weights in tables.items()}
        return copy.deepcopy(self.model.network.state_dict()), copies

    def _restore(self, saved: tuple[dict[str, Tensor], dict[int, Tensor]]) -> None:
        network, tables = saved
        self.model.network.load_state_dict(network)
        for index, weights in self.model.embeddings.local_weights().items():
            weights.detach().copy_(tables[index])
