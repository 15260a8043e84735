"""Runs an encoder's CPU kernel for an env, whose frames and keys need none of `encode`'s checks."""

import weakref
from collections import deque

import numpy as np
import torch

from spikeenv.encoders import _cpu, _inputs, _threads
from spikeenv.encoders._builtin import LawEncoder, kernel_settings, stored_as
from spikeenv.encoders._inputs import Array, Keys


class DirectWriter:
    """Gives what `encoder.encode` would, in `shape`, from float32 NumPy frames.

    The encoder must be a bare rule. A writer is for one thread at a time.
    """

    def __init__(
        self, encoder: LawEncoder, shape: tuple[int, ...], dtype: torch.dtype, time_first: bool
    ) -> None:
        self._encoder, self._shape, self._dtype = encoder, shape, dtype
        self._storage, self._rule = _inputs.STORAGE[dtype][0], encoder._law.rule
        self._settings = kernel_settings(encoder._law, range(encoder.steps), dtype, time_first)
        self._key = np.zeros(1, np.int64)
        self._spare: deque[Array] = deque(maxlen=1)

    def encode_one(self, frame: Array, key: int) -> torch.Tensor:
        """The spikes of a batch of one, made on this thread."""
        out, values, keys = np.empty(self._shape, self._storage), frame.ravel(), self._key
        keys[0] = key
        if not _cpu.WRITERS[self._rule](0, len(values), values, keys, out.ravel(), *self._settings):
            raise _inputs.range_error(frame, self._encoder)
        return stored_as(out, self._dtype)

    def empty(self) -> Array:
        """An output for `write` to fill, in the memory of one that nobody holds any more.

        From 32 MiB on, malloc would map new pages each time, which costs more than the emulators.
        """
        memory = self._spare.pop() if self._spare else np.empty(self._shape, self._storage)
        # Through the buffer, so that views keep `out` alive as tensors do: after Ctrl-C, a helper
        # thread may still be writing to one.
        out = np.asarray(memory.data)
        weakref.finalize(out, self._spare.append, memory)
        return out

    def write(self, frames: Array, keys: Keys, rows: range, out: Array) -> bool:
        """Write the spikes of some rows of a batch. False if a value is outside [0, 1]."""
        values, neurons = frames.ravel(), frames.size // len(keys)
        part = range(rows.start * neurons, rows.stop * neurons)
        job = (values, keys, out.ravel(), *self._settings)
        return _threads.share(_cpu.WRITERS[self._rule], part, self._encoder.steps, job)

    def tensor(self, out: Array) -> torch.Tensor:
        """A filled output as the spikes."""
        return stored_as(out, self._dtype)
