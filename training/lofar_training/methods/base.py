"""What a ranking method is."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from lofar_spark.config.file import Section
from lofar_spark.runs.record import Record
from lofar_spark.runs.shards import Split
from lofar_training.task import Task

_MIN_SEARCH_BATCH = 32
_MIN_SEARCH_STEPS = 200
_PENALTY_OF_ALL_GATES = 0.05


class Scores(Record):
    """Higher is better. `notes` go into the ranking's provenance, and `warnings` to the user."""

    by_feature: dict[str, float]
    notes: dict[str, Any] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: Task, values: Tensor, **rest: Any) -> Self:
        """From a tensor [F] in the order of `task.features`."""
        return cls(by_feature=dict(zip(task.features, values.tolist(), strict=True)), **rest)


class Method(Section):
    """Its fields are its keys under `train_rank.settings`. It must never read test rows."""

    version: ClassVar[int] = 1
    """Raise it when a change to the method would change a stored score."""
    interaction_aware: ClassVar[bool] = True

    @abstractmethod
    def score(self, task: Task) -> Scores: ...


class GateSearch(Method):
    """Learns a gate for each feature in a set number of steps, over which schedules stretch.

    `penalty` is the NE that a feature must save to keep its gate open. The more features there
    are, the less each can save, so by default all the gates together cost a fixed amount.
    """

    steps: PositiveInt = 1500
    max_epochs: PositiveFloat = 1
    penalty: PositiveFloat | None = None

    def price(self, task: Task) -> float:
        """The log loss that one open gate costs."""
        penalty = self.penalty or _PENALTY_OF_ALL_GATES / len(task.features)
        return penalty * task.outcomes(Split.TRAIN).entropy

    def paced(self, task: Task) -> tuple[Task, int]:
        """The task and the number of steps, fitted into `max_epochs`: batches shrink, then steps.

        From its second pass a model memorises rare IDs, and gates then measure that.
        """
        rows = self.max_epochs * len(task.outcomes(Split.TRAIN).positive)
        size = min(max(int(rows / self.steps), _MIN_SEARCH_BATCH), task.model.batch_size)
        steps = min(max(int(rows / size), _MIN_SEARCH_STEPS), self.steps)
        return replace(task, model=task.model.model_copy(update={"batch_size": size})), steps
