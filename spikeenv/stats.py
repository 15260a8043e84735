"""Statistics of spike trains, and of what can be read back from them.

Spikes are a tensor or array of 0 and 1. `layout` names their leading axes: "BT" for an env's
`(B, T, ...)`, "TB" with `time_first=True`, and "T" for the `(T, ...)` of `encoder(frame)`, which
counts as a batch of one. `dt` is the time step in ms. Figures are NumPy arrays, with NaN where one
is undefined. Noisy spikes are a tensor on the same device if a tensor was given. Noise without a
`seed` takes one from torch's global generator.
"""

from typing import Any

import numpy as np
import torch
from skimage.metrics import structural_similarity

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv._measure.probe import linear_probe
from spikeenv._spikes.layouts import (
    Layout,
    as_fired,
    as_numbers,
    as_trains,
    fano_of_counts,
    in_layout,
)
from spikeenv.encoders._inputs import drawn_key

__all__ = [
    "drop_spikes",
    "fano_factor",
    "first_spike_time",
    "interval_cv",
    "intervals",
    "jitter_spikes",
    "linear_probe",
    "population_rate",
    "rate",
    "reconstruction_error",
    "sparsity",
    "spike_count",
    "ssim",
]

_SSIM_WINDOW = 7


def spike_count(spikes: Any, layout: Layout) -> Array:
    """Each neuron's number of spikes, `(B, ...)`."""
    counts: Array = as_fired(spikes, layout).sum(1, dtype=np.int32)  # twice as fast as int64
    return counts.astype(np.int64)


def rate(spikes: Any, layout: Layout, *, dt: float = 1.0) -> Array:
    """Each neuron's firing rate over the window, in Hz, `(B, ...)`."""
    fired = as_fired(spikes, layout)
    rates: Array = spike_count(fired, "BT") * (1000 / (fired.shape[1] * _step(dt)))
    return rates


def population_rate(spikes: Any, layout: Layout, *, dt: float = 1.0) -> Array:
    """The mean rate of all neurons at each time step, in Hz, `(B, T)`."""
    rates: Array = _flat(as_fired(spikes, layout)).mean(2) * (1000 / _step(dt))
    return rates


def sparsity(spikes: Any, layout: Layout) -> Array:
    """The share of neurons that stay silent through the whole window, `(B,)`."""
    silent: Array = 1 - _flat(as_fired(spikes, layout)).any(1).mean(1)
    return silent


def first_spike_time(spikes: Any, layout: Layout, *, dt: float = 1.0) -> Array:
    """When each neuron first fires, in ms, `(B, ...)`. Step 0 is 0 ms; NaN if it never does."""
    fired = as_fired(spikes, layout)
    return np.where(fired.any(1), fired.argmax(1) * _step(dt), np.nan)


def fano_factor(spikes: Any, layout: Layout, *, ddof: int = 1) -> Array:
    """Each neuron's count variance over its mean count, `(...)`; NaN if it never fires.

    The B trains are taken as trials: the same frame under different keys. A Poisson process gives
    1, a coin with chance p each step gives 1 - p, and a deterministic code 0. The variance
    divides by B - `ddof`: 1 is unbiased, and 0 gives Elephant's figure.
    """
    counts = spike_count(spikes, layout)
    if len(counts) < 2:
        raise ValueError(
            "A Fano factor needs two or more trials along B. Encode one frame with several keys."
        )
    return fano_of_counts(counts, _ddof(ddof))


def intervals(spikes: Any, layout: Layout, *, dt: float = 1.0) -> Array:
    """Every time between two successive spikes of one neuron, in ms, in one flat array."""
    return _gaps(as_fired(spikes, layout))[1] * _step(dt)


def interval_cv(spikes: Any, layout: Layout, *, ddof: int = 1) -> Array:
    """Each neuron's standard deviation of intervals over their mean, `(B, ...)`.

    A clock gives 0 and a coin with chance p gives sqrt(1 - p), though a window that holds few
    spikes reads lower. It is NaN for a neuron with fewer than three spikes. `ddof` is as for
    `fano_factor`.
    """
    fired = as_fired(spikes, layout)
    neuron, gaps = _gaps(fired)
    count, total, squares = (
        np.bincount(neuron, weights, fired[:, 0].size) for weights in (None, gaps, gaps**2)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = (squares - total**2 / count).clip(0) / (count - _ddof(ddof))
        cv = np.where(count > 1, np.sqrt(variance) * count / total, np.nan)
    return cv.reshape(fired[:, 0].shape)


def drop_spikes(spikes: Any, layout: Layout, probability: float, *, seed: int | None = None) -> Any:
    """A copy of `spikes`, in their layout, from which each is lost with `probability`.

    Every non-zero value of an analog code counts as a spike. A tensor keeps its gradient.
    """
    probability = real_number("probability", probability, minimum=0, maximum=1)
    kept = as_trains(spikes, layout).copy()
    places = np.flatnonzero(kept != 0)
    kept.ravel()[places[_generator(seed).random(len(places), np.float32) < probability]] = 0
    noisy = _like(spikes, in_layout(kept, layout))
    return spikes.where(spikes == noisy, 0) if getattr(spikes, "requires_grad", False) else noisy


def jitter_spikes(
    spikes: Any,
    layout: Layout,
    sigma: float,
    *,
    dt: float = 1.0,
    seed: int | None = None,
    merge: bool = True,
) -> Any:
    """`spikes`, in their layout, each moved by a Gaussian time of deviation `sigma` ms.

    A spike goes to the nearest step within the window. Those that land together become one; with
    `merge=False` they add up, so that none is lost, and analog values are accepted. A tensor of
    floats keeps its dtype, and all else gives float32. No gradient passes.
    """
    spread = real_number("sigma", sigma, minimum=0) / _step(dt)
    trains = as_fired(spikes, layout) if flag("merge", merge) else as_trains(spikes, layout)
    steps, neurons = _flat(trains).shape[1:]
    places = np.flatnonzero(trains != 0)
    step = places // neurons % steps
    shift = np.rint(spread * _generator(seed).standard_normal(len(places), np.float32))
    targets = places + ((step + shift).clip(0, steps - 1).astype(np.int64) - step) * neurons
    moved = np.zeros(trains.size, np.float32)
    if merge:
        moved[targets] = 1
    else:
        np.add.at(moved, targets, trains.ravel()[places].astype(np.float32))
    return _like(spikes, in_layout(moved.reshape(trains.shape), layout))


def reconstruction_error(frames: Any, estimates: Any) -> Array:
    """The root mean square error `(B,)` of `estimates` of `frames`, both `(B, ...)`."""
    truth, guess = _pair(frames, estimates)
    errors: Array = np.sqrt(np.square(truth - guess).reshape(len(truth), -1).mean(1))
    return errors


def ssim(frames: Any, estimates: Any, *, data_range: float = 1.0) -> Array:
    """The structural similarity `(B,)` of `estimates` to `frames`, both `(B, ..., H, W)`.

    1 is identical. It is scikit-image's, in 7x7 windows and averaged over the channels, for values
    that span `data_range`. Vectors and images smaller than a window give NaN.
    """
    truth, guess = _pair(frames, estimates)
    span = real_number("data_range", data_range, above=0)
    if truth.ndim < 3 or min(truth.shape[-2:]) < _SSIM_WINDOW:
        return np.full(len(truth), np.nan)
    truth, guess = (images.reshape(len(truth), -1, *truth.shape[-2:]) for images in (truth, guess))
    return np.array(
        [
            structural_similarity(a, b, win_size=_SSIM_WINDOW, data_range=span, channel_axis=0)
            for a, b in zip(truth, guess, strict=True)
        ]
    )


def _like(spikes: Any, noisy: Array) -> Any:
    if not isinstance(spikes, torch.Tensor):
        return noisy
    dtype = spikes.dtype if spikes.is_floating_point() else None
    return torch.from_numpy(noisy).to(spikes.device, dtype).contiguous()


def _step(dt: float) -> float:
    return real_number("dt", dt, above=0)


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(drawn_key() if seed is None else whole_number("seed", seed))


def _flat(trains: Array) -> Array:
    return trains.reshape(*trains.shape[:2], -1)


def _gaps(fired: Array) -> tuple[Array, Array]:
    """For each interval, the flat place of its neuron in `(B, ...)` and its length in steps."""
    places = np.flatnonzero(_flat(fired).swapaxes(1, 2))
    neuron = places // fired.shape[1]
    within_one = neuron[1:] == neuron[:-1]
    return neuron[1:][within_one], np.diff(places)[within_one].astype(np.float64)


def _pair(frames: Any, estimates: Any) -> tuple[Array, Array]:
    truth, guess = as_numbers("frames", frames), as_numbers("estimates", estimates)
    if truth.shape != guess.shape or not truth.ndim or not truth.size:
        raise ValueError(
            "frames and estimates must have one shape (B, ...) with no empty axis, got "
            f"{truth.shape} and {guess.shape}. Estimates come from encoder.decode(spikes)."
        )
    return truth.astype(np.float64), guess.astype(np.float64)


def _ddof(ddof: int) -> int:
    if whole_number("ddof", ddof) > 1:
        raise ValueError(f"ddof must be 0 or 1, got {ddof}.")
    return ddof
