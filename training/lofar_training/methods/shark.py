"""SHARK: a first-order estimate of what shuffling each feature would do to a trained model."""

from dataclasses import replace

import torch
from pydantic import PositiveInt
from torch import Tensor

from lofar_training.methods.base import Importances, Method, embedding_gradients
from lofar_training.task import Task
from lofar_training.trainer import Trainer


class Shark(Method):
    """Each of `rounds` trains on the features that are left, and prunes an equal share of all.

    A feature's score is added to the highest one pruned before it, so survivors rank first.
    """

    rounds: PositiveInt = 1

    def score(self, task: Task) -> Importances:
        scores: dict[str, float] = {}
        rounds = min(self.rounds, len(task.features))
        for done in range(1, rounds + 1):
            left = replace(task, chosen=task.chosen - scores.keys())
            trainer = Trainer(left)
            trainer.fit()
            effects = Importances.of(left, first_order_effects(trainer)).by_feature
            pruned = len(task.features) * done // rounds - len(scores)
            floor = max(scores.values(), default=0)
            weakest = sorted(effects, key=effects.__getitem__)[:pruned]
            scores |= {feature: floor + effects[feature] for feature in weakest}
        return Importances(by_feature=scores)


def first_order_effects(trainer: Trainer) -> Tensor:
    """The mean over validation rows of |gradient · (mean embedding − embedding)|: [F]."""
    validation, total = trainer.validation, trainer.task.workers.sum
    with torch.no_grad():
        sums = [
            torch.einsum("b,bfd->fd", batch.weights, trainer.model.embed(batch))
            for batch in validation.one_pass(trainer.evaluation_batch)
        ]
    mean = total(torch.stack(sums).sum(0)) / len(validation)
    slots = trainer.task.slots()
    effects = [
        slots.summed((gradients * (mean - x)).sum(2)).abs().sum(0)
        for x, gradients in embedding_gradients(trainer)
    ]
    return total(torch.stack(effects).sum(0)) / len(validation)
