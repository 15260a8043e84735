"""From the network's readout to actions: a distribution for each kind of action space.

A head takes `size` outputs a decision. It gives the `best` choices `(B, K)`, a `sample` from
torch's global generator, their log probability `(B,)` with the mean entropy, and the `actions`
`(B, *space.shape)` that they stand for.
"""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import as_box, bounds_of

_FIRST_LOG_SPREAD = -0.5


class GaussianHead(torch.nn.Module):
    """Normal choices with a trained spread. -1 and 1 stand for the bounds that the Box has."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self._space, self.size = space, math.prod(space.shape)
        low, high = bounds_of(space)
        low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        high = np.where(np.isfinite(high), high, low + 2)
        self.middle, self.reach = (high + low) / 2, (high - low) / 2
        self.log_spread = torch.nn.Parameter(torch.full((self.size,), _FIRST_LOG_SPREAD))

    def best(self, outputs: Tensor) -> Tensor:
        return outputs

    def sample(self, outputs: Tensor) -> Tensor:
        return outputs + self.log_spread.exp() * torch.randn_like(outputs)

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        z = (choices - outputs) * (-self.log_spread).exp()
        log_norm = self.log_spread.sum() + self.size * math.log(2 * math.pi) / 2
        return -0.5 * z.square().sum(1) - log_norm, log_norm + self.size / 2

    def actions(self, choices: Tensor) -> Array:
        space = self._space
        values = self.middle + self.reach * choices.numpy(force=True).reshape(-1, *space.shape)
        if space.dtype is not None and space.dtype.kind != "f":
            values = values.round()
        actions: Array = values.clip(space.low, space.high).astype(space.dtype)
        return actions


class CategoricalHead(torch.nn.Module):
    """One softmax for each of the K whole numbers in an action."""

    _impossible: Tensor

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        box: Any = as_box(space)
        self._shape, self._lowest = space.shape or (), box.low.ravel().astype(np.int64)
        counts = torch.tensor(box.high.ravel() - self._lowest + 1)
        # Each number gets as many outputs as the one with most values, and never picks the spare.
        spare = torch.arange(int(counts.max())) >= counts[:, None]
        self.register_buffer("_impossible", spare * -1e9, persistent=False)
        self.size = spare.numel()

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs.view(-1, *self._impossible.shape) + self._impossible

    def best(self, outputs: Tensor) -> Tensor:
        return self._logits(outputs).argmax(2)

    def sample(self, outputs: Tensor) -> Tensor:
        chances = self._logits(outputs).softmax(2)
        return torch.multinomial(chances.flatten(0, 1), 1).view(chances.shape[:2])

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        logs = self._logits(outputs).log_softmax(2)
        entropy = -(logs.exp() * logs).sum() / len(logs)
        return logs.gather(2, choices[..., None]).sum((1, 2)), entropy

    def actions(self, choices: Tensor) -> Array:
        actions: Array = (choices.numpy(force=True) + self._lowest).reshape(-1, *self._shape)
        return actions


Head: TypeAlias = GaussianHead | CategoricalHead


def head_for(space: Space[Any]) -> Head:
    """The head that plays in `space`."""
    if isinstance(space, spaces.Box):
        return GaussianHead(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return CategoricalHead(space)
    raise TypeError(
        f"train needs Discrete, MultiDiscrete, MultiBinary or Box actions, got {space}. Give a "
        "function that wraps the env in gymnasium.wrappers.TransformAction."
    )
