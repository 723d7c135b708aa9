"""The base classes of the trained ranking methods."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Adam
from typing_extensions import Self

from lofar_spark.runs.fingerprints import NETWORK_INPUTS, Input
from lofar_spark.runs.record import Record
from lofar_spark.runs.sample import Split
from lofar_training.batches import Batch
from lofar_training.config import HashedSection
from lofar_training.task import Task
from lofar_training.trainer import Trainer, log_loss

PUBLISHED_RATE = 1e-3
"""The gates' learning rate in the published schedules. At twice that, they run twice as fast."""

_MIN_SEARCH_BATCH = 32
_MIN_SEARCH_STEPS = 200
_PENALTY_OF_ALL_GATES = 0.05
_LADDER = (1 / 16, 1 / 4, 1, 4, 16)


class Importances(Record):
    """Higher is better. `notes` go into the ranking's provenance, and `warnings` to the user."""

    by_feature: dict[str, float]
    notes: dict[str, Any] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: Task, values: Tensor, **rest: Any) -> Self:
        """From a tensor [F] in the order of `task.features`."""
        return cls(by_feature=dict(zip(task.features, values.tolist(), strict=True)), **rest)


class Method(HashedSection):
    """Its fields are its keys under `train_rank.settings`. It must never read test rows."""

    version: ClassVar[int] = 1
    """Raise it when a change to the method would change a stored score."""
    inputs: ClassVar[tuple[Input, ...]] = NETWORK_INPUTS
    """The parts of the run whose change makes its ranking stale."""
    interaction_aware: ClassVar[bool] = True
    needs_training: ClassVar[bool] = True
    predicts_ne: ClassVar[bool] = False
    """Whether its notes say how many features it `kept`, and their `predicted_ne`."""

    @abstractmethod
    def score(self, task: Task) -> Importances: ...

    def ladder(self, task: Task) -> list[Self]:
        """The settings to sweep: these, and variants that keep more features or fewer."""
        return [self]


class GateSearch(Method):
    """Learns a gate for each feature. Its schedules are scaled to the number of steps."""

    reach: ClassVar[float] = 1.5
    """The default learning rate × steps: the published rate at 1,500 steps, for any number."""

    steps: PositiveInt = 1500
    max_epochs: PositiveFloat = 1.0
    learning_rate: PositiveFloat | None = None

    def paced(self, task: Task) -> tuple[Task, int]:
        """Fits the search into `max_epochs`, by smaller batches first and then fewer steps.

        From its second pass a model memorises rare IDs, and gates then measure that.
        """
        rows = self.max_epochs * task.totals(Split.TRAIN).rows
        size = min(max(int(rows / self.steps), _MIN_SEARCH_BATCH), task.model.batch_size)
        steps = min(max(int(rows / size), _MIN_SEARCH_STEPS), self.steps)
        return replace(task, model=task.model.model_copy(update={"batch_size": size})), steps

    def prepared(self, task: Task, gate: nn.Module) -> tuple[Trainer, Adam, int]:
        """The trainer of a model with this gate, the gate's optimizer, and the number of steps."""
        paced, steps = self.paced(task)
        rate = self.learning_rate or self.reach / steps
        return Trainer(paced, gate), Adam(gate.parameters(), rate), steps


class PenalisedSearch(GateSearch):
    """`penalty` is the NE that a feature must save to keep its gate open.

    The more features there are, the less each can save, so by default all the gates together cost
    a fixed amount.
    """

    penalty: PositiveFloat | None = None

    def ne_penalty(self, task: Task) -> float:
        return self.penalty or _PENALTY_OF_ALL_GATES / len(task.features)

    def price(self, task: Task) -> float:
        """The log loss that one open gate costs."""
        return self.ne_penalty(task) * task.totals(Split.TRAIN).entropy

    def ladder(self, task: Task) -> list[Self]:
        penalties = (self.ne_penalty(task) * factor for factor in _LADDER)
        return [self.model_copy(update={"penalty": penalty}) for penalty in penalties]


@contextmanager
def held_out_loss(trainer: Trainer, batch: Batch) -> Iterator[Tensor]:
    """The log loss of validation rows, for a step that only the gate learns from."""
    model = trainer.model
    with torch.no_grad():
        embeddings = model.embed(batch)
    model.gate.requires_grad_(True)
    with trainer.frozen():
        yield log_loss(model(batch, embeddings), batch)
    model.gate.requires_grad_(False)


def embedding_gradients(trainer: Trainer) -> Iterator[tuple[Tensor, Tensor]]:
    """Per validation batch: embeddings and the gradient of each row's weighted loss: [B, S, D]."""
    for batch in trainer.validation.one_pass(trainer.evaluation_batch):
        with torch.no_grad():
            embeddings = trainer.model.embed(batch)
        with trainer.frozen():
            total = log_loss(trainer.model(batch, embeddings.requires_grad_()), batch)
            (gradients,) = torch.autograd.grad(total * len(embeddings), embeddings)
        yield embeddings.detach(), gradients
