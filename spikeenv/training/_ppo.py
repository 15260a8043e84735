"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347) of the spiking actor."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikeenv._core.aliases import Info
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv.nn import RunningNorm
from spikeenv.training._contract import map_state, parts_of, zeroed
from spikeenv.training._network import Actor, critic_for
from spikeenv.training._settings import Settings

_CLIP, _MINIBATCH, _LONGEST_GRADIENT, _LARGEST_REWARD = 0.2, 256, 0.5, 10.0
_SYNAPSES = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)
_WILD = 100  # times the usual reward


class Rollout(NamedTuple):
    """S steps of B envs, `(S, B, ...)`. The first three go on to the next observation."""

    frames: Tensor
    first: Tensor
    memories: Tensor  # the network's state before each decision, flat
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


class Learner:
    """Plays rollouts with `actor`, and improves it on them."""

    def __init__(self, actor: Actor, settings: Settings) -> None:
        self._actor, self._settings, self.has_state = actor, settings, actor.has_state
        self._state = None
        if self.has_state:
            silence = torch.zeros(
                actor.spikes.encoder.steps, settings.num_envs, *actor.inputs.shape
            )
            _, state = actor.decide(silence, None, torch.ones(1, settings.num_envs).bool())
            self._state = map_state(torch.zeros_like, state)
        self._critic = critic_for(math.prod(actor.inputs.frame_shape) + self._memory().shape[1])
        self._scale = RewardScale(settings.num_envs, settings.gamma)
        self._weights = [list(network.parameters()) for network in (actor, self._critic)]
        groups = [{"params": weights} for weights in self._weights]
        self._optimizer = torch.optim.Adam(groups, eps=1e-5, fused=True)
        layers = [m for m in actor.network.modules() if isinstance(m, _SYNAPSES)]
        if settings.spike_penalty and not layers:
            raise ValueError("spike_penalty needs a network with Linear or Conv layers.")
        self._penalised = layers if settings.spike_penalty else []

    @property
    def parts(self) -> dict[str, Any]:
        """All that a checkpoint must hold."""
        return {
            "network": self._actor,
            "critic": self._critic,
            "optimizer": self._optimizer,
            "reward_scale": self._scale,
            **({"state": self} if self.has_state else {}),
        }

    def state_dict(self) -> dict[str, Any]:
        """The state that the network carries into the next rollout."""
        return {"tensors": parts_of(self._state)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for part, values in zip(parts_of(self._state), saved["tensors"], strict=True):
            part.copy_(values)

    def _memory(self) -> Tensor:
        """The state as `(B, N)` values in [-1, 1]. The critic must know what the actor recalls."""
        count = self._settings.num_envs
        if not (parts := self.has_state and parts_of(self._state)):
            return torch.empty(count, 0)
        return torch.cat([part.reshape(count, -1).float().cpu() for part in parts], 1).tanh()

    @torch.no_grad()
    def collect(
        self,
        envs: BatchedEnvironment,
        info: Info,
        steps: int,
        on_step: Callable[[Info, Tensor], None],
    ) -> tuple[Rollout, Info]:
        """Play on from the observation in `info`. Also returns the info to go on from."""

        def observed() -> tuple[Tensor, Tensor, Tensor]:
            self._state = zeroed(self._state, first := torch.as_tensor(info["first"]))
            return torch.from_numpy(info["delta_obs"]), first, self._memory()

        actor, seen, played = self._actor, [observed()], []
        start = map_state(torch.clone, self._state)
        for _ in range(steps):
            (frames, first, _), keys = seen[-1], actor.spikes.keys_of(info)
            outputs, self._state = actor(frames, keys, self._state, first[None])
            choices = actor.head.sample(outputs)
            _, rewards, terminated, truncated, info = envs.step(actor.head.actions(choices))
            on_step(info, rewards)
            seen.append(observed())
            played.append((keys, choices, outputs, rewards, terminated, truncated))
        columns = [*zip(*seen, strict=True), *zip(*played, strict=True)]
        return Rollout._make([*(torch.from_numpy(np.stack(each)) for each in columns), start]), info

    def learn(self, rollout: Rollout, share_done: float) -> dict[str, float]:
        """Improve the actor and the critic. Returns figures for a log."""
        settings = self._settings
        for group in self._optimizer.param_groups:
            group["lr"] = settings.learning_rate * min(1.0, 2 * (1 - share_done))
        samples = self._samples(rollout)
        if len(samples[0]) < 2:
            return {}
        with self._training() as spikes:
            for _ in range(settings.epochs):
                figures = [
                    self._step(outputs, spikes, *(column[batch] for column in samples))
                    for outputs, batch in self._minibatches(rollout)
                ]
        # Only now, so that each step above saw the very spikes that the actor played on.
        self._actor.inputs.update(rollout.frames[:-1][~rollout.was_reset])
        means = torch.stack(figures).mean(0).tolist()
        return dict(zip(("value_loss", "entropy", "kl"), means, strict=True))

    @contextlib.contextmanager
    def _training(self) -> Iterator[list[Tensor]]:
        """Training mode, with a list that gets the spikes that the penalty is on."""
        spikes: list[Tensor] = []
        with contextlib.ExitStack() as undo:
            undo.callback(self._actor.network.train().eval)
            for layer in self._penalised:
                undo.enter_context(layer.register_forward_pre_hook(lambda _, x: spikes.extend(x)))
            yield spikes

    def _minibatches(self, rollout: Rollout) -> Iterator[tuple[Tensor, Tensor]]:
        """The actor's present outputs on each of an epoch, and their places among `_samples`."""
        actor, counted = self._actor, ~rollout.was_reset
        steps, envs = counted.nonzero().T
        order = torch.randperm(counted.shape[1] if self.has_state else len(steps))
        for batch in order.tensor_split(max(1, round(len(steps) / _MINIBATCH))):
            if self.has_state:  # whole envs, so that gradients pass back through their decisions
                own = batch.sort().values
                frames, keys = rollout.frames[:-1, own], rollout.keys[:, own]
                state = map_state(operator.itemgetter(own), rollout.state)
                outputs, _ = actor(
                    frames.flatten(0, 1), keys.flatten(0, 1), state, rollout.first[:-1, own]
                )
                yield outputs[counted[:, own].flatten()], torch.isin(envs, own)
            else:
                places = steps[batch], envs[batch]
                yield actor(rollout.frames[places], rollout.keys[places])[0], batch

    @torch.no_grad()
    def _samples(self, rollout: Rollout) -> list[Tensor]:
        """The last arguments of `_step`, for each step whose action counted."""
        frames = self._actor.inputs.normalised(rollout.frames.flatten(0, 1))
        known = torch.cat([frames.view(*rollout.first.shape, -1), rollout.memories], 2)
        values = self._critic(known.flatten(0, 1)).view(rollout.first.shape)
        rewards = self._scale(rollout.rewards.float(), rollout.was_reset)
        endings = rollout.terminated, rollout.truncated
        advantages = advantages_of(rewards, values, *endings, self._settings)
        counted = ~rollout.was_reset
        choices = rollout.choices[counted]
        log_probs, _ = self._actor.head.log_prob_and_entropy(rollout.outputs[counted], choices)
        returns, advantages = (advantages + values[:-1])[counted], advantages[counted]
        advantages = advantages - advantages.mean()
        advantages /= advantages.square().mean().sqrt() + 1e-8
        return [known[:-1][counted], choices, log_probs, advantages, returns]

    def _step(
        self,
        outputs: Tensor,
        spikes: list[Tensor],
        known: Tensor,
        choices: Tensor,
        old_log_probs: Tensor,
        advantages: Tensor,
        returns: Tensor,
    ) -> Tensor:
        log_probs, entropy = self._actor.head.log_prob_and_entropy(outputs, choices)
        log_ratio = log_probs - old_log_probs
        ratio = log_ratio.exp()
        gain = torch.min(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages).mean()
        value_loss = (self._critic(known) - returns).square().mean()
        loss = value_loss - gain - self._settings.entropy_bonus * entropy
        if spikes:
            flat = torch.cat([each.flatten() for each in spikes])
            rate = flat.where(flat >= 0, -flat).mean()  # abs has no slope for a silent neuron
            loss = loss + self._settings.spike_penalty * rate.cpu()
            spikes.clear()
        self._optimizer.zero_grad()
        loss.backward()
        for weights in self._weights:
            torch.nn.utils.clip_grad_norm_(weights, _LONGEST_GRADIENT, foreach=True)
        self._optimizer.step()
        with torch.no_grad():
            return torch.stack([value_loss, entropy, (ratio - 1 - log_ratio).mean()])
