"""Tells a sample's usual values from its outliers, so that one wild value decides no range."""

import numpy as np

from spikeenv._core.aliases import Array

LARGEST = np.float64(1e36)  # frames are made in float32, and some sensors give its largest value
_RARE = 0.01  # the share of the observations, at each end
_FAR = 10  # times the spread of the others
_FEWEST = 5  # values, for one of them to stand out


def without_outliers(sample: Array, *, pooled: bool) -> Array:
    """`sample`, `(N, ...)`, in float64, with each outlier moved to just beyond the other values.

    An outlier is infinite, or both rare and far from the rest. Each element is judged by its own
    values, unless they are `pooled`, as a picture's are.
    """
    given = sample.reshape(len(sample), -1).astype(np.float64)
    values = np.where(np.abs(given) <= LARGEST, given, np.nan)
    low, high = _usual_in_picture(values) if pooled else _usual(values)
    reach = _FAR * (high - low)
    is_usual, axis = (low - reach <= values) & (values <= high + reach), None if pooled else 0
    kept = np.where(is_usual, values, low)
    low, high = kept.min(axis), kept.max(axis)
    tamed: Array = given.clip(low - (high - low) / 4, high + (high - low) / 4)
    return tamed.reshape(sample.shape)


def _usual(values: Array) -> tuple[Array, Array]:
    """The ends of each column of `(N, V)` without its tails, and without NaN; 0 if all is NaN."""
    columns = np.arange(values.shape[1])
    middle = np.nan_to_num(np.sort(values, 0)[(~np.isnan(values)).sum(0) // 2, columns])
    # A flag or a contact force mostly rests at one value, which says nothing of its spread.
    others = np.sort(np.where(values == middle, np.nan, values), 0)
    count = (~np.isnan(others)).sum(0)
    tail = np.ceil(_RARE * count).astype(int) * (count >= _FEWEST)
    low, high = others[tail, columns], others[count - 1 - tail, columns]
    return np.fmin(low, middle), np.fmax(high, middle)


def _usual_in_picture(values: Array) -> tuple[Array, Array]:
    """By each frame's extremes, so that a small sprite is usual and a stuck pixel is not."""
    changes = (values != values[0]).any(0)
    moving = values[:, changes] if changes.any() else values
    low, high = _usual(np.r_[np.fmin.reduce(moving, 1), np.fmax.reduce(moving, 1)][:, None])
    darkest, brightest = np.quantile(np.where(changes, low, values[0]), [_RARE, 1 - _RARE])
    return np.minimum(low, darkest), np.maximum(high, brightest)
