"""The vectors that a network sees: each feature's pooled embedding, then each match's inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Slots(nn.Module):
    """Says which of the S slots each of the F features feeds. A match is fed by two."""

    pairs: Tensor

    def __init__(self, features: int, matches: Sequence[tuple[int, int]] = ()) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("pairs", torch.tensor(matches, dtype=torch.long).view(-1, 2))

    def spread(self, gates: Tensor) -> Tensor:
        """[..., F] → [..., S]. A match is as open as the product of its features' gates."""
        if not len(self.pairs):
            return gates
        return torch.cat([gates, gates[..., self.pairs[:, 0]] * gates[..., self.pairs[:, 1]]], -1)

    def summed(self, values: Tensor) -> Tensor:
        """[..., S] → [..., F]: for each feature, the sum over the slots that it feeds."""
        sums, of_matches = values[..., : self.features], values[..., self.features :]
        for side in self.pairs.to(values.device).T:
            sums = sums.index_add(-1, side, of_matches)
        return sums

    def fed_by(self, feature: int) -> list[int]:
        matches = (self.pairs == feature).any(dim=1).nonzero().view(-1)
        return [feature, *(self.features + matches).tolist()]
