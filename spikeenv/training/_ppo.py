"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347) of the spiking actor."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeenv._core.aliases import Info
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv.training._contract import map_state, parts_of, zeroed
from spikeenv.training._network import Actor, critic_for, is_convolutional
from spikeenv.training._rollout import RewardScale, Rollout, advantages_of
from spikeenv.training._settings import Settings

_CLIP, _LONGEST_GRADIENT = 0.2, 0.5
_LONGEST_WITH_STATE = 32  # steps: a minibatch is then whole envs, and should hold several
_SYNAPSES = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


class Learner:
    """Plays rollouts with `actor`, and improves it on them. See `Task` for `counts_lives`."""

    def __init__(self, actor: Actor, settings: Settings, counts_lives: bool) -> None:
        self._actor, self._settings, self._counts_lives = actor, settings, counts_lives
        self._shared: Any = actor.network.layers[-1] if is_convolutional(actor.network) else None
        self._state = None
        if self._actor.has_state:
            silence = torch.zeros(
                actor.spikes.encoder.steps, settings.num_envs, *actor.inputs.shape
            )
            _, state = actor.decide(silence, None, torch.ones(1, settings.num_envs).bool())
            self._state = map_state(torch.zeros_like, state)
        seen = settings.hidden[-1] if self._shared else math.prod(actor.inputs.frame_shape)
        self._critic = critic_for(seen + self._memory().shape[1])
        self._scale = RewardScale(settings.num_envs, settings.gamma)
        self._weights = [list(network.parameters()) for network in (actor, self._critic)]
        groups: list[dict[str, Any]] = [{"params": weights} for weights in self._weights]
        if self._shared:
            filters = next(actor.network.parameters())
            groups[0]["params"] = [each for each in self._weights[0] if each is not filters]
            groups.append({"params": [filters], "pace": settings.filter_pace})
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
            **({"state": self} if self._actor.has_state else {}),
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
        if not (parts := parts_of(self._state)):
            return torch.empty(count, 0)
        parts = parts[-1:] if self._shared else parts
        return torch.cat([part.reshape(count, -1).float().cpu() for part in parts], 1).tanh()

    def _decide(self, frames: Tensor, keys: Any, *past: Any) -> tuple[Tensor, Tensor, Any]:
        """The actor's outputs, the features that the critic shares with it, and its last state.

        A critic that read pictures by itself would double the work. So it reads the currents of the
        convolutional network's last layer, and its errors teach that network what to look for.
        """
        with _inputs_of([self._shared.probe] if self._shared else []) as currents:
            outputs, state = self._actor(frames, keys, *past)
        features = torch.cat(currents, 1).mean(0) if currents else torch.empty(len(outputs), 0)
        return outputs, features.cpu(), state

    @torch.no_grad()
    def collect(
        self,
        envs: BatchedEnvironment,
        info: Info,
        steps: int,
        on_step: Callable[[Info, Tensor], None],
    ) -> tuple[Rollout, Info]:
        """Play on from the observation in `info`. Also returns the info to go on from."""
        steps = min(steps, self._settings.rollout_steps)
        steps = min(steps, _LONGEST_WITH_STATE) if self._actor.has_state else steps
        actor, seen, played = self._actor, [], list[Any]()
        start = map_state(torch.clone, self._state)
        while True:
            frames, first = torch.from_numpy(info["delta_obs"]), torch.as_tensor(info["first"])
            self._state, goes_on = zeroed(self._state, first), len(played) < steps
            lives = info["lives"] if self._counts_lives else np.zeros(len(first))
            memory, features = self._memory(), torch.empty(len(first), 0)
            if goes_on or self._shared:  # the last observation is needed only for its value
                keys = actor.spikes.keys_of(info, goes_on)
                outputs, features, state = self._decide(frames, keys, self._state, first[None])
            seen.append((frames, first, lives, memory, features))
            if not goes_on:
                break
            self._state, choices = state, actor.head.sample(outputs)
            _, rewards, terminated, truncated, info = envs.step(actor.head.actions(choices))
            on_step(info, rewards)
            played.append((keys, choices, outputs, rewards, terminated, truncated))
        columns = [*zip(*seen, strict=True), *zip(*played, strict=True)]
        return Rollout._make([*(torch.from_numpy(np.stack(each)) for each in columns), start]), info

    def learn(self, rollout: Rollout, share_done: float) -> dict[str, float]:
        """Improve the actor and the critic. Returns figures for a log."""
        settings = self._settings
        rate = settings.learning_rate * min(1.0, 2 * (1 - share_done))
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group.get("pace", 1)
        samples = self._samples(rollout)
        if len(samples[0]) < 2:
            return {}
        with contextlib.ExitStack() as undo, _inputs_of(self._penalised) as spikes:
            undo.callback(self._actor.network.train().eval)
            for _ in range(settings.epochs):
                figures = [
                    self._step(outputs, features, spikes, *(column[batch] for column in samples))
                    for outputs, features, batch in self._minibatches(rollout)
                ]
        # Only now, so that each step above saw the very spikes that the actor played on.
        self._actor.inputs.update(rollout.frames[:-1], ~rollout.was_reset)
        means = torch.stack(figures).mean(0).tolist()
        return dict(zip(("value_loss", "entropy", "kl"), means, strict=True))

    def _minibatches(self, rollout: Rollout) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """An epoch's present outputs and features, each with their places among `_samples`."""
        counted = ~rollout.was_reset
        steps, envs = counted.nonzero().T
        order = torch.randperm(counted.shape[1] if self._actor.has_state else len(steps))
        for batch in order.tensor_split(max(1, round(len(steps) / self._settings.minibatch))):
            if self._actor.has_state:  # whole envs, so that gradients pass back through time
                own = batch.sort().values
                frames, keys = rollout.frames[:-1, own], rollout.keys[:, own]
                state = map_state(operator.itemgetter(own), rollout.state)
                outputs, features, _ = self._decide(
                    frames.flatten(0, 1), keys.flatten(0, 1), state, rollout.first[:-1, own]
                )
                kept = counted[:, own].flatten()
                yield outputs[kept], features[kept], torch.isin(envs, own)
            else:
                places = steps[batch] * counted.shape[1] + envs[batch]
                frames = rollout.frames.flatten(0, 1).index_select(0, places)  # faster than [ ]
                yield *self._decide(frames, rollout.keys.flatten(0, 1)[places])[:2], batch

    @torch.no_grad()
    def _samples(self, rollout: Rollout) -> list[Tensor]:
        """The last arguments of `_step`, for each step whose action counted."""
        known = rollout.memories
        if not self._shared:
            frames = self._actor.inputs.normalised(rollout.frames.flatten(0, 1))
            known = torch.cat([frames.view(*rollout.first.shape, -1), known], 2)
        values = self._critic(torch.cat([known, rollout.features], 2).flatten(0, 1))
        values = values.view(rollout.first.shape)
        rewards = self._scale(rollout.rewards.float(), rollout.was_reset)
        endings = rollout.terminated | (rollout.lives.diff(dim=0) < 0), rollout.truncated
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
        features: Tensor,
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
        value_loss = (self._critic(torch.cat([known, features], 1)) - returns).square().mean()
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


@contextlib.contextmanager
def _inputs_of(modules: Iterable[torch.nn.Module]) -> Iterator[list[Tensor]]:
    """A list that gets whatever `modules` are called on."""
    inputs: list[Tensor] = []
    with contextlib.ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(lambda _, x: inputs.extend(x)))
        yield inputs
