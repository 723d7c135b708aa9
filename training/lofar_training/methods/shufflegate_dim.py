"""ShuffleGate with a gate for each dimension of each feature, which measures widths."""

import torch
from torch import Tensor, nn

from lofar_spark.runs.widths import WIDTHS_NOTE
from lofar_training.embeddings import widest
from lofar_training.methods.base import Importances
from lofar_training.methods.shufflegate import KEEP_ABOVE, ShuffleGate, ShufflingGate, scores_of
from lofar_training.slots import Slots
from lofar_training.task import Task


class DimensionGate(ShufflingGate):
    """A match needs no width, so its inputs pass as they are."""

    def __init__(self, slots: Slots, dim: int) -> None:
        super().__init__(slots)
        self.theta = nn.Parameter(torch.ones(slots.features, dim))

    def by_slot(self) -> Tensor:
        return nn.functional.pad(self.gates(), (0, 0, 0, len(self.slots.pairs)), value=1.0)


class ShuffleGatePerDimension(ShuffleGate):
    """A feature's score is the sum of its gates. They share its `penalty` equally."""

    predicts_ne = False

    def score(self, task: Task) -> Importances:
        dims = [table.dim for _, table in task.tables for _ in table.features]
        widths = torch.tensor(dims, device=task.workers.device).unsqueeze(1)
        gate = DimensionGate(task.slots(), widest(task))
        is_real = torch.arange(widest(task)).to(widths) < widths
        validation_ne = self.search(task, gate, self.price(task) * is_real / widths)

        gates = gate.gates().detach() * is_real
        opened = zip((gates > KEEP_ABOVE).sum(dim=1).tolist(), dims, strict=True)
        notes = {
            "validation_ne": validation_ne,
            WIDTHS_NOTE: dict(zip(task.features, opened, strict=True)),
        }
        return scores_of(task, gates.sum(dim=1), gates[is_real], notes)
