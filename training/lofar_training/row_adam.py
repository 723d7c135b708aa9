"""Adam over a matrix of which each step uses few rows, at the cost of those rows alone.

Adam's momentum keeps moving a row that has no gradient. `torch.optim.SparseAdam` drops that
movement, which is nine tenths of all that a rare ID learns. Here it is a geometric series that is
added when the row is next read, so the weights are those of `torch.optim.Adam`, up to its ε.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8

_FADE = BETA1 / math.sqrt(BETA2)  # What an idle step leaves of m / √v.
_TERMS = 200  # By then a row has stopped moving.
_SETTLED = 20_000  # By then the bias corrections are 1.


def _drift_after_each_step() -> Tensor:
    """How far a row would move if it were idle from step t on, in units of rate × m / √v."""
    steps = np.arange(1, _SETTLED + _TERMS + 1)
    corrections = np.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
    return torch.tensor(np.correlate(corrections, _FADE ** np.arange(1, _TERMS + 1))).float()


@dataclass(frozen=True)
class RowState:
    """N distinct rows as they are now: their weights and Adam's two moments, each [N, D]."""

    rows: Tensor
    weights: Tensor
    mean: Tensor
    square: Tensor


class RowAdam:
    def __init__(self, weights: Tensor, rate: float) -> None:
        self._rate, self._steps = rate, 0
        self._drift = _drift_after_each_step().to(weights.device) * rate
        # A row's weights and moments lie together, as of the step in `_written_at`.
        self._stored = torch.stack([weights, *torch.zeros(2, *weights.shape).to(weights)], dim=1)
        self._written_at = weights.new_zeros(len(weights), dtype=torch.int64)

    def read(self, rows: Tensor) -> RowState:
        weights, mean, square = self._stored.index_select(0, rows).transpose(0, 1).contiguous()
        then = self._written_at.index_select(0, rows)
        idle = (self._steps - then).float().unsqueeze(1)
        drift = self._drift[then.clamp(max=_SETTLED)].unsqueeze(1)
        drift -= _power(_FADE, idle) * self._drift[min(self._steps, _SETTLED)]
        weights.addcdiv_(mean * drift, self._scale(square), value=-1)
        return RowState(rows, weights, mean * _power(BETA1, idle), square * _power(BETA2, idle))

    def step(self, now: RowState, gradient: Tensor) -> None:
        """One step for the whole matrix. The gradient of every row outside `now` is zero."""
        self._steps += 1
        mean = now.mean.lerp(gradient, 1 - BETA1)
        square = now.square.lerp(gradient * gradient, 1 - BETA2)
        rate = self._rate * math.sqrt(1 - BETA2**self._steps) / (1 - BETA1**self._steps)
        weights = now.weights.detach().addcdiv(mean, self._scale(square), value=-rate)
        self._write(RowState(now.rows, weights, mean, square))

    def weights(self) -> Tensor:
        """The whole matrix, brought up to date. It is not a copy."""
        self._write(self.read(torch.arange(len(self._stored), device=self._stored.device)))
        return self._stored[:, 0]

    def _scale(self, square: Tensor) -> Tensor:
        return square.sqrt().add_(EPSILON * math.sqrt(1 - BETA2 ** max(self._steps, 1)))

    def _write(self, now: RowState) -> None:
        self._stored[now.rows] = torch.stack([now.weights, now.mean, now.square], dim=1)
        self._written_at.index_fill_(0, now.rows, self._steps)


def _power(base: float, exponents: Tensor) -> Tensor:
    # `exp` is many times slower where it underflows.
    return (exponents * math.log(base)).clamp_(min=-60).exp_()
