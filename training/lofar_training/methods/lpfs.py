"""LPFS: a smoothed-L0 gate on each feature, which a soft threshold pulls towards zero."""

import math

import torch
from torch import Tensor, nn

from lofar_training.methods.base import PUBLISHED_RATE, GateSearch, Importances
from lofar_training.slots import Slots
from lofar_training.task import Task
from lofar_training.trainer import log_loss

FIRST_EPSILON, DECAY, STEPS_PER_DECAY = 0.1, 0.9978, 100
THRESHOLD = 0.01
"""The soft threshold after each step, in units of the learning rate."""


class SmoothedL0Gate(nn.Module):
    def __init__(self, slots: Slots) -> None:
        super().__init__()
        self.slots = slots
        self.x = nn.Parameter(torch.ones(slots.features))
        self.epsilon = FIRST_EPSILON

    def forward(self, embeddings: Tensor) -> Tensor:
        """[B, S, D] → [B, S, D]. With the arctangent, a gate at zero still has a gradient."""
        x, epsilon = self.x, self.epsilon
        gates = x * x.abs() / (x * x + epsilon) + 10 * math.sqrt(epsilon) * x.atan()
        return embeddings * self.slots.spread(gates).unsqueeze(-1)

    @torch.no_grad()
    def shrink(self, threshold: float) -> None:
        self.x.copy_(nn.functional.softshrink(self.x, threshold))


class Lpfs(GateSearch):
    """Gates learn with the model, on training rows."""

    def score(self, task: Task) -> Importances:
        gate = SmoothedL0Gate(task.slots())
        trainer, gate_optimizer, steps = self.prepared(task, gate)
        rate = gate_optimizer.defaults["lr"]
        for step, batch in enumerate(trainer.batches(steps, "LPFS search")):
            decays = step * (rate / PUBLISHED_RATE) // STEPS_PER_DECAY
            gate.epsilon = FIRST_EPSILON * DECAY**decays
            trainer.step(log_loss(trainer.model(batch), batch), trainer.optimizer, gate_optimizer)
            gate.shrink(THRESHOLD * rate)
        return Importances.of(task, gate.x, notes={"validation_ne": trainer.validation_ne()})
