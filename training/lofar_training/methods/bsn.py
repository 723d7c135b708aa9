"""Binary stochastic neurons: a hard-concrete gate on each feature, under an L0 penalty.

The gate is that of Louizos, Welling and Kingma, "Learning Sparse Neural Networks through L0
Regularization".
"""

import math

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from lofar_training.methods.base import Importances, PenalisedSearch
from lofar_training.slots import Slots
from lofar_training.task import Task
from lofar_training.trainer import log_loss

TEMPERATURE = 2 / 3
LOW, HIGH = -0.1, 1.1


class HardConcreteGate(nn.Module):
    def __init__(self, slots: Slots, start: float) -> None:
        super().__init__()
        self.slots = slots
        self.logits = nn.Parameter(torch.full((slots.features,), start).logit())

    def forward(self, embeddings: Tensor) -> Tensor:
        """[B, S, D] → [B, S, D]. In training each row draws its own gates."""
        logits: Tensor = self.logits
        if self.training:
            uniform = torch.rand(len(embeddings), len(logits), device=embeddings.device)
            logits = (logits + uniform.logit(eps=1e-6)) / TEMPERATURE
        gates = (logits.sigmoid() * (HIGH - LOW) + LOW).clamp(0, 1)
        return embeddings * self.slots.spread(gates).unsqueeze(-1)

    def expected_open(self) -> Tensor:
        """The expected L0 norm: how many gates are above zero, on average."""
        return (self.logits - TEMPERATURE * math.log(-LOW / HIGH)).sigmoid().sum()


class BinaryStochasticNeurons(PenalisedSearch):
    """Gates learn with the model, on training rows, from the logit of `start`."""

    start: float = Field(0.5, gt=0, lt=1)
    learning_rate: PositiveFloat = 0.01

    def score(self, task: Task) -> Importances:
        gate = HardConcreteGate(task.slots(), self.start)
        trainer, gate_optimizer, steps = self.prepared(task, gate)
        price = self.price(task)
        for batch in trainer.batches(steps, "BSN search"):
            loss = log_loss(trainer.model(batch), batch) + price * gate.expected_open()
            trainer.step(loss, trainer.optimizer, gate_optimizer)
        return Importances.of(task, gate.logits, notes={"validation_ne": trainer.validation_ne()})
