"""The size limit on spike tensors and frame buffers. Imports no torch."""

import math
import os
from collections.abc import Mapping

_GIB = 2**30
_VARIABLE = "SPIKEENV_MAX_GIB"
_DEFAULT_LIMIT_BYTES = 2 * _GIB


class SizeError(ValueError):
    """Something is larger than spikeenv will allocate or count."""


def check_size(what: str, factors: Mapping[str, int], item_size: int) -> None:
    """Refuse an array whose named `factors` multiply to more bytes than the limit."""
    size = math.prod(factors.values()) * item_size
    if size <= _DEFAULT_LIMIT_BYTES:
        return
    setting = os.environ.get(_VARIABLE, "2")
    try:
        limit = max(float(setting) * _GIB, _DEFAULT_LIMIT_BYTES)
    except ValueError:
        raise ValueError(f"{_VARIABLE} must be a number of GiB, got {setting!r}.") from None
    if size > limit:
        product = " x ".join(f"{count:,} {name}" for name, count in factors.items())
        largest = max(factors, key=factors.__getitem__)
        raise SizeError(
            f"{what} would take {size / _GIB:,.1f} GiB ({product} x {item_size} bytes), above the "
            f"limit of {limit / _GIB:g} GiB. The largest factor is {largest}: reduce it, or set "
            f"the environment variable {_VARIABLE}={math.ceil(size / _GIB)}."
        )
