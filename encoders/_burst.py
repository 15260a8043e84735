"""The burst code."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from spikeenv._core.arguments import real_number, set_fields, whole_number
from spikeenv.encoders._encoder import BuiltinEncoder, whole_steps
from spikeenv.encoders._law import Law


@dataclass(frozen=True)
class BurstEncoder(BuiltinEncoder):
    """One burst from step 0: the stronger the input, the more spikes and the closer together.

        count    = ceil(max_spikes * x)
        interval = max_interval - (max_interval - min_interval) * x, rounded up to whole steps

    Times are in ms and whole numbers of steps. By default `max_spikes` is 5, or as many as fit;
    `min_interval` is dt; and `max_interval` spreads `max_spikes` over the window. Settings under
    which a burst would outlast the window are refused. From Guo et al. 2021, Neural coding in
    spiking neural networks: a comparative study for robust neuromorphic systems.
    """

    _: KW_ONLY
    max_spikes: int | None = None
    min_interval: float | None = None
    max_interval: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_spikes is not None:
            set_fields(self, max_spikes=whole_number("max_spikes", self.max_spikes, 1))
        for name in ("min_interval", "max_interval"):
            if getattr(self, name) is not None:
                set_fields(self, **{name: real_number(name, getattr(self, name), above=0)})
        _, spikes_at_one, shortest, spread = self._law
        most = int(spikes_at_one)
        if spread < 0:
            raise ValueError(
                f"max_interval must be at least min_interval, {shortest * self.dt:g} ms, "
                f"got {self.max_interval:g}."
            )
        needed = (most - 1) * shortest + 1
        if needed <= self.steps:  # the faintest input with each count has the widest intervals
            gaps = np.arange(most)
            needed = int((gaps * (shortest + spread - spread * gaps // most)).max()) + 1
        if needed > self.steps:
            raise ValueError(
                f"A burst would need time={needed * self.dt:g} ms, but time is {self.time:g}. "
                "Raise time, or lower max_spikes, min_interval or max_interval."
            )

    @cached_property
    def _law(self) -> Law:
        shortest = whole_steps("min_interval", self.min_interval or self.dt, self.dt)
        most = self.max_spikes or min(5, (self.steps - 1) // shortest + 1)
        if self.max_interval is None:
            longest = max(shortest, (self.steps - 1) // max(most - 1, 1))
        else:
            longest = whole_steps("max_interval", self.max_interval, self.dt)
        return Law("burst", float(most), pause_steps=shortest, spread_steps=longest - shortest)

    def decode(self, spikes: Any) -> torch.Tensor:
        """The input `(B, ...)` that fits the count and interval of each burst in `(B, T, ...)`."""
        fired = self._trains(spikes) != 0
        _, most, shortest, spread = self._law
        count = fired.sum(1, dtype=torch.float32)
        low, high = (count - 1) / most, count / most
        if spread:
            first, last = fired.max(1).indices, self.steps - 1 - fired.flip(1).max(1).indices
            closer = shortest + spread - (last - first) / (count - 1).clamp(min=1)
            timed = [(end / spread).clamp(low, high) for end in (closer, closer + 1)]
            low, high = timed[0].where(count > 1, low), timed[1].where(count > 1, high)
        return ((low + high) / 2).clamp(0, 1).float()
