"""A layer of leaky integrate-and-fire (LIF) neurons, run over the time steps of one decision."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel
from spikeenv.nn._operations import counted_as

# PopSAN's neurons.
CURRENT_DECAY, MEMBRANE_DECAY, THRESHOLD = 0.5, 0.75, 0.5
_REACH = 0.5  # of the surrogate gradient
LONGEST_SIDE = 12  # of a picture that convolutions need not shrink


class Convolution(torch.nn.Conv2d):
    """3x3 filters on flat pictures of `shape`, `(T, B, C * H * W)`, with a stride of 2 if large.

    Its output, and so the input of all but the first, has the channels last: torch is faster so.
    """

    def __init__(self, shape: Sequence[int], is_first: bool) -> None:
        channels, sides, filters = math.prod(shape[:-2]), shape[-2:], 16 if is_first else 32
        is_large = max(sides) > LONGEST_SIDE
        super().__init__(channels, filters, 3, 1 + is_large, padding=int(is_large))
        self.sides, self.is_first = sides, is_first
        self.output_shape = (filters, *((n + 1) // 2 if is_large else n - 2 for n in sides))

    def forward(self, input: Tensor, has_bias: bool = True) -> Any:
        flat = input.reshape(*input.shape[:2], self.in_channels, -1).mT if self.is_first else input
        pictures = flat.contiguous().view(-1, *self.sides, self.in_channels).movedim(3, 1)
        currents = self._conv_forward(pictures, self.weight, self.bias if has_bias else None)
        return currents.movedim(1, 3).reshape(*input.shape[:2], -1)


class SpikingLayer(torch.nn.Module):
    """Spikes `(T, B, inputs)`, or a `Convolution`'s, to spikes `(T, B, size)`, from rest.

        c = 0.5 c + synapses(input[t]);  v = 0.75 v (1 - spike) + c;  spike = v > 0.5

    Backward, a spike has a slope of 1 within 0.5 of the threshold, and a reset passes no gradient.

    With `memory`, it also takes and returns the `state` `(B, 2, size)`: c and v. The currents then
    decay with time constants from 1/8 to 8 decisions, and a steady input gives each the same c.

    Attributes:
        usual_input: None, or mean spikes `(T, 1, inputs)`, whose current is taken off as a bias.
    """

    usual_input: Tensor | None
    time_constants: Tensor | None

    def __init__(self, inputs: int | Convolution, size: int, memory: bool = False) -> None:
        super().__init__()
        self.synapses = torch.nn.Linear(inputs, size) if isinstance(inputs, int) else inputs
        kinds = len(self.synapses.weight)  # a filter's neurons are all alike
        times = torch.logspace(-1, 1, kinds, 8).repeat(size // kinds)
        self.register_buffer("usual_input", None)
        self.register_buffer("time_constants", times if memory else None)

    def forward(self, spikes: Tensor, state: Tensor | None = None) -> Any:
        inputs = self.synapses(spikes)
        if (usual := self.usual_input) is not None:
            with counted_as():  # a constant bias
                if isinstance(self.synapses, Convolution):
                    inputs = inputs - self.synapses.forward(usual, has_bias=False)
                else:
                    inputs = inputs - usual @ self.synapses.weight.T
        if self.time_constants is None:
            return lif(inputs, inputs.new_full(inputs.shape[2:], CURRENT_DECAY), None)[0]
        decay = (-1 / len(inputs) / self.time_constants).exp()
        return lif(inputs * ((1 - decay) / (1 - CURRENT_DECAY)), decay, state)


def lif(inputs: Tensor, decay: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """The spikes and the last state, from `inputs` `(T, B, N)` and each current's `decay`."""
    state = inputs.new_zeros(inputs.shape[1], 2, len(decay)) if state is None else state
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    in_kernels = inputs.is_cpu and inputs.dtype is torch.float32 and not is_traced
    return (_InKernels.apply if in_kernels else _in_torch)(inputs, decay, state)


def _in_torch(inputs: Tensor, decay: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    (current, membrane), trains = state.unbind(1), []
    for step in inputs:
        current = step + decay * current
        membrane = MEMBRANE_DECAY * membrane + current
        ramp = torch.nn.functional.hardtanh(membrane - THRESHOLD, -_REACH, _REACH)
        trains.append((ramp > 0) + (ramp - ramp.detach()))
        membrane = membrane * (ramp <= 0)
    return torch.stack(trains), torch.stack([current, membrane], 1)


class _InKernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        inputs, ctx.decay, state = (each.detach().contiguous().numpy() for each in tensors)
        ctx.excess, spikes, state = _forward(inputs, ctx.decay, state)
        return torch.from_numpy(spikes), torch.from_numpy(state)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor]:
        of_spikes, of_state = (each.contiguous().numpy() for each in gradients)
        of_inputs, of_state = _backward(ctx.excess, ctx.decay, of_spikes, of_state)
        return torch.from_numpy(of_inputs), None, torch.from_numpy(of_state)


@kernel
def _forward(inputs: Array, decay: Array, state: Array) -> tuple[Array, Array, Array]:
    """The membranes less the threshold, and the spikes, each `(T, B, N)`; and the last state."""
    excess, spikes, state = np.empty_like(inputs), np.empty_like(inputs), state.copy()
    for b in range(len(state)):
        current, kept = state[b, 0], state[b, 1]
        for t in range(len(inputs)):
            step, above, fired = inputs[t, b], excess[t, b], spikes[t, b]
            for i in range(len(step)):
                current[i] = step[i] + decay[i] * current[i]
                membrane = np.float32(MEMBRANE_DECAY) * kept[i] + current[i]
                fires = membrane > np.float32(THRESHOLD)
                above[i], fired[i] = membrane - np.float32(THRESHOLD), np.float32(fires)
                kept[i] = np.float32(0) if fires else membrane
    return excess, spikes, state


@kernel
def _backward(excess: Array, decay: Array, gradient: Array, state: Array) -> tuple[Array, Array]:
    """The gradients of the inputs and the first state, from those of the spikes and the last."""
    result, state = np.empty_like(excess), state.copy()
    for b in range(len(state)):
        current, kept = state[b, 0], state[b, 1]
        for t in range(len(excess) - 1, -1, -1):
            above, given, out = excess[t, b], gradient[t, b], result[t, b]
            for i in range(len(above)):
                near = np.float32(abs(above[i]) < np.float32(_REACH))
                membrane = near * given[i] + np.float32(above[i] <= 0) * kept[i]
                out[i] = total = membrane + current[i]
                current[i], kept[i] = decay[i] * total, np.float32(MEMBRANE_DECAY) * membrane
    return result, state
