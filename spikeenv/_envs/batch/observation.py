"""Makes a batch's observation from the table: frames, keys and spikes that the user may keep."""

import numpy as np
import torch

from spikeenv._core.aliases import Array, Info
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.encoders._direct import DirectWriter


class Observation:
    """Call `take` for rows as they become ready, in any order, and `finish` once all are.

    A worker that is done leaves a core free, on which its rows are encoded while others play.
    """

    def __init__(self, table: Array, codec: SpikeCodec, writer: DirectWriter | None) -> None:
        self._table, self._codec, self._writer = table, codec, writer
        self._columns: Info = {}
        self._taken: list[range] = []

    def take(self, rows: range) -> None:
        """Copy these rows out of the table, and encode them if that can be done by parts."""
        table, part = self._table, slice(rows.start, rows.stop)
        if not self._taken:
            for key, dtype in ("gym_obs", "f"), ("delta_obs", "f"), ("spike_key", np.int64):
                self._columns[key] = np.empty(table[key].shape, dtype)
            if self._writer:
                self._out = self._writer.empty()
        self._taken.append(rows)
        for key, column in self._columns.items():
            column[part] = table[key][part]
        frames, keys = self._columns["delta_obs"], self._columns["spike_key"]
        if self._writer and not self._writer.write(frames, keys, rows, self._out):
            self._writer = None  # `encode` will say what is wrong, once all workers have answered

    def finish(self) -> tuple[torch.Tensor, Info]:
        """The spikes, and the `gym_obs`, `delta_obs` and `spike_key` of all rows."""
        start, count = 0, len(self._table)
        for rows in (*sorted(self._taken, key=min), range(count, count)):
            if start < rows.start:
                self.take(range(start, rows.start))
            start = rows.stop
        columns = self._columns
        if self._writer:
            return self._writer.tensor(self._out), columns
        return self._codec.encode(columns["delta_obs"], columns["spike_key"]), columns
