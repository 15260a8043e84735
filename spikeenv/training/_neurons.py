"""A layer of leaky integrate-and-fire (LIF) neurons, run over the time steps of one decision."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel
from spikeenv.nn._operations import counted_as

# PopSAN's neurons.
_CURRENT_DECAY, _MEMBRANE_DECAY, _THRESHOLD = 0.5, 0.75, 0.5
_REACH = 0.5  # of the surrogate gradient


class SpikingLayer(torch.nn.Module):
    """Spikes `(T, B, inputs)` to spikes `(T, B, size)`, from rest.

        c = 0.5 c + synapses(input[t]);  v = 0.75 v (1 - spike) + c;  spike = v > 0.5

    Backward, a spike has a slope of 1 within 0.5 of the threshold, and a reset passes no gradient.

    Attributes:
        usual_input: None, or mean spikes `(T, 1, inputs)`, whose current is taken off as a bias.
    """

    usual_input: Tensor | None

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.synapses = torch.nn.Linear(inputs, size)
        self.register_buffer("usual_input", None)

    def forward(self, spikes: Tensor) -> Tensor:
        inputs = self.synapses(spikes)
        if self.usual_input is not None:
            with counted_as():  # a constant bias
                inputs = inputs - self.usual_input @ self.synapses.weight.T
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        in_kernels = inputs.is_cpu and inputs.dtype is torch.float32 and not is_traced
        return (_InKernels.apply if in_kernels else _in_torch)(inputs)


def _in_torch(inputs: Tensor) -> Tensor:
    current = membrane = torch.zeros_like(inputs[0])
    trains = []
    for step in inputs:
        current = step + _CURRENT_DECAY * current
        membrane = _MEMBRANE_DECAY * membrane + current
        ramp = torch.nn.functional.hardtanh(membrane - _THRESHOLD, -_REACH, _REACH)
        trains.append((ramp > 0) + (ramp - ramp.detach()))
        membrane = membrane * (ramp <= 0)
    return torch.stack(trains)


class _InKernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        ctx.excess, spikes = _forward(inputs.detach().flatten(1).numpy())
        return torch.from_numpy(spikes).view_as(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        by_step = gradient.contiguous().flatten(1).numpy()
        return torch.from_numpy(_backward(ctx.excess, by_step)).view_as(gradient)


@kernel
def _forward(inputs: Array) -> tuple[Array, Array]:
    """The membranes less the threshold, and the spikes, each `(T, neurons)` as `inputs` is."""
    excess, spikes = np.empty_like(inputs), np.empty_like(inputs)
    current, kept = np.zeros_like(inputs[0]), np.zeros_like(inputs[0])
    for t in range(len(inputs)):
        step, above, fired = inputs[t], excess[t], spikes[t]
        for i in range(len(step)):
            current[i] = step[i] + np.float32(_CURRENT_DECAY) * current[i]
            membrane = np.float32(_MEMBRANE_DECAY) * kept[i] + current[i]
            fires = membrane > np.float32(_THRESHOLD)
            above[i], fired[i] = membrane - np.float32(_THRESHOLD), np.float32(fires)
            kept[i] = np.float32(0) if fires else membrane
    return excess, spikes


@kernel
def _backward(excess: Array, gradient: Array) -> Array:
    """The gradient of the inputs from that of the spikes."""
    result = np.empty_like(excess)
    current, membrane = np.zeros_like(excess[0]), np.zeros_like(excess[0])
    for t in range(len(excess) - 1, -1, -1):
        above, given, out = excess[t], gradient[t], result[t]
        for i in range(len(above)):
            near = np.float32(abs(above[i]) < np.float32(_REACH))
            decay = np.float32(0) if above[i] > 0 else np.float32(_MEMBRANE_DECAY)
            membrane[i] = near * given[i] + decay * membrane[i]
            current[i] = out[i] = membrane[i] + np.float32(_CURRENT_DECAY) * current[i]
    return result
