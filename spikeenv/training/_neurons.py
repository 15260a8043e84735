"""A layer of leaky integrate-and-fire (LIF) neurons, run over the time steps of one decision."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Conv2d, Linear

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel
from spikeenv.nn._operations import counted_as
from spikeenv.training._synapses import refuse_second_order, suits_kernels

# PopSAN's neurons.
CURRENT_DECAY, MEMBRANE_DECAY, THRESHOLD = 0.5, 0.75, 0.5
_FIRED, _NEAR = 1, 2  # what the backward pass must know of a neuron's time step


class SpikingLayer(torch.nn.Module):
    """Spikes `(T, B, inputs)`, or a `Convolution`'s, to spikes `(T, B, size)`, from rest.

        c = 0.5 c + synapses(input[t]);  v = 0.75 v (1 - spike) + c;  spike = v > 0.5

    Backward, a spike has a slope of 1 within `reach` of the threshold, and a reset has none.

    With `memory`, it also takes and returns the `state` `(B, 2, size)`: c and v. The currents then
    decay with time constants from 1/8 to 8 decisions, and a steady input gives each the same c.

    Attributes:
        usual_input: None, or mean spikes `(T, 1, inputs)`, whose current is taken off as a bias.
    """

    usual_input: Tensor | None
    time_constants: Tensor | None

    def __init__(
        self, synapses: Conv2d | Linear, size: int, memory: bool = False, reach: float = 0.5
    ) -> None:
        super().__init__()
        self.synapses, self.reach = synapses, reach
        self.probe = torch.nn.Identity()  # where a hook reads the neurons' input
        kinds = len(self.synapses.weight)  # a filter's neurons are all alike
        times = torch.logspace(-1, 1, kinds, 8).repeat(size // kinds)
        self.register_buffer("usual_input", None)
        self.register_buffer("time_constants", times if memory else None)

    def forward(self, spikes: Tensor, state: Tensor | None = None) -> Any:
        is_dense = isinstance(self.synapses, Linear)
        inputs = self.synapses(spikes.flatten(2) if is_dense else spikes)
        if (usual := self.usual_input) is not None:
            with counted_as():  # a constant bias
                inputs = inputs - usual @ self.synapses.weight.T
        inputs = self.probe(inputs)
        if self.time_constants is None:
            decay = inputs.new_full(inputs.shape[2:], CURRENT_DECAY)
            return lif(inputs, decay, None, self.reach)[0]
        decay = (-1 / len(inputs) / self.time_constants).exp()
        state = decay.new_zeros(inputs.shape[1], 2, len(decay)) if state is None else state
        return lif(inputs * ((1 - decay) / (1 - CURRENT_DECAY)), decay, state, self.reach)


def lif(inputs: Tensor, decay: Tensor, state: Tensor | None, reach: float) -> tuple[Tensor, Tensor]:
    """The spikes and the last state, from `inputs` `(T, B, N)` and each current's `decay`.

    With no `state` they start from rest, and the last one is of no use.
    """
    if suits_kernels(inputs):
        given = inputs.new_empty(0, 2, len(decay)) if state is None else state
        return _InKernels.apply(reach, inputs, decay, given)  # type: ignore[no-untyped-call, no-any-return]
    return _in_torch(inputs, decay, inputs.new_zeros(1, 2, 1) if state is None else state, reach)


def _in_torch(inputs: Tensor, decay: Tensor, state: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    (current, membrane), trains = state.unbind(1), []
    for step in inputs:
        current = step + decay * current
        membrane = MEMBRANE_DECAY * membrane + current
        ramp = torch.nn.functional.hardtanh(membrane - THRESHOLD, -reach, reach)
        trains.append((ramp > 0) + (ramp - ramp.detach()))
        membrane = membrane * (ramp <= 0)
    return torch.stack(trains), torch.stack([current, membrane], 1)


class _InKernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reach: float, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        inputs, ctx.decay, state = (each.detach().contiguous().numpy() for each in tensors)
        spikes, ctx.flags = torch.empty(inputs.shape), np.empty(inputs.shape, np.uint8)
        state = _forward(inputs, ctx.decay, state, reach, spikes.numpy(), ctx.flags)
        return spikes, torch.from_numpy(state)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, None, Tensor]:
        refuse_second_order()
        of_spikes, of_state = (each.contiguous().numpy() for each in gradients)
        of_inputs = torch.empty(of_spikes.shape)
        of_state = _backward(ctx.flags, ctx.decay, of_spikes, of_state, of_inputs.numpy())
        return None, of_inputs, None, torch.from_numpy(of_state)


@kernel
def _forward(
    inputs: Array, decay: Array, state: Array, reach: float, spikes: Array, flags: Array
) -> Array:
    """Fills `spikes` and `flags`, each `(T, B, N)`. Gives the last state, which may be empty."""
    state = state.copy()
    for b in range(inputs.shape[1]):
        own = state[b] if len(state) else np.zeros((2, len(decay)), np.float32)
        current, kept = own[0], own[1]
        for t in range(len(inputs)):
            step, fired, flag = inputs[t, b], spikes[t, b], flags[t, b]
            for i in range(len(step)):
                current[i] = step[i] + decay[i] * current[i]
                membrane = np.float32(MEMBRANE_DECAY) * kept[i] + current[i]
                fires = membrane > np.float32(THRESHOLD)
                is_near = abs(membrane - np.float32(THRESHOLD)) < np.float32(reach)
                fired[i], flag[i] = np.float32(fires), np.uint8(_FIRED * fires + _NEAR * is_near)
                kept[i] = np.float32(0) if fires else membrane
    return state


@kernel
def _backward(flags: Array, decay: Array, gradient: Array, state: Array, result: Array) -> Array:
    """From the gradients of the spikes and the last state, those of the inputs and the first."""
    state = state.copy()
    for b in range(flags.shape[1]):
        own = state[b] if len(state) else np.zeros((2, len(decay)), np.float32)
        current, kept = own[0], own[1]
        for t in range(len(flags) - 1, -1, -1):
            flag, given, out = flags[t, b], gradient[t, b], result[t, b]
            for i in range(len(flag)):
                is_near, is_silent = flag[i] & _NEAR != 0, flag[i] & _FIRED == 0
                membrane = np.float32(is_near) * given[i] + np.float32(is_silent) * kept[i]
                out[i] = total = membrane + current[i]
                current[i], kept[i] = decay[i] * total, np.float32(MEMBRANE_DECAY) * membrane
    return state
