"""Spike trains in a layout that the caller has stated: what the analysis modules share."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import torch
from torch.utils.data import Dataset

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import whole_number
from spikeenv._core.host import on_host

Layout: TypeAlias = Literal["BT", "TB", "T"]
Spikes = TypeVar("Spikes", Array, torch.Tensor)


def as_numbers(name: str, values: Any) -> Array:
    """A tensor on any device, an array or a list, as a NumPy array of real numbers."""
    # NumPy would encode every step of a recording before giving up. A mapping is one of its items.
    if isinstance(values, Dataset | Mapping):
        raise TypeError(
            f"{name} must be a tensor or array, got {type(values).__name__}. From a Recording, "
            "give one step or window, as recording[i]['spikes']; one step has the layout 'T'."
        )
    if isinstance(values, list | tuple):
        values = [on_host(item) for item in values]
    wanted = f"{name} must be a tensor or array of numbers, got {type(values).__name__}"
    try:
        array = np.asarray(on_host(values))
    except ValueError as error:
        raise TypeError(f"{wanted} whose items differ in shape.") from error
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{wanted} of {array.dtype}.")
    return array


def as_trains(spikes: Any, layout: Layout) -> Array:
    """A view `(B, T, ...)` of `spikes`, in NumPy."""
    return batch_first(as_numbers("spikes", spikes), layout)


def one_train(spikes: Any, layout: Layout, row: int) -> Array:
    """A view `(T, ...)` of one row of `spikes`."""
    trains = as_trains(spikes, layout)
    if (row := whole_number("row", row)) >= len(trains):
        raise ValueError(f"row is {row}, but with layout={layout!r} there are {len(trains)} rows.")
    train: Array = trains[row]
    return train


def batch_first(array: Spikes, layout: Layout) -> Spikes:
    """A view `(B, T, ...)` of an array, or of a tensor on its own device."""
    if not isinstance(layout, str) or layout not in ("BT", "TB", "T"):
        raise ValueError(
            "layout must name the leading axes of the spikes: 'BT' for an env's (B, T, ...), 'TB' "
            f"with time_first=True, or 'T' for encoder(frame); got {layout!r}."
        )
    if array.ndim < len(layout) or 0 in array.shape:
        raise ValueError(
            f"With layout={layout!r}, spikes must be ({', '.join(layout)}, ...) with no empty "
            f"axis, got shape {tuple(array.shape)}."
        )
    return array[None] if layout == "T" else array if layout == "BT" else array.swapaxes(0, 1)


def in_layout(trains: Array, layout: Layout) -> Array:
    """The reverse of `as_trains`."""
    return trains[0] if layout == "T" else trains if layout == "BT" else trains.swapaxes(0, 1)


def as_fired(spikes: Any, layout: Layout) -> Array:
    """`spikes`, which must hold only 0 and 1, as bool `(B, T, ...)`."""
    trains = as_trains(spikes, layout)
    if trains.dtype == np.bool_:
        return trains
    fired: Array = trains == 1
    if np.count_nonzero(fired) != np.count_nonzero(trains != 0):
        raise ValueError(
            f"Spikes must be 0 or 1, but these hold {trains[~fired & (trains != 0)][0]:g}. To "
            "count every non-zero value of an analog code as a spike, pass spikes != 0."
        )
    return fired


def fano_of_counts(counts: Array, ddof: int = 1) -> Array:
    """Each neuron's variance over its mean, `(...)`, of spike counts `(trials, ...)`."""
    with np.errstate(invalid="ignore"):
        return np.asarray(counts.var(0, ddof=ddof) / counts.mean(0))
