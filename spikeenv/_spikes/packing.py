"""Frames as fixed-size records of bytes, without loss. Imports no torch."""

import math

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import is_binary, levels_of


class Packer:
    """A bit a value for binary frames, a byte for up to 256 declared levels, else float32.

    Values lie in C order; bits fill each byte from the top, and floats are little-endian.
    """

    def __init__(self, space: Box) -> None:
        self._shape, self._size = space.shape, math.prod(space.shape)
        self._levels = levels_of(space)
        self.bits = 1 if is_binary(space) else 32 if self._levels is None else 8
        self.record_size = math.ceil(self._size * self.bits / 8)

    def pack(self, frames: Array) -> Array:
        """float32 `(B, ...)` to uint8 `(B, record_size)`."""
        values = frames.reshape(len(frames), self._size)
        if self._levels is None:
            return values.astype("<f4", order="C").view(np.uint8)
        codes: Array
        if self.bits == 1:
            codes = values != 0
            exact = np.array_equal(codes, values)
        else:
            codes = np.empty(values.shape, np.uint8)
            exact = _find_levels(values.ravel(), self._levels, codes.ravel())
        if not exact:
            raise ValueError(
                f"These frames hold values other than the {len(self._levels)} that the pipeline "
                "declares, so packing would lose them. Pack info['delta_obs'] unchanged."
            )
        return np.packbits(codes, axis=1) if self.bits == 1 else codes

    def unpack(self, records: Array) -> Array:
        """uint8 `(B, record_size)` to float32 `(B, ...)`."""
        if records.dtype != np.uint8 or records.shape[1:] != (self.record_size,):
            raise ValueError(
                f"Records must be uint8 of shape (B, {self.record_size}), as pack gives them, got "
                f"{records.dtype} of shape {records.shape}. For one record, give record[None]."
            )
        if self._levels is None:
            values = np.ascontiguousarray(records).view("<f4").astype(np.float32)
        elif self.bits == 1:
            values = np.unpackbits(records, axis=1, count=self._size).astype(np.float32)
        elif records.max(initial=0) >= len(self._levels):
            raise ValueError("These records were packed for another pipeline, or are damaged.")
        else:
            values = np.empty(records.shape, np.float32)
            _look_up(records.ravel(), self._levels, values.ravel())
        return values.reshape(len(records), *self._shape)


@kernel
def _find_levels(values: Array, levels: Array, codes: Array) -> bool:
    """Write each value's place among the rising `levels`. False if one is not among them."""
    last = len(levels) - 1
    scale = last / (np.float64(levels[last]) - levels[0]) if last else 0.0
    for i in range(len(values)):
        guess = (values[i] - levels[0]) * scale + 0.5
        code = np.uint8(guess if 0 <= guess < last + 1 else 0)
        if levels[code] != values[i]:  # rounding has left the levels uneven
            code = np.uint8(min(np.searchsorted(levels, values[i]), last))
            if levels[code] != values[i]:
                return False
        codes[i] = code
    return True


@kernel
def _look_up(codes: Array, levels: Array, values: Array) -> None:
    # NumPy's `take` would first widen every code to 8 bytes.
    for i in range(len(codes)):
        values[i] = levels[codes[i]]
