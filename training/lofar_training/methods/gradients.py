"""How a trained model's loss on validation rows depends on each embedding, to first order."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lofar_training.trainer import Trainer, log_loss


def embedding_gradients(trainer: Trainer) -> Iterator[tuple[Tensor, Tensor]]:
    """For each batch, the embeddings and the gradient of each row's weighted loss: [B, S, D]."""
    for batch in trainer.validation.one_pass(trainer.evaluation_batch):
        with torch.no_grad():
            embeddings = trainer.model.embed(batch)
        with trainer.frozen():
            total = log_loss(trainer.model(batch, embeddings.requires_grad_()), batch)
            (gradients,) = torch.autograd.grad(total * len(embeddings), embeddings)
        yield embeddings.detach(), gradients
