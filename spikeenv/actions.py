"""Choose actions from a network's output spikes.

`layout` names the leading axes of the spikes: "BT" for `(B, T, N)`, "TB" for `(T, B, N)`, and "T"
for `(T, N)`, which counts as a batch of one. Actions are on the spikes' device. All functions but
`continuous` return int64 `(B,)`, and neuron i stands for action i. With `num_actions`, the neurons
are cut into that many equal runs of neighbours, and run i stands for action i.

Ties, silence among them, are broken uniformly at random, separately in each train. `seed` is a
`torch.Generator`, which moves on with each call and so suits a loop; an integer, which gives the
same draw at each call; or None for torch's global CPU generator, whatever the spikes' device.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from gymnasium import Space

from spikeenv._core.arguments import real_number, whole_number
from spikeenv._spikes.action_range import action_range
from spikeenv._spikes.layouts import Layout, as_numbers, batch_first

__all__ = ["continuous", "first_spike", "greedy", "softmax"]


def greedy(
    spikes: torch.Tensor | npt.ArrayLike,
    layout: Layout,
    *,
    num_actions: int | None = None,
    seed: int | torch.Generator | None = None,
) -> torch.Tensor:
    """The action with the most spikes, `(B,)`.

    >>> greedy([[[1, 0, 1], [0, 0, 1]]], "BT")
    tensor([2])
    """
    return _fair_argmax(_votes(spikes, layout, num_actions).sum(1), seed)


def softmax(
    spikes: torch.Tensor | npt.ArrayLike,
    layout: Layout,
    *,
    temperature: float = 1.0,
    num_actions: int | None = None,
    seed: int | torch.Generator | None = None,
) -> torch.Tensor:
    """An action drawn in proportion to exp(spike count / temperature), `(B,)`."""
    temperature = real_number("temperature", temperature, above=0)
    counts = _votes(spikes, layout, num_actions, unit_height=True).sum(1)
    # Measured from the leader, so that a tiny temperature neither overflows nor swamps the noise.
    logits = (counts - counts.amax(1, keepdim=True)) / temperature
    gumbel_noise = -(-_uniform_like(logits, seed).log()).log()
    return (logits + gumbel_noise).argmax(1)


def first_spike(
    spikes: torch.Tensor | npt.ArrayLike,
    layout: Layout,
    *,
    num_actions: int | None = None,
    seed: int | torch.Generator | None = None,
) -> torch.Tensor:
    """The action that fires first, `(B,)`. A spike is any value above 0.

    >>> first_spike([[[0, 1, 0], [1, 0, 1], [1, 0, 1]]], "BT")
    tensor([1])
    """
    has_fired = (_votes(spikes, layout, num_actions) > 0).cumsum(1) > 0
    return _fair_argmax(has_fired.sum(1), seed)


def continuous(
    spikes: torch.Tensor | npt.ArrayLike, layout: Layout, action_space: Space[Any]
) -> torch.Tensor:
    """Actions in a Box, float32 `(B, *shape)`, from one equal group of neighbours for each value.

    A group's mean rate from 0 to 1 spans its value's range. For a batch, give
    `envs.single_action_space`. For a gradient, use `spikeenv.nn.PopulationDecoder`.

    >>> from gymnasium.spaces import Box
    >>> continuous([[[1, 1, 0, 0], [1, 0, 0, 0]]], "BT", Box(-2, 2, (2,)))
    tensor([[ 1., -2.]])
    """
    trains = _votes(spikes, layout, None, unit_height=True)
    low, high = (trains.new_tensor(bound) for bound in action_range("continuous", action_space))
    if trains.shape[2] % low.numel():
        raise ValueError(
            f"{trains.shape[2]} neurons cannot be shared equally by the {low.numel()} values of "
            f"{action_space}. Give the output layer a multiple of {low.numel()} neurons."
        )
    rates = trains.reshape(*trains.shape[:2], low.numel(), -1).mean((1, 3))
    if rates.min() < 0:
        raise ValueError(f"continuous needs rates from 0 to 1, got {rates.min():g}. Give spikes.")
    return low.lerp(high, rates.view(-1, *low.shape))


def _votes(
    spikes: torch.Tensor | npt.ArrayLike,
    layout: Layout,
    num_actions: int | None,
    unit_height: bool = False,
) -> torch.Tensor:
    """The spikes of each action's neurons at each time step, float32 `(B, T, actions)`."""
    if not isinstance(spikes, torch.Tensor):
        spikes = torch.from_numpy(np.array(as_numbers("spikes", spikes), np.float32))
    shape = tuple(spikes.shape)
    # Half precision would stop counting at 256 or 2048 spikes.
    spikes = batch_first(spikes, layout).detach().float()
    if spikes.ndim != 3:
        raise ValueError(
            f"With layout={layout!r}, spikes must be ({', '.join(layout)}, N), got shape {shape}. "
            "Keep the time axis for one step, and flatten the neurons into one axis."
        )
    if not spikes.isfinite().all():
        raise ValueError("spikes hold NaN or infinity: the network has diverged.")
    if unit_height and spikes.max() > 1:
        raise ValueError(
            f"Spikes must be 0 or 1 to be counted, but these reach {spikes.max():g}. Divide them "
            "by their height (Nengo's is 1 / dt), or give spikes > 0."
        )
    if num_actions is None:
        return spikes
    num_actions = whole_number("num_actions", num_actions, minimum=1)
    if spikes.shape[2] % num_actions:
        raise ValueError(
            f"{spikes.shape[2]} neurons cannot be shared equally by num_actions={num_actions}. "
            f"Give the output layer a multiple of {num_actions} neurons."
        )
    return spikes.reshape(*spikes.shape[:2], num_actions, -1).sum(3)


def _fair_argmax(scores: torch.Tensor, seed: int | torch.Generator | None) -> torch.Tensor:
    is_best = scores == scores.amax(1, keepdim=True)
    return torch.where(is_best, _uniform_like(scores, seed), -1.0).argmax(1)


def _uniform_like(scores: torch.Tensor, seed: int | torch.Generator | None) -> torch.Tensor:
    if seed is not None and not isinstance(seed, torch.Generator):
        seed = torch.Generator().manual_seed(whole_number("seed", seed))
    # Drawn where the generator lives, so that one seed serves spikes on any device.
    device = torch.device("cpu") if seed is None else seed.device
    return torch.rand(scores.shape, generator=seed, device=device).to(scores.device)
