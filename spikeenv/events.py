"""Spike trains as lists of events: Tonic's arrays, and the indices and times of simulators.

An event array is a structured NumPy array with the fields x, y, t (in µs) and p. A spike at step i
is an event at `start_us + 1000 * dt * i`, to the nearest µs. p is its channel, unless `polarities`
gives each channel's p. Cameras mark ON with p=1, and spikeenv's stages put ON in channel 0, so
give `polarities=(1, 0)` where the sign matters. A vector of L neurons is one row, L pixels wide.

`layout` names the leading axes of the spikes: "BT" for an env's `(B, T, ...)`, "TB" with
`time_first=True`, and "T" for one train. After them comes `(C, H, W)`, `(H, W)` or `(L,)`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv._core.limits import check_size
from spikeenv._spikes.layouts import Layout, as_trains, batch_first, one_train
from spikeenv.encoders._inputs import check_dtype

__all__ = ["from_events", "sensor_size", "to_events", "to_times"]

_EVENT = np.dtype([("x", np.int32), ("y", np.int32), ("t", np.int64), ("p", np.int32)])


def to_events(
    spikes: torch.Tensor | npt.ArrayLike,
    layout: Layout,
    *,
    row: int | None = None,
    dt: float = 1.0,
    start_us: int = 0,
    polarities: Sequence[int] | None = None,
) -> npt.NDArray[np.void]:
    """One train as events `(N,)` in order of time.

    `row` picks the train from a batch of several. `dt` is the encoder's, in ms, and `start_us` is
    the time of the first step, in µs.

    >>> to_events([[0, 1], [1, 0]], "T").tolist()
    [(1, 0, 0, 0), (0, 0, 1000, 0)]
    """
    train = _only_train(spikes, layout, row)
    (_, shape), places = _rows_and_train(train.shape, "T"), _places_of_spikes(train)
    steps, channels, y, x = np.unravel_index(places, shape)
    events = np.empty(len(places), _EVENT)
    events["x"], events["y"] = x, y
    events["t"] = _step_times(shape[0], dt, start_us)[steps]
    events["p"] = _polarities(polarities, shape[1])[channels]
    return events


def to_times(
    spikes: torch.Tensor | npt.ArrayLike,
    layout: Layout,
    *,
    row: int | None = None,
    dt: float = 1.0,
    start_ms: float = 0.0,
) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.float64]]:
    """One train as neuron indices `(N,)` and their times in ms `(N,)`, in order of time.

    A neuron's index is its flat place in the frame, in C order. A spike at step i is at
    `start_ms + dt * i`. `row` picks the train from a batch of several.

    >>> to_times([[0, 1], [1, 1]], "T", dt=0.5, start_ms=20)
    (array([1, 0, 1]), array([20. , 20.5, 20.5]))
    """
    dt, start_ms = real_number("dt", dt, above=0), real_number("start_ms", start_ms)
    train = _only_train(spikes, layout, row)
    steps, indices = np.divmod(_places_of_spikes(train), train[0].size)
    return indices, start_ms + dt * steps


def from_events(
    events: npt.NDArray[np.void],
    shape: Sequence[int],
    layout: Layout,
    *,
    dt: float = 1.0,
    start_us: int = 0,
    polarities: Sequence[int] | None = None,
    dtype: torch.dtype = torch.float32,
    merge: bool = True,
    crop: bool = False,
) -> torch.Tensor:
    """Events `(N,)`, in any order, as spikes of `shape`, whose batch axis, if any, has size 1.

    A neuron fires in a step if it has one event or more in it; `merge=False` gives their number.
    An event outside the train's time, width or height is an error, unless `crop=True` drops it.
    That also drops a p which given `polarities` leave out. The fields y and p may be absent, as in
    Tonic's audio data, and then count as 0.

    >>> events = np.array([(0, 100), (0, 900), (1, 1500), (1, 7000)], [("x", int), ("t", int)])
    >>> from_events(events, (2, 2), "T", merge=False, crop=True).tolist()
    [[2.0, 0.0], [0.0, 1.0]]
    """
    names = getattr(getattr(events, "dtype", None), "names", None) or ()
    if not {"x", "t"} <= set(names):
        raise TypeError("events must be a structured NumPy array with the fields x, y, t and p.")
    check_dtype(dtype)
    merge, crop = flag("merge", merge), flag("crop", crop)
    rows, sizes = _rows_and_train(shape, layout)
    if rows > 1:
        raise ValueError(
            f"Events are of one train, but with layout={layout!r} the shape {tuple(shape)} has "
            f"{rows}. Give one train's shape, with the layout 'T'."
        )
    factors = {"time steps": sizes[0], "neurons": math.prod(sizes[1:])}
    check_size("The spikes", factors, dtype.itemsize)
    x, y, t, p = (events[n].ravel() if n in names else np.zeros(events.size, int) for n in "xytp")

    times, by_channel = _step_times(sizes[0], dt, start_us), _polarities(polarities, sizes[1])
    if crop:
        inside = _within(t, times[0], times[-1]) & _within(x, 0, sizes[3]) & _within(y, 0, sizes[2])
        if polarities is not None:
            inside &= np.isin(p, by_channel)
        x, y, t, p = (column[inside] for column in (x, y, t, p))
    _check_within("t", t, times[0], times[-1], "Change T, dt or start_us.")
    _check_within("x", x, 0, sizes[3], "Give the sensor's width last in shape.")
    _check_within("y", y, 0, sizes[2], "Give the sensor's height before its width in shape.")
    order = by_channel.argsort()
    channels = order[by_channel[order].searchsorted(p).clip(max=len(order) - 1)]
    if (unknown := by_channel[channels] != p).any():
        raise ValueError(
            f"An event has p={p[unknown][0] + 0}, but the channels have {by_channel.tolist()}. "
            "Give more channels in shape, or each channel's p as polarities, such as (1, -1)."
        )
    steps = times.searchsorted(t, "right") - 1
    places = np.ravel_multi_index((steps, channels, y.astype(int), x.astype(int)), sizes)
    spikes = torch.zeros(math.prod(sizes), dtype=dtype)
    if merge:
        spikes[torch.from_numpy(places)] = 1
    else:
        neurons, counts = map(torch.from_numpy, np.unique(places, return_counts=True))
        spikes[neurons] = _exactly_as(dtype, counts)
    return spikes.view(*map(int, shape))


def sensor_size(shape: Sequence[int], layout: Layout) -> tuple[int, int, int]:
    """Tonic's (width, height, polarities) for spikes of `shape`."""
    _, (_, channels, height, width) = _rows_and_train(shape, layout)
    return width, height, channels


def _only_train(spikes: torch.Tensor | npt.ArrayLike, layout: Layout, row: int | None) -> Array:
    """The train `(T, ...)` in that row, which may be left out if there is one."""
    if row is None and (rows := len(as_trains(spikes, layout))) > 1:
        raise ValueError(
            f"With layout={layout!r} these spikes are {rows} trains, and events are of one. Give "
            "row=, or join a window's steps as spikes.flatten(0, 1) with the layout 'T'."
        )
    return one_train(spikes, layout, 0 if row is None else row)


def _places_of_spikes(train: Array) -> Array:
    """Where the flattened `train` is 1, in rising order."""
    flat = train.ravel()
    places = np.flatnonzero(flat != 0)
    if (others := flat[places] != 1).any():
        raise ValueError(
            f"Events stand for spikes, 0 or 1, but these hold {flat[places][others][0]}. Use an "
            "encoder that fires, not NullEncoder or RepeatEncoder on analog frames."
        )
    return places


def _exactly_as(dtype: torch.dtype, counts: torch.Tensor) -> torch.Tensor:
    converted = counts.to(dtype)
    if not converted.long().equal(counts):
        raise ValueError(
            f"A neuron has {counts.max()} events in one step, which {dtype} cannot count. Use "
            "dtype=torch.float32, or a smaller dt."
        )
    return converted


def _rows_and_train(shape: Sequence[Any], layout: Layout) -> tuple[int, tuple[int, ...]]:
    """B, and the shape of one train as `(T, C, H, W)`."""
    sizes = tuple(whole_number("Each size of the shape", size, 1) for size in shape)
    rows, steps, *neurons = batch_first(np.broadcast_to(False, sizes), layout).shape
    if not 1 <= len(neurons) <= 3:
        raise ValueError(
            f"With layout={layout!r}, the leading axes must be followed by (C, H, W), (H, W) or "
            f"(L,), but they leave {tuple(neurons)}. An env's spikes have the layout 'BT', or 'TB' "
            "with time_first=True. Join the frames of a stack into one channel axis."
        )
    return rows, (steps, *[1] * (3 - len(neurons)), *neurons)


def _step_times(steps: int, dt: float, start_us: int) -> Array:
    """The µs at which each step begins, and last at which the train ends."""
    microseconds = 1000 * real_number("dt", dt, minimum=0.001, maximum=1e9)
    offsets: Array = np.rint(np.arange(steps + 1) * microseconds).astype(np.int64)
    return offsets + whole_number("start_us", start_us)


def _polarities(polarities: Sequence[int] | None, channels: int) -> Array:
    if polarities is None:
        return np.arange(channels)
    values = np.asarray(polarities)
    if values.dtype.kind not in "biu" or not values.shape == np.unique(values).shape == (channels,):
        raise ValueError(
            f"polarities must give each of the {channels} channels its own whole number, such as "
            f"(1, 0) for two, got {polarities!r}."
        )
    return values.astype(np.int64)


def _within(values: Array, low: int, high: int) -> Array:
    return (values >= low) & (values < high)


def _check_within(name: str, values: Array, low: int, high: int, fix: str) -> None:
    if not _within(values, low, high).all():
        raise ValueError(
            f"The events have {name} from {values.min()} to {values.max()}, but the train holds "
            f"{low} <= {name} < {high}. {fix} To drop those outside, give crop=True."
        )
