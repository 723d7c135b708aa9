"""AutoField: each feature has a logit for keeping it and one for dropping it."""

import torch
from torch import Tensor, nn

from lofar_training.methods.base import PUBLISHED_RATE, GateSearch, Importances, held_out_loss
from lofar_training.slots import Slots
from lofar_training.task import Task
from lofar_training.trainer import log_loss

KEEP = 1
LAST_TEMPERATURE, COOLING = 0.01, 5e-5
STEPS_PER_GATE_STEP = 10


class GumbelGate(nn.Module):
    def __init__(self, slots: Slots) -> None:
        super().__init__()
        self.slots = slots
        self.logits = nn.Parameter(torch.full((slots.features, 2), 0.5))
        self.temperature = 1.0

    def forward(self, embeddings: Tensor) -> Tensor:
        """[B, S, D] → [B, S, D]. All rows share one draw, in evaluation too."""
        gates = nn.functional.gumbel_softmax(self.logits, self.temperature)[:, KEEP]
        return embeddings * self.slots.spread(gates).unsqueeze(-1)


class AutoField(GateSearch):
    """The model steps on training rows, and now and then the logits step on validation rows."""

    # The search ends as the temperature reaches its last value.
    reach = PUBLISHED_RATE * (1 - LAST_TEMPERATURE) / COOLING

    def score(self, task: Task) -> Importances:
        gate = GumbelGate(task.slots()).requires_grad_(False)
        trainer, gate_optimizer, steps = self.prepared(task, gate)
        rate = gate_optimizer.defaults["lr"]
        held_out = trainer.validation.endless(task.model.batch_size)

        for step, batch in enumerate(trainer.batches(steps, "AutoField search")):
            gate.temperature = max(1 - COOLING * step * rate / PUBLISHED_RATE, LAST_TEMPERATURE)
            trainer.step(log_loss(trainer.model(batch), batch), trainer.optimizer)
            if step % STEPS_PER_GATE_STEP == 0:
                with held_out_loss(trainer, next(held_out)) as loss:
                    trainer.step(loss, gate_optimizer)

        chances = Importances.of(task, gate.logits.softmax(dim=1)[:, KEEP]).by_feature
        return Importances.of(task, gate.logits[:, KEEP], notes={"keep_probabilities": chances})
