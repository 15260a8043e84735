"""The one kind of warning that spikeenv gives about an env's input."""

import inspect
import warnings

_BETWEEN = ("spikeenv.", "tqdm.")


class SpikeWarning(UserWarning):
    """An env's spikes may not carry its task. Each env gives it at most once."""


def warn(message: str) -> None:
    """Give a SpikeWarning at the line of the user's code that called into spikeenv."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_BETWEEN):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SpikeWarning, stacklevel=level)
