"""The reference agent's input, its spiking network, and the critic that trains it."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeenv._core.aliases import Array, Info
from spikeenv.nn import GaussianFields, RunningNorm
from spikeenv.nn._operations import counted_as
from spikeenv.preprocess._learned_fields import LearnedFields
from spikeenv.training._heads import Head
from spikeenv.training._input_spikes import InputSpikes
from spikeenv.training._neurons import SpikingLayer

_FIELDS, _CRITIC_WIDTH = 10, 128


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

    def update(self, frames: Tensor) -> None:
        """Add `frames` to the statistics of the z-score."""
        if len(self._marked):
            self.norm.update(frames.flatten(1)[:, self._marked])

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


class DenseNetwork(nn.Module):
    """Spikes `(T, B, ...)` through LIF `layers` of these sizes to a `readout`, `(B, outputs)`."""

    def __init__(self, shape: Sequence[int], outputs: int, sizes: Sequence[int]) -> None:
        super().__init__()
        pairs = itertools.pairwise([math.prod(shape), *sizes])
        self.layers = nn.Sequential(*itertools.starmap(SpikingLayer, pairs))
        self.readout = Readout(sizes[-1], outputs)
        with torch.no_grad():  # so that play begins at random
            self.readout.weight *= 0.1
            self.readout.bias.zero_()

    def forward(self, spikes: Tensor) -> Tensor:
        outputs: Tensor = self.readout(self.layers(spikes.flatten(2)))
        return outputs


class Actor(nn.Module):
    """All that is trained to act: `inputs`, their `spikes`, the `network`, and its `head`."""

    def __init__(
        self, inputs: Inputs, spikes: InputSpikes, sizes: Sequence[int], head: Head
    ) -> None:
        super().__init__()
        self.inputs, self.spikes = inputs, spikes
        self.network, self.head = DenseNetwork(inputs.shape, head.size, sizes), head

    def forward(self, frames: Tensor, keys: object) -> Tensor:
        """Frames `(B, ...)` and their keys to action logits or means, `(B, outputs)`."""
        outputs: Tensor = self.network(self.spikes(self.inputs(frames), keys))
        return outputs

    @torch.no_grad()
    def act(self, spikes: Any, info: Info, sample: bool = False) -> Any:
        """The action on one env's spikes, `(1, T, ...)` or `(T, ...)`, or those on a batch's."""
        shape, is_batch = (self.spikes.encoder.steps, *self.inputs.shape), np.ndim(info["first"])
        given = tuple(np.shape(spikes))
        if given not in ([(len(info["first"]), *shape)] if is_batch else [shape, (1, *shape)]):
            raise ValueError(
                f"The agent reads spikes of shape {shape} for each env, got {given}. Make the env "
                "with **agent.env_options, and give the policy what it observes."
            )
        trains = torch.as_tensor(spikes).to(self.network.readout.weight).reshape(-1, *shape)
        outputs = self.network(trains.transpose(0, 1).contiguous())
        actions = self.head.actions((self.head.sample if sample else self.head.best)(outputs))
        return actions if is_batch else actions[0]

    @torch.no_grad()
    def centre_on(self, frames: Tensor) -> None:
        """Take the mean over `frames` off the values that get no z-score.

        A background, or a grid's empty cells, keeps hundreds of inputs firing. Adam would move all
        their weights together, and soon drive each neuron out of its surrogate's reach.
        """
        frames, direct = frames.clamp(0, 1), len(self.inputs.direct)  # one may be wild
        values = self.inputs.normalised(frames).mean(0)
        spikes = self.spikes.in_a_row(self.inputs(frames)).flatten(2).mean(1, True)
        values[:-direct] = spikes[..., :-direct] = 0
        self.inputs.usual, self.network.layers[0].usual_input = values, spikes

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Also reads checkpoints with the layers at the top, and snnTorch's constants in them."""
        kept = {key: value for key, value in state_dict.items() if ".neurons." not in key}
        moved = {re.sub(r"^(?=layers|readout)", "network.", key): kept[key] for key in kept}
        return super().load_state_dict(moved, *args, **kwargs)


def critic_for(inputs: Inputs) -> nn.Module:
    """Normalised frames to values `(B,)`. It only helps to train, so it need not spike."""
    return nn.Sequential(
        nn.Linear(math.prod(inputs.frame_shape), _CRITIC_WIDTH),
        nn.ReLU(),
        nn.Linear(_CRITIC_WIDTH, _CRITIC_WIDTH),
        nn.ReLU(),
        nn.Linear(_CRITIC_WIDTH, 1),
        nn.Flatten(0),
    )
