"""What the actor played, and the advantages that its rewards show."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spikeenv.nn import RunningNorm
from spikeenv.training._settings import Settings

_LARGEST_REWARD = 10.0
_WILD = 100  # times the usual reward


class Rollout(NamedTuple):
    """S steps of B envs, `(S, B, ...)`. The first five go on to the next observation."""

    frames: Tensor
    first: Tensor
    lives: Tensor
    memories: Tensor  # the network's state before each decision, flat
    features: Tensor  # what the critic shares with the network
    keys: Tensor
    choices: Tensor
    outputs: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    state: Any  # the network's at the start, `(B, ...)`

    @property
    def was_reset(self) -> Tensor:
        """The step after an ending only resets the env: its action did nothing."""
        return self.first[1:]


class RewardScale(torch.nn.Module):
    """Divides rewards by the running spread of the discounted return.

    A wild reward counts for that spread as 100 times the `usual` one, which at most doubles in a
    rollout. So a single one does no harm, and a large one that keeps coming soon counts in full.
    """

    returns: Tensor
    usual: Tensor

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self._gamma, self.spread = gamma, RunningNorm(1)
        self.register_buffer("returns", torch.zeros(num_envs))
        self.register_buffer("usual", torch.zeros(()))

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Also reads checkpoints that have no `usual`."""
        return super().load_state_dict({"usual": self.usual, **state_dict}, *args, **kwargs)

    def forward(self, rewards: Tensor, was_reset: Tensor) -> Tensor:
        """Take in `rewards`, `(S, B)`, and give them scaled."""
        common = rewards.abs().quantile(0.99, interpolation="lower")
        usual = float(self.usual.maximum(common)) or 1 / _WILD
        self.usual = rewards.abs().max().clamp(usual, 2 * usual)
        tamed = rewards.clamp(-_WILD * usual, _WILD * usual)
        returns = []
        for reward, goes_on in zip(tamed, ~was_reset, strict=True):
            self.returns = self._gamma * goes_on * self.returns + reward
            returns.append(self.returns)
        self.spread.update(torch.stack(returns)[..., None])
        scaled = rewards * (self.spread.var + 1e-8).rsqrt()
        return scaled.clamp(-_LARGEST_REWARD, _LARGEST_REWARD)


def advantages_of(
    rewards: Tensor, values: Tensor, terminated: Tensor, truncated: Tensor, settings: Settings
) -> Tensor:
    """Generalised advantage estimates `(S, B)`, from `values`, `(S + 1, B)`."""
    errors = rewards + settings.gamma * values[1:] * ~terminated - values[:-1]
    carried = settings.gamma * settings.gae_lambda * ~(terminated | truncated)
    for step in reversed(range(len(errors) - 1)):
        errors[step] += carried[step] * errors[step + 1]
    return errors
