"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347) of the spiking actor."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikeenv._core.aliases import Info
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv.nn import RunningNorm
from spikeenv.training._network import Actor, critic_for
from spikeenv.training._settings import Settings

_CLIP, _MINIBATCH, _LONGEST_GRADIENT, _LARGEST_REWARD = 0.2, 256, 0.5, 10.0
_WILD = 100  # times the usual reward


class Rollout(NamedTuple):
    """S steps of B envs, `(S, B, ...)`. `frames` go on to the next observation."""

    frames: Tensor
    keys: Tensor
    choices: Tensor
    outputs: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    was_reset: Tensor  # the step after an ending only resets the env: its action did nothing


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


class Learner:
    """Plays rollouts with `actor`, and improves it on them."""

    def __init__(self, actor: Actor, settings: Settings) -> None:
        self._actor, self._settings = actor, settings
        self._critic = critic_for(actor.inputs)
        self._scale = RewardScale(settings.num_envs, settings.gamma)
        self._weights = [list(network.parameters()) for network in (actor, self._critic)]
        groups = [{"params": weights} for weights in self._weights]
        self._optimizer = torch.optim.Adam(groups, eps=1e-5, fused=True)

    @property
    def parts(self) -> dict[str, Any]:
        """All that a checkpoint must hold."""
        return {
            "network": self._actor,
            "critic": self._critic,
            "optimizer": self._optimizer,
            "reward_scale": self._scale,
        }

    @torch.no_grad()
    def collect(
        self,
        envs: BatchedEnvironment,
        info: Info,
        steps: int,
        on_step: Callable[[Info, Tensor], None],
    ) -> tuple[Rollout, Info]:
        """Play on from the observation in `info`. Also returns the info to go on from."""
        head, frames, played = self._actor.head, [info["delta_obs"]], []
        for _ in range(steps):
            keys = self._actor.spikes.keys_of(info)
            outputs = self._actor(torch.from_numpy(frames[-1]), keys)
            choices = head.sample(outputs)
            _, rewards, terminated, truncated, info = envs.step(head.actions(choices))
            on_step(info, rewards)
            frames.append(info["delta_obs"])
            played.append((keys, choices, outputs, rewards, terminated, truncated, info["first"]))
        columns = [frames, *zip(*played, strict=True)]
        return Rollout(*(torch.from_numpy(np.stack(column)) for column in columns)), info

    def learn(self, rollout: Rollout, share_done: float) -> dict[str, float]:
        """Improve the actor and the critic. Returns figures for a log."""
        settings = self._settings
        for group in self._optimizer.param_groups:
            group["lr"] = settings.learning_rate * min(1.0, 2 * (1 - share_done))
        samples = self._samples(rollout)
        if (count := len(samples[0])) < 2:
            return {}
        for _ in range(settings.epochs):
            batches = torch.randperm(count).tensor_split(max(1, round(count / _MINIBATCH)))
            figures = [self._step(*(column[batch] for column in samples)) for batch in batches]
        # Only now, so that each step above saw the very spikes that the actor played on.
        self._actor.inputs.update(samples[0])
        means = torch.stack(figures).mean(0).tolist()
        return dict(zip(("value_loss", "entropy", "kl"), means, strict=True))

    @torch.no_grad()
    def _samples(self, rollout: Rollout) -> list[Tensor]:
        """The arguments of `_step`, for each step whose action counted."""
        states = self._actor.inputs.normalised(rollout.frames.flatten(0, 1))
        values = self._critic(states).view(rollout.frames.shape[:2])
        rewards = self._scale(rollout.rewards.float(), rollout.was_reset)
        endings = rollout.terminated, rollout.truncated
        advantages = advantages_of(rewards, values, *endings, self._settings)
        counted = ~rollout.was_reset
        choices = rollout.choices[counted]
        log_probs, _ = self._actor.head.log_prob_and_entropy(rollout.outputs[counted], choices)
        returns, advantages = (advantages + values[:-1])[counted], advantages[counted]
        advantages = advantages - advantages.mean()
        advantages /= advantages.square().mean().sqrt() + 1e-8
        frames, keys = rollout.frames[:-1][counted], rollout.keys[counted]
        return [frames, keys, choices, log_probs, advantages, returns]

    def _step(
        self,
        frames: Tensor,
        keys: Tensor,
        choices: Tensor,
        old_log_probs: Tensor,
        advantages: Tensor,
        returns: Tensor,
    ) -> Tensor:
        actor = self._actor
        outputs = actor(frames, keys)
        log_probs, entropy = actor.head.log_prob_and_entropy(outputs, choices)
        log_ratio = log_probs - old_log_probs
        ratio = log_ratio.exp()
        gain = torch.min(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages).mean()
        value_loss = (self._critic(actor.inputs.normalised(frames)) - returns).square().mean()
        self._optimizer.zero_grad()
        (value_loss - gain - self._settings.entropy_bonus * entropy).backward()
        for weights in self._weights:
            torch.nn.utils.clip_grad_norm_(weights, _LONGEST_GRADIENT, foreach=True)
        self._optimizer.step()
        with torch.no_grad():
            return torch.stack([value_loss, entropy, (ratio - 1 - log_ratio).mean()])
