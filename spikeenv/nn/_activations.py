"""Finds a network's neurons by what its modules take and give, and counts their silence."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_leaves

from spikeenv.nn._spikes import Spikes
from spikeenv.nn._weights import tensors_in


def is_spiking(x: Tensor) -> Tensor:
    """Whether all of `x` is -1, 0 or 1."""
    x = x.detach().to_dense()
    return (x.sgn() == x).all()


class Activations:
    """A forward hook. Neurons are the innermost modules that make spikes, and nothing else."""

    def __init__(self) -> None:
        # For each module: its non-zero outputs, all, and the calls that gave and took no spikes.
        self._counts: dict[nn.Module, list[Any]] = {}

    def __call__(self, module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        given, made = (tensors_in(*tree_leaves(each)) for each in ((args, kwargs), result))
        if given and made and made[0].dtype != torch.int64:  # which would be a choice
            with no_dispatch():
                x = made[0].detach().to_dense()
                new = x.count_nonzero(), x.numel(), ~is_spiking(x), ~is_spiking(given[0])
                old = self._counts.get(module, [0] * 4)
                self._counts[module] = [a + b for a, b in zip(old, new, strict=True)]

    def sparsity(self, with_weights: set[nn.Module]) -> float:
        """The share of zeros. The modules `with_weights` make currents of any input."""
        neurons = {
            module
            for module, (_, _, gave_other, took_other) in self._counts.items()
            if isinstance(module, nn.ReLU | nn.Sigmoid)  # NeuroBench counts these too
            or (not gave_other and (took_other or with_weights.intersection(module.modules())))
        }
        counts = [
            self._counts[module]
            for module in neurons
            if len(neurons.intersection(module.modules())) == 1 and not isinstance(module, Spikes)
        ]
        active, total = (sum(int(each[kind]) for each in counts) for kind in (0, 1))
        return 1 - active / total if total else math.nan
