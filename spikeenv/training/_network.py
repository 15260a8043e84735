"""The reference agent's input, its spiking network, and the critic that trains it."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from spikeenv._core.aliases import Array, Info
from spikeenv.nn import GaussianFields, RunningNorm
from spikeenv.nn._operations import counted_as
from spikeenv.preprocess._learned_fields import LearnedFields
from spikeenv.training._contract import check, has_state, zeroed
from spikeenv.training._heads import Head
from spikeenv.training._input_spikes import InputSpikes
from spikeenv.training._neurons import SpikingLayer
from spikeenv.training._settings import SMALL_SIDE, Settings
from spikeenv.training._synapses import Convolution, EventDriven

_FIELDS, _CRITIC_WIDTH = 10, 128
_FIRST_SPREAD, _FIRST_BIAS = 0.5, 0.1  # of the currents in a convolutional network


def input_shape(through_fields: Array) -> tuple[int, ...]:
    """The shape of what the encoder sees, for frames with these marks."""
    count = int(through_fields.sum())
    return (through_fields.size + (_FIELDS - 1) * count,) if count else through_fields.shape


class Inputs(nn.Module):
    """Frames `(B, ...)` to what the encoder sees, `(B, *shape)`, while that is being learned.

    The values marked in `through_fields` are z-scored, and each becomes ten receptive fields.
    These come first. The other values follow as they are. With no marks, frames keep their shape.
    """

    usual: Tensor | None

    def __init__(self, through_fields: Array, sigma: float, learnable: bool) -> None:
        super().__init__()
        self.frame_shape, self.shape = through_fields.shape, input_shape(through_fields)
        self._marked = torch.from_numpy(np.flatnonzero(through_fields))
        self.direct = torch.from_numpy(np.flatnonzero(~through_fields))
        self.learnable = learnable
        self.register_buffer("usual", None)
        if count := len(self._marked):
            self.norm = RunningNorm(count)
            self.fields = GaussianFields(count, _FIELDS, sigma=sigma, learnable=learnable)

    def forward(self, frames: Tensor, with_fields: bool = True) -> Tensor:
        if not len(self._marked):
            return frames
        frames = frames.flatten(1)
        z = self.norm(frames[:, self._marked])
        return torch.cat([self.fields(z) if with_fields else z, frames[:, self.direct]], 1)

    def normalised(self, frames: Tensor) -> Tensor:
        """The same without the fields, less what is `usual`: the critic's input, flat."""
        values = self.forward(frames, with_fields=False).flatten(1)
        return values if self.usual is None else values - self.usual

    def update(self, frames: Tensor, counted: Tensor) -> None:
        """Add those of `frames`, `(S, B, ...)`, that are `counted` to the z-score's statistics."""
        if len(self._marked):
            self.norm.update(frames[counted].flatten(1)[:, self._marked])

    def as_stage(self) -> LearnedFields | None:
        """What this does now, as a stage of an env; None if it does nothing."""
        if not len(self._marked):
            return None
        norm, fields = self.norm, self.fields
        return LearnedFields(
            self.frame_shape,
            tuple(self._marked.tolist()),
            tuple(norm.mean.tolist()),
            tuple((norm.var + 1e-8).rsqrt().double().reciprocal().tolist()),
            norm.clip,
            tuple(map(tuple, fields.means.tolist())),
            tuple(map(tuple, (-2 * fields.log_widths).exp().double().rsqrt().tolist())),
        )


class Readout(nn.Linear):
    """Spikes `(T, B, N)` to `(B, outputs)`: the mean over time of a linear layer's output."""

    def forward(self, input: Tensor) -> Tensor:
        # Pooling first is less work here, but a chip would add up each spike's weights.
        with counted_as(input, self.weight):
            return super().forward(input.mean(0))


class BuiltInNetwork(nn.Module):
    """Spikes `(T, B, ...)` through LIF `layers` to a `readout`, `(B, outputs)`."""

    def __init__(self, shape: Sequence[int], outputs: int, settings: Settings) -> None:
        super().__init__()
        self.layers = layers = nn.Sequential()
        if settings.network == "conv" and min([0, 0, *shape][-2:]) < 3:
            raise ValueError(
                f"network='conv' needs pictures (..., H, W) in [0, 1], at least 3 pixels a side, "
                f"but the input has shape {shape}. Leave network out."
            )
        while settings.network == "conv" and (not layers or max(shape[1:]) > SMALL_SIDE):
            filters = Convolution(shape, is_first=not layers)
            shape = filters.output_shape
            layers.append(SpikingLayer(filters, math.prod(shape), settings.memory, settings.reach))
        dense = EventDriven if layers else nn.Linear
        for pair in itertools.pairwise([math.prod(shape), *settings.hidden]):
            layers.append(SpikingLayer(dense(*pair), pair[1], settings.memory, settings.reach))
        self.readout = Readout(settings.hidden[-1], outputs)
        with torch.no_grad():  # so that play begins at random
            self.readout.weight *= 0.1
            self.readout.bias.zero_()

    def forward(self, spikes: Tensor) -> Any:
        return self.readout(self.layers(spikes))

    def scale_to(self, spikes: Tensor) -> None:
        """Set each layer's gain, so that its neurons neither keep silent nor saturate on these."""
        layer: Any
        for layer in self.layers:
            synapses, usual = layer.synapses, spikes.new_zeros(())
            if isinstance(synapses, nn.Linear):
                layer.usual_input = usual = spikes.mean((0, 1), True)
            synapses.bias.zero_()
            currents = synapses(spikes - usual)
            # Most places of a sparse picture get no input at all.
            if len(currents := currents[currents != 0]):
                synapses.weight *= _FIRST_SPREAD / currents.square().mean().sqrt()
            synapses.bias.fill_(_FIRST_BIAS)
            spikes = layer(spikes) if layer.time_constants is None else layer(spikes)[0]


class NetworkWithMemory(BuiltInNetwork):
    """The same, which also takes and returns a list of its layers' states."""

    def forward(self, spikes: Tensor, state: Sequence[Any] | None = None) -> Any:
        state = list(state or [None] * len(self.layers))
        for place, layer in enumerate(self.layers):
            spikes, state[place] = layer(spikes, state[place])
        return self.readout(spikes), state


def is_convolutional(network: nn.Module) -> TypeGuard[BuiltInNetwork]:
    """Whether it is the built-in network for pictures."""
    return isinstance(network, BuiltInNetwork) and isinstance(
        network.layers[0].synapses, Convolution
    )


def network_for(
    spikes: tuple[int, ...], outputs: int, settings: Settings, device: torch.device
) -> nn.Module:
    """The built-in network or the user's, for one env's spikes of this shape, `(T, ...)`."""
    if not callable(settings.network):
        kind = NetworkWithMemory if settings.memory else BuiltInNetwork
        return kind(spikes[1:], outputs, settings).to(device)
    if not isinstance(network := settings.network(spikes[1:], outputs), nn.Module):
        raise TypeError(f"network(shape, outputs) must make a torch.nn.Module, got {network!r}.")
    check(network.to(device).train(), spikes, outputs, device)
    return network


class Actor(nn.Module):
    """All that is trained to act: `inputs`, their `spikes`, the `network`, and its `head`."""

    def __init__(self, inputs: Inputs, spikes: InputSpikes, network: nn.Module, head: Head) -> None:
        super().__init__()
        self.inputs, self.spikes, self.network, self.head = inputs, spikes, network.eval(), head
        self.has_state = has_state(network)

    def forward(
        self, frames: Tensor, keys: object, state: Any = None, first: Any = ()
    ) -> tuple[Tensor, Any]:
        """Frames `(N, ...)` and their keys to logits or means `(N, outputs)`, and the last state.

        With a state, they are S steps of B envs, and `first`, `(S, B)`, marks new episodes.
        """
        return self.decide(self.spikes(self.inputs(frames), keys), state, first)

    def decide(self, spikes: Tensor, state: Any = None, first: Any = ()) -> tuple[Tensor, Any]:
        """The same from spikes `(T, N, ...)`. Only the network is on the device."""
        spikes = spikes.to(next(self.network.parameters()))
        if not self.has_state:
            return self.network(spikes).cpu(), None
        outputs = []
        for window, begins in zip(spikes.chunk(len(first), 1), first, strict=True):
            output, state = self.network(window.contiguous(), zeroed(state, begins))
            outputs.append(output)
        return torch.cat(outputs).cpu(), state

    @torch.no_grad()
    def prepare_for(self, frames: Tensor) -> None:
        """Take the mean over `frames` off the values that get no z-score, or scale convolutions.

        A background, or a grid's empty cells, keeps hundreds of inputs firing. Adam would move all
        their weights together, and soon drive each neuron out of its surrogate's reach.
        """
        frames, direct = frames.clamp(0, 1), len(self.inputs.direct)  # one may be wild
        spikes = self.spikes.in_a_row(self.inputs(frames)).flatten(2)
        if is_convolutional(self.network):
            self.network.scale_to(spikes.to(self.network.readout.weight))
            return
        values, spikes = self.inputs.normalised(frames).mean(0), spikes.mean(1, True)
        values[:-direct] = spikes[..., :-direct] = 0
        self.inputs.usual = values
        if isinstance(self.network, BuiltInNetwork):
            self.network.layers[0].usual_input = spikes.to(self.network.readout.weight)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Also reads checkpoints with the layers at the top, and snnTorch's constants in them."""
        kept = {k: v for k, v in state_dict.items() if not re.match(r"layers.*\.neurons\.", k)}
        moved = {re.sub(r"^(?=layers|readout)", "network.", key): kept[key] for key in kept}
        return super().load_state_dict(moved, *args, **kwargs)


class Player:
    """`actor` as a policy. It holds the network's state for the env or batch that it plays."""

    def __init__(self, actor: Actor, sample: bool = False) -> None:
        self._actor, self._choose = actor, actor.head.sample if sample else actor.head.best
        self._states: dict[int, Any] = {}  # by the number of envs

    @torch.no_grad()
    def __call__(self, spikes: Any, info: Info) -> Any:
        """The action on one env's spikes, `(1, T, ...)` or `(T, ...)`, or those on a batch's."""
        actor, first = self._actor, torch.as_tensor(info["first"])
        shape, given = (actor.spikes.encoder.steps, *actor.inputs.shape), tuple(np.shape(spikes))
        if given not in ([(len(first), *shape)] if first.ndim else [shape, (1, *shape)]):
            raise ValueError(
                f"The agent reads spikes of shape {shape} for each env, got {given}. Make the env "
                "with **agent.env_options, and give the policy what it observes."
            )
        trains = torch.as_tensor(spikes).reshape(-1, *shape).transpose(0, 1).contiguous()
        state = self._states.get(count := first.numel())
        outputs, self._states[count] = actor.decide(trains, state, first.view(1, count))
        actions = actor.head.actions(self._choose(outputs))
        return actions if first.ndim else actions[0]


def critic_for(size: int) -> nn.Module:
    """`(B, size)` to values `(B,)`. It only helps to train, so it need not spike."""
    return nn.Sequential(
        nn.Linear(size, _CRITIC_WIDTH),
        nn.ReLU(),
        nn.Linear(_CRITIC_WIDTH, _CRITIC_WIDTH),
        nn.ReLU(),
        nn.Linear(_CRITIC_WIDTH, 1),
        nn.Flatten(0),
    )
