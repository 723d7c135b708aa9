"""ShuffleGate: each gate learns how much of its feature can be replaced by a shuffled copy."""

from typing import Any

import torch
from torch import Tensor, nn

from lofar_spark.runs.widths import WIDTHS_NOTE
from lofar_training.embeddings import widest
from lofar_training.methods.base import Importances, PenalisedSearch, held_out_loss
from lofar_training.slots import Slots
from lofar_training.task import Task
from lofar_training.trainer import log_loss

STEEPNESS = 5
KEEP_ABOVE = 0.5
CLOSED, OPEN = 0.1, 0.9
SEPARATED_SHARE = 0.8
"""The gates have separated when this share is closed or open, and they are not all alike."""


class ShufflingGate(nn.Module):
    def __init__(self, slots: Slots) -> None:
        super().__init__()
        self.slots = slots
        self.theta = nn.Parameter(torch.ones(slots.features))

    def gates(self) -> Tensor:
        return (STEEPNESS * self.theta).sigmoid()

    def forward(self, embeddings: Tensor) -> Tensor:
        """[B, S, D] → [B, S, D]: g·x + (1 − g)·x̃, in evaluation too."""
        return torch.lerp(_shuffled(embeddings.detach()), embeddings, self.by_slot())

    def by_slot(self) -> Tensor:
        """[S, 1] or [S, D]."""
        return self.slots.spread(self.gates()).unsqueeze(-1)


def _shuffled(embeddings: Tensor) -> Tensor:
    """[B, S, D] with a fresh permutation of the rows for each feature."""
    rows, features, dim = embeddings.shape
    device = embeddings.device
    if device.type == "cpu":  # A CPU sorts slowly, and a GPU launches many small kernels slowly.
        sources = torch.stack([torch.randperm(rows) for _ in range(features)], dim=1)
    else:
        sources = torch.rand(rows, features, device=device).argsort(dim=0)
    places = sources * features + torch.arange(features, device=device)
    return embeddings.reshape(-1, dim).index_select(0, places.view(-1)).view_as(embeddings)


class ShuffleGate(PenalisedSearch):
    """Model steps on training rows alternate with gate steps on validation rows.

    The paper's alpha is `penalty` times the number of features times the label's entropy.
    """

    added_keys = ("learning_rate",)
    predicts_ne = True

    def score(self, task: Task) -> Importances:
        gate = ShufflingGate(task.slots())
        predicted_ne = self.search(task, gate, self.price(task))
        gates = gate.gates().detach()
        notes = {"predicted_ne": predicted_ne, "kept": int((gates > KEEP_ABOVE).sum())}
        return _scores_of(task, gates, gates, notes)

    def search(self, task: Task, gate: ShufflingGate, price: Tensor | float) -> float:
        """Learns the gates, at this log loss for each open one. Returns the validation NE."""
        gate.requires_grad_(False)
        trainer, gate_optimizer, steps = self.prepared(task, gate)
        held_out = trainer.validation.endless(task.model.batch_size)

        for batch in trainer.batches(steps, "ShuffleGate search"):
            trainer.step(log_loss(trainer.model(batch), batch), trainer.optimizer)
            with held_out_loss(trainer, next(held_out)) as loss:
                trainer.step(loss + (price * gate.gates()).sum(), gate_optimizer)
        return trainer.validation_ne()


class DimensionGate(ShufflingGate):
    """A match needs no width, so its inputs pass as they are."""

    def __init__(self, slots: Slots, dim: int) -> None:
        super().__init__(slots)
        self.theta = nn.Parameter(torch.ones(slots.features, dim))

    def by_slot(self) -> Tensor:
        return nn.functional.pad(self.gates(), (0, 0, 0, len(self.slots.pairs)), value=1.0)


class ShuffleGatePerDimension(ShuffleGate):
    """Measures widths. A feature's score is the sum of its gates, which share its `penalty`."""

    predicts_ne = False

    def score(self, task: Task) -> Importances:
        widths = torch.tensor(task.dims, device=task.workers.device).unsqueeze(1)
        gate = DimensionGate(task.slots(), widest(task))
        is_real = torch.arange(widest(task)).to(widths) < widths
        validation_ne = self.search(task, gate, self.price(task) * is_real / widths)

        gates = gate.gates().detach() * is_real
        opened = zip((gates > KEEP_ABOVE).sum(dim=1).tolist(), task.dims, strict=True)
        notes = {
            "validation_ne": validation_ne,
            WIDTHS_NOTE: dict(zip(task.features, opened, strict=True)),
        }
        return _scores_of(task, gates.sum(dim=1), gates[is_real], notes)


def _scores_of(task: Task, scores: Tensor, gates: Tensor, notes: dict[str, Any]) -> Importances:
    """Adds whether the gates have separated."""
    closed, opened = int((gates < CLOSED).sum()), int((gates > OPEN).sum())
    separated = min(closed, opened) > 0 and closed + opened >= SEPARATED_SHARE * len(gates)
    warning = (
        f"the gates have not separated: of {len(gates)}, {closed} are closed and {opened} open.\n"
        f"Use their order, not the cut at {KEEP_ABOVE}. A higher penalty closes more of them."
    )
    notes = {"gates_separated": separated, **notes}
    return Importances.of(task, scores, notes=notes, warnings=() if separated else (warning,))
