"""Permutation importance: how much worse a trained model does when one feature is shuffled."""

import math
from itertools import islice

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lofar_spark.progress import steps
from lofar_training.batches import Batch
from lofar_training.methods.base import Importances, Method
from lofar_training.slots import Slots
from lofar_training.task import Task
from lofar_training.trainer import Model, Trainer
from lofar_training.workers import Workers

_NEWTON_STEPS = 8


class Shuffle(Method):
    """The mean rise in NE over `repeats` permutations of at most `max_rows` validation rows.

    `recalibrate` refits the logit's scale and shift for each feature, so that a feature earns
    nothing for the mere overconfidence of a model that has lost it.
    """

    repeats: PositiveInt = 3
    max_rows: PositiveInt = 100_000
    recalibrate: bool = False

    def score(self, task: Task) -> Importances:
        trainer = Trainer(task)
        validation_ne = trainer.fit()
        return Importances.of(task, self.rises(trainer), notes={"validation_ne": validation_ne})

    def rises(self, trainer: Trainer) -> Tensor:
        """The rise in NE for each feature of a trained model: [F]."""
        task, validation = trainer.task, trainer.validation
        total = math.ceil(min(self.max_rows, len(validation)) / trainer.evaluation_batch)
        pieces, slots = [], task.slots()
        with trainer.frozen(), torch.no_grad(), steps(f"{task.label}: shuffling", total) as advance:
            for batch in islice(validation.one_pass(trainer.evaluation_batch), total):
                of_batch = self._logits(trainer.model, slots, batch)
                pieces.append((of_batch, batch.labels, batch.weights))
                advance(len(pieces), "batches")

        logits, labels, weights = zip(*pieces, strict=True)
        loss = _Loss(torch.cat(labels), torch.cat(weights), task.workers)
        measure = loss.recalibrated if self.recalibrate else loss
        by_case = (torch.cat(case, dim=1).double() for case in zip(*logits, strict=True))
        losses = torch.stack([measure(case) for case in by_case])
        return (losses[1:] - losses[0]) / validation.outcomes.entropy

    def _logits(self, model: Model, slots: Slots, batch: Batch) -> Tensor:
        """[1 + F, repeats, B]: the batch as it is, then with each feature shuffled in turn.

        Rows are stored in random order, so a permutation within the batch is one across all rows.
        """
        embeddings: Tensor = model.embed(batch)
        rows, features = len(embeddings), slots.features
        logits = embeddings.new_empty(1 + features, self.repeats, rows)
        logits[0] = model(batch, embeddings)
        for feature in range(features):
            fed = slots.fed_by(feature)
            intact = embeddings[:, fed]
            for repeat in range(self.repeats):
                embeddings[:, fed] = intact[torch.randperm(rows, device=intact.device)]
                logits[1 + feature, repeat] = model(batch, embeddings)
            embeddings[:, fed] = intact
        return logits


class _Loss:
    """The mean log loss of logits [repeats, N] over the rows of all workers."""

    def __init__(self, labels: Tensor, weights: Tensor, workers: Workers) -> None:
        self._labels, self._sum = labels.double(), workers.sum
        self._weights = weights.double() / self._sum(weights.double().sum())

    def __call__(self, logits: Tensor) -> Tensor:
        labels = self._labels.expand_as(logits)
        losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return self._sum(losses.mean(0) @ self._weights)

    def recalibrated(self, logits: Tensor) -> Tensor:
        """The loss after Platt scaling, by Newton's method. From zero it does not overshoot."""
        inputs = torch.stack([logits, torch.ones_like(logits)], dim=-1)
        coefficients = logits.new_zeros(2)
        for _ in range(_NEWTON_STEPS):
            rates = (inputs @ coefficients).sigmoid()
            slopes, curves = rates - self._labels, rates * (1 - rates)
            gradient = torch.einsum("rn,rni->i", slopes * self._weights, inputs)
            hessian = torch.einsum("rn,rni,rnj->ij", curves * self._weights, inputs, inputs)
            coefficients -= self._sum(hessian).pinverse() @ self._sum(gradient)
        return self(inputs @ coefficients)
