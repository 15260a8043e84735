"""Synaptic operations, counted as NeuroBench does (Yik et al. 2023, arXiv:2304.04640)."""

import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spikeenv._core.arguments import real_number

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Operations:
    """Totals over all the calls, rows and time steps so far. Reading one waits for the device.

    Attributes:
        layers: The `Operations` of each layer, by its name in the network.
    """

    def __init__(self) -> None:
        self.layers: dict[str, Operations] = {}
        self._counts: Tensor | None = None  # the three below, on the layer's device

    @property
    def accumulates(self) -> int:
        """Pairs of a non-zero input and a non-zero weight, in calls whose input is -1, 0 or 1."""
        return self._total(0)

    @property
    def multiply_accumulates(self) -> int:
        """The same pairs in all other calls."""
        return self._total(1)

    @property
    def dense(self) -> int:
        """All pairs of an input and a weight, zero or not."""
        return self._total(2)

    def energy(self, *, accumulate: float = 0.9e-12, multiply_accumulate: float = 4.6e-12) -> float:
        """Joules, at these costs of one operation. It leaves out memory and the neurons.

        The defaults are those of 32-bit floats at 45 nm (Horowitz 2014).
        """
        adding = real_number("accumulate", accumulate, minimum=0)
        multiplying = real_number("multiply_accumulate", multiply_accumulate, minimum=0)
        return adding * self.accumulates + multiplying * self.multiply_accumulates

    def _total(self, kind: int) -> int:
        own = 0 if self._counts is None else int(self._counts[kind])
        return own + sum(layer._total(kind) for layer in self.layers.values())

    def __repr__(self) -> str:
        return (
            f"Operations(accumulates={self.accumulates}, "
            f"multiply_accumulates={self.multiply_accumulates}, dense={self.dense})"
        )


@contextlib.contextmanager
def count_operations(network: nn.Module) -> Iterator[Operations]:
    """Count the work of `network`'s Linear and Conv layers within a `with` block.

    Biases and zero padding are not counted. A compiled network runs uncompiled in the block.

    >>> layer = torch.nn.Linear(3, 10)
    >>> with count_operations(layer) as operations:
    ...     _ = layer(torch.tensor([[1.0, 0.0, 1.0]]))
    >>> operations
    Operations(accumulates=20, multiply_accumulates=0, dense=30)
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"count_operations needs a torch.nn.Module, got {network!r}.")
    total = Operations()
    with contextlib.ExitStack() as undo:
        for name, layer in network.named_modules():
            if isinstance(layer, (nn.Linear, *_CONVOLUTIONS, *_TRANSPOSED)):
                total.layers[name] = Operations()
                hook = partial(_count, total.layers[name])
                undo.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
        if not total.layers:
            raise ValueError(
                f"{type(network).__name__} has no Linear or Conv layer to count. Give the module "
                "that holds them, before any tracing or scripting."
            )
        if "torch._dynamo" in sys.modules:  # code that is already compiled would skip the hooks
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield total


def _count(into: Operations, layer: Any, args: Any, kwargs: Any, output: Tensor) -> None:
    x = (args[0] if args else next(iter(kwargs.values()))).detach()
    active, connected = x != 0, layer.weight != 0
    if isinstance(layer, nn.Linear):
        rows = active.reshape(-1, layer.in_features)
        effective = (rows.sum(0) * connected.sum(0)).sum()
        dense = torch.full_like(effective, len(rows) * connected.numel())
    else:
        images = active.reshape(-1, *x.shape[-len(layer.kernel_size) - 1 :])
        effective = _convolved_pairs(layer, images, connected)
        dense = len(images) * _convolved_pairs(
            layer, torch.ones_like(images[:1]), torch.ones_like(connected)
        )
    is_spiking = ((x.abs() == 1) == active).all()
    counts = torch.stack([effective * is_spiking, effective * ~is_spiking, dense])
    into._counts = counts if into._counts is None else into._counts + counts


def _convolved_pairs(layer: Any, active: Tensor, connected: Tensor) -> Tensor:
    """How often the layer multiplies an `active` input by a `connected` weight."""
    kind = active.device.type
    casts = torch.amp.is_autocast_available(kind)  # half precision would stop counting at 256
    # A group's output channels all see the same inputs, so one channel can count for them.
    with torch.autocast(kind, enabled=False) if casts else contextlib.nullcontext():
        if isinstance(layer, _TRANSPOSED):
            convolve = getattr(nn.functional, f"conv_transpose{len(layer.kernel_size)}d")
            shape = (
                layer.stride,
                layer.padding,
                layer.output_padding,
                layer.groups,
                layer.dilation,
            )
            pairs = convolve(active.float(), connected.sum(1, keepdim=True).float(), None, *shape)
        else:
            weights = connected.reshape(layer.groups, -1, *connected.shape[1:]).sum(1).float()
            pairs = layer._conv_forward(active.float(), weights, None)
    total: Tensor = pairs.round().long().sum()
    return total
