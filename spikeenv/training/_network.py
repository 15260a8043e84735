"""The reference agent's spiking actor, and the critic that trains it."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from spikeenv._core.aliases import Array
from spikeenv.encoders import Encoder
from spikeenv.nn import GaussianFields, RunningNorm, Spikes
from spikeenv.training._heads import Head
from spikeenv.training._neurons import SpikingLayer

_FIELDS, _CRITIC_WIDTH = 10, 128


class Inputs(torch.nn.Module):
    """Frames `(B, ...)` to what the encoder sees, which has `size` values a row.

    The elements marked in `through_fields` are z-scored, and each becomes ten receptive fields.
    These come first. The other elements follow as they are. With no marks, frames keep their shape.
    """

    _measured: Tensor
    _direct: Tensor
    usual: Tensor | None

    def __init__(self, through_fields: Array, sigma: float, learnable: bool) -> None:
        super().__init__()
        marks = torch.tensor(through_fields).flatten()
        self.register_buffer("_measured", marks.nonzero()[:, 0], persistent=False)
        self.register_buffer("_direct", (~marks).nonzero()[:, 0], persistent=False)
        self.register_buffer("usual", None)
        count = len(self._measured)
        self.learnable, self.direct_size = learnable and bool(count), len(self._direct)
        self.norm = RunningNorm(count) if count else None
        self.fields = (
            GaussianFields(count, _FIELDS, sigma=sigma, learnable=learnable) if count else None
        )
        self.frame_size, self.size = len(marks), math.prod(self.shape_for(through_fields))

    @staticmethod
    def shape_for(through_fields: Array) -> tuple[int, ...]:
        """The shape of one row of the output."""
        if count := int(through_fields.sum()):
            return (through_fields.size + (_FIELDS - 1) * count,)
        return through_fields.shape

    def forward(self, frames: Tensor) -> Tensor:
        return self._joined(frames, self.fields)

    def normalised(self, frames: Tensor) -> Tensor:
        """The same without the fields, less what is `usual`: the critic's `(B, frame_size)`."""
        values = self._joined(frames, torch.nn.Identity()).flatten(1)
        return values if self.usual is None else values - self.usual

    def _joined(self, frames: Tensor, fields: torch.nn.Module | None) -> Tensor:
        if self.norm is None or fields is None:
            return frames
        frames = frames.flatten(1)
        if not self.direct_size:
            responses: Tensor = fields(self.norm(frames))
            return responses
        responses = fields(self.norm(frames[:, self._measured]))
        return torch.cat([responses, frames[:, self._direct]], 1)

    def update(self, frames: Tensor) -> None:
        """Add `frames` to the statistics of the z-score."""
        if self.norm is not None:
            values = frames.flatten(1)[:, self._measured]
            # A range sensor may give infinity for "out of reach", which the z-score only clips.
            self.norm.update(values.where(values.isfinite(), self.norm.mean))


class Readout(torch.nn.Linear):
    """Spikes `(T, B, N)` to `(B, outputs)`: the mean over time of a linear layer's output."""

    def forward(self, input: Tensor) -> Tensor:
        # Pooling first is less work. count_operations sees the spikes, and so counts accumulates.
        return super().forward(input.mean(0))


class Actor(torch.nn.Module):
    """`forward(frames, keys)`: `(B, ...)` and `(B,)` to action logits or means, `(B, outputs)`.

    It runs `inputs`, `spikes`, `layers` and `readout` in turn, and `head` makes actions of that.
    """

    def __init__(self, inputs: Inputs, encoder: Encoder, sizes: Sequence[int], head: Head) -> None:
        super().__init__()
        self.inputs, self.spikes = inputs, Spikes(encoder, time_first=True)
        pairs = itertools.pairwise([inputs.size, *sizes])
        self.layers = torch.nn.ModuleList(itertools.starmap(SpikingLayer, pairs))
        self.readout, self.head = Readout(sizes[-1], head.size), head
        with torch.no_grad():  # so that play begins at random
            self.readout.weight *= 0.1
            self.readout.bias.zero_()

    def forward(self, frames: Tensor, keys: object = None, *, retrace: bool = False) -> Tensor:
        spikes = self.spikes(self.inputs(frames), keys).flatten(2)
        for layer in self.layers:
            spikes = layer(spikes, retrace)
        outputs: Tensor = self.readout(spikes)
        return outputs

    @torch.no_grad()
    def centre_on(self, frames: Tensor) -> None:
        """Take the mean over `frames` off the values that get no z-score.

        A background, or a grid's empty cells, keeps hundreds of inputs firing. Adam would move all
        their weights together, and soon drive each neuron out of its surrogate's reach.
        """
        values = self.inputs.normalised(frames).mean(0)
        spikes = self.spikes(self.inputs(frames), range(len(frames))).flatten(2).mean(1, True)
        values[: -self.inputs.direct_size] = spikes[..., : -self.inputs.direct_size] = 0
        self.inputs.usual, self.layers[0].usual_input = values, spikes


def critic_for(inputs: Inputs) -> torch.nn.Module:
    """Normalised frames to values `(B,)`. It only helps to train, so it need not spike."""
    return torch.nn.Sequential(
        torch.nn.Linear(inputs.frame_size, _CRITIC_WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(_CRITIC_WIDTH, _CRITIC_WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(_CRITIC_WIDTH, 1),
        torch.nn.Flatten(0),
    )
