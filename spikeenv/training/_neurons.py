"""A layer of snnTorch neurons, run over the time steps of one decision.

snnTorch makes every spike that chooses an action. A gradient step needs the same spikes again, and
there autograd through snnTorch's many small operations is slow, so two kernels retrace
the neurons instead, bit for bit.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeenv._core.aliases import Array
from spikeenv._core.extras import optional
from spikeenv._core.jit import kernel

# PopSAN's neurons.
_CURRENT_DECAY, _MEMBRANE_DECAY, _THRESHOLD = 0.5, 0.75, 0.5
_SURROGATE_REACH = 0.5


class SpikingLayer(torch.nn.Module):
    """Spikes `(T, B, inputs)` to spikes `(T, B, size)`, from rest.

        c = 0.5 c + synapses(input[t]);  v = 0.75 v (1 - spike) + c;  spike = v > 0.5

    With `retrace`, the kernels stand in for `neurons`. That is for float32 on the CPU.

    Attributes:
        usual_input: None, or mean spikes `(T, 1, inputs)`, whose current is taken off as a bias.
    """

    usual_input: Tensor | None

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.synapses = torch.nn.Linear(inputs, size)
        self.register_buffer("usual_input", None)
        self.neurons = optional("snntorch").Leaky(
            _MEMBRANE_DECAY, _THRESHOLD, spike_grad=_fire, reset_mechanism="zero"
        )

    def forward(self, spikes: Tensor, retrace: bool = False) -> Tensor:
        inputs = self.synapses(spikes)
        if self.usual_input is not None:
            inputs = inputs - self.usual_input @ self.synapses.weight.T
        if retrace:
            retraced: Tensor = _Retraced.apply(inputs)  # type: ignore[no-untyped-call]
            return retraced
        current = membrane = torch.zeros_like(inputs[0])
        trains = []
        for step in inputs:
            current = step.add(current, alpha=_CURRENT_DECAY)
            fired, membrane = self.neurons(current, membrane)
            trains.append(fired)
        self.neurons.mem = membrane.detach()  # or it keeps the graph, and deepcopy refuses it
        return torch.stack(trains)


def _fire(excess: Tensor) -> Tensor:
    """1 where the membrane is above the threshold, with a surrogate slope of 1 near it."""
    fired = excess.detach().sign().relu_()  # five times as fast as (excess > 0).float()
    if not excess.requires_grad:
        return fired
    ramp = torch.nn.functional.hardtanh(excess, -_SURROGATE_REACH, _SURROGATE_REACH)
    return fired + (ramp - ramp.detach())


class _Retraced(torch.autograd.Function):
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
    """The gradient of the inputs from that of the spikes. As in snnTorch, a reset passes none."""
    result = np.empty_like(excess)
    current, membrane = np.zeros_like(excess[0]), np.zeros_like(excess[0])
    for t in range(len(excess) - 1, -1, -1):
        above, given, out = excess[t], gradient[t], result[t]
        for i in range(len(above)):
            near = np.float32(abs(above[i]) < np.float32(_SURROGATE_REACH))
            decay = np.float32(0) if above[i] > 0 else np.float32(_MEMBRANE_DECAY)
            membrane[i] = near * given[i] + decay * membrane[i]
            current[i] = out[i] = membrane[i] + np.float32(_CURRENT_DECAY) * current[i]
    return result
