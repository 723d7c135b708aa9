"""Networks as a user would plug them in."""

import torch
from torch import nn


class Linear(nn.Module):
    def __init__(self, features, dim, dense_width):
        super().__init__()
        self.features = features
        self.layer = nn.Linear(len(features) * dim + dense_width, 1)

    def forward(self, dense, embeddings):
        return self.layer(torch.cat([dense, embeddings.flatten(1)], dim=1))


class TwoLogits(Linear):
    def forward(self, dense, embeddings):
        return super().forward(dense, embeddings).expand(-1, 2)


class NotANumberInTraining(Linear):
    def forward(self, dense, embeddings):
        return super().forward(dense, embeddings) + (torch.nan if self.training else 0)
