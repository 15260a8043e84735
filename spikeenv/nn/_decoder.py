"""Continuous actions from output spikes, by a read-out that is trained."""

from typing import Any

import torch
from gymnasium import Space
from torch import Tensor

from spikeenv._core.arguments import whole_number
from spikeenv._spikes.action_range import action_range
from spikeenv._spikes.layouts import Layout, batch_first


class PopulationDecoder(torch.nn.Module):
    """Spikes of `n` neighbouring neurons for each of a Box's A values, to actions `(B, *shape)`.

        action[a] = middle[a] + reach[a] * tanh(weight[a] · rates[a] + bias[a])

    `middle` and `reach` are half the sum and half the difference of the Box's bounds. This is
    PopSAN's decoder (Tang et al. 2020, arXiv:2010.09635).

    Attributes:
        weight, bias: Parameters `(A, n)` and `(A,)`.
    """

    low: Tensor
    high: Tensor

    def __init__(self, action_space: Space[Any], n: int = 10) -> None:
        super().__init__()
        self.n = whole_number("n", n, 1)
        low, high = action_range("PopulationDecoder", action_space)
        self.register_buffer("low", torch.tensor(low), persistent=False)
        self.register_buffer("high", torch.tensor(high), persistent=False)
        bound = self.n**-0.5  # as for a Linear layer
        self.weight = torch.nn.Parameter(torch.empty(low.size, self.n).uniform_(-bound, bound))
        self.bias = torch.nn.Parameter(torch.zeros(low.size))

    def forward(self, spikes: Tensor, layout: Layout) -> Tensor:
        """`layout` is "BT" for `(B, T, A * n)`, "TB" for `(T, B, A * n)`, or "T" for one train."""
        if not isinstance(spikes, Tensor):
            raise TypeError(f"PopulationDecoder takes a tensor, got {type(spikes).__name__}.")
        trains, count = batch_first(spikes, layout), len(self.weight)
        if trains.shape[2:] != (count * self.n,):
            raise ValueError(
                f"With layout={layout!r}, {count} actions of n={self.n} neurons need spikes "
                f"({', '.join(layout)}, {count * self.n}), got shape {tuple(spikes.shape)}."
            )
        rates = trains.mean(1, dtype=self.weight.dtype).reshape(-1, count, self.n)
        shares = (((rates * self.weight).sum(2) + self.bias).tanh() + 1) / 2
        # lerp is exact at both ends, so rounding cannot leave the Box.
        return self.low.lerp(self.high, shares.view(-1, *self.low.shape))

    def extra_repr(self) -> str:
        return f"actions={tuple(self.low.shape)}, n={self.n}"
