"""SFS: single-shot selection by the gradient of a mask of ones on a trained model."""

import torch

from lofar_training.methods.base import Importances, Method, embedding_gradients
from lofar_training.task import Task
from lofar_training.trainer import Trainer


class Sfs(Method):
    """The mean, over batches of validation rows, of the size of the mask's gradient."""

    def score(self, task: Task) -> Importances:
        trainer = Trainer(task)
        validation_ne = trainer.fit()
        # A mask multiplies its embedding, so at 1 its gradient is the embedding's times that.
        by_batch = [
            (gradients * x).sum(dim=(0, 2)) for x, gradients in embedding_gradients(trainer)
        ]
        by_feature = task.workers.sum(task.slots().summed(torch.stack(by_batch)))
        sizes = by_feature.abs().sum(0) / len(trainer.validation)
        return Importances.of(task, sizes, notes={"validation_ne": validation_ne})
