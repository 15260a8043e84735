"""The convolutional network's synapses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active
from torch.backends.cpu import get_cpu_capability
from torch.nn.functional import linear
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel
from spikeenv.training._settings import SMALL_SIDE

_BUSY = 0.25  # the share of inputs firing, from which torch's dense products are as fast
# Torch multiplies matrices by MKL, which leaves AVX-512 unused on AMD's processors.
_BY_ONEDNN = get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]


def suits_kernels(values: Tensor) -> bool:
    """Whether a kernel can read `values`, and no compiler or counter must see torch's operators."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    is_watched = is_traced or is_in_torch_dispatch_mode() or _are_functorch_transforms_active()
    return values.is_cpu and values.dtype is torch.float32 and not is_watched


def refuse_second_order() -> None:
    """For a kernel's backward pass, which autograd cannot follow."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "The built-in network's float32 kernels do not support create_graph=True. Take that "
            "gradient with torch.func.grad, or use network.double()."
        )


class Convolution(torch.nn.Conv2d):
    """Filters on pictures of `shape`, `(T, B, ...)`, with a stride if those are large.

    Its flat output, which the next one reads, has the channels last: torch is faster so.
    """

    def __init__(self, shape: Sequence[int], is_first: bool) -> None:
        channels, sides = math.prod(shape[:-2]), shape[-2:]
        filters = 16 if is_first else 32
        if max(sides) > 4 * SMALL_SIDE:
            width, stride, padding = 4, 4, [(1 + -side % 4) // 2 for side in sides]
        else:
            width, stride, padding = 3, 1 + (max(sides) > SMALL_SIDE), [1, 1]
        super().__init__(channels, filters, width, stride, (padding[0], padding[1]))
        self.sides, self.is_first = sides, is_first
        spans = (side + 2 * pad - width for side, pad in zip(sides, padding, strict=True))
        self.output_shape = (filters, *(span // stride + 1 for span in spans))

    def forward(self, input: Tensor) -> Tensor:
        flat = input.reshape(*input.shape[:2], self.in_channels, -1).mT if self.is_first else input
        # Made anew from one axis, or a lone channel's stride would not show that it comes last.
        pictures = flat.ravel().view(-1, *self.sides, self.in_channels).movedim(3, 1)
        return super().forward(pictures).movedim(1, 3).reshape(*input.shape[:2], -1)


class EventDriven(torch.nn.Linear):
    """Dense synapses for many inputs that are mostly silent. On the CPU, only spikes cost work."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        # In memory, the weights of one input lie together, or else this is a plain `Linear`.
        self.weight = torch.nn.Parameter(self.weight.detach().T.contiguous().T)

    def forward(self, input: Tensor) -> Tensor:
        # Torch refuses another width, for which the kernel would read outside the weights.
        is_by_input = input.shape[-1] == self.in_features and self.weight.T.is_contiguous()
        if is_by_input and suits_kernels(input):
            fired = input.detach().numpy() != 0
            if np.count_nonzero(fired) < _BUSY * fired.size:
                return _ByEvents.apply(np.flatnonzero(fired), input, self.weight, self.bias)  # type: ignore[no-untyped-call, no-any-return]
            if input.requires_grad:  # in play, too few rows would pay for reordering the weights
                return _linear(input, self.weight, self.bias)
        return super().forward(input)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_barred = torch.is_anomaly_enabled() or torch.is_autocast_enabled("cpu")  # they would raise
    if _BY_ONEDNN and torch.backends.mkldnn.enabled and not is_barred:
        return linear(input.to_mkldnn(), weight, bias).to_dense()
    return linear(input, weight, bias)


class _ByEvents(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, places: Array, spikes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.events = rows, sources, values = _events(places, spikes.detach().flatten(0, -2).numpy())
        currents, by_source = bias.repeat(*spikes.shape[:-1], 1), weight.detach().T
        _add_rows(currents.flatten(0, -2).numpy(), rows, by_source.numpy(), sources, values)
        return currents

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        refuse_second_order()
        (weight,), (rows, sources, values) = ctx.saved_tensors, ctx.events
        by_row, of_weight = gradient.flatten(0, -2).contiguous(), torch.zeros_like(weight)
        _add_rows(of_weight.T.numpy(), sources, by_row.numpy(), rows, values)
        return None, _linear(gradient, weight.T), of_weight, by_row.sum(0)


@kernel
def _events(places: Array, spikes: Array) -> tuple[Array, Array, Array]:
    """The row, the column and the value at each of these flat places."""
    rows, columns = np.divmod(places.astype(np.uint64), np.uint64(spikes.shape[1]))
    return rows, columns, spikes.ravel()[places]


@kernel
def _add_rows(sums: Array, targets: Array, terms: Array, sources: Array, factors: Array) -> None:
    """`sums[targets] += factors * terms[sources]`, where a target may repeat."""
    for event, factor in enumerate(factors):
        target, source = targets[event], sources[event]
        for i in range(sums.shape[1]):
            sums[target, i] += factor * terms[source, i]
