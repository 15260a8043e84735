"""The code of a leaky integrate-and-fire neuron."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import torch

from spikeenv._core.arguments import real_number, set_fields
from spikeenv.encoders import _delays
from spikeenv.encoders._encoder import BuiltinEncoder, whole_steps
from spikeenv.encoders._inputs import Array, ArrayOrTensor
from spikeenv.encoders._law import Law


@dataclass(frozen=True)
class LIFEncoder(BuiltinEncoder):
    """A leaky integrate-and-fire neuron under the constant current x, from v = 0.

        v += (1 - exp(-dt / tau)) * (x - v);  s[t] = v >= threshold;  v = 0 after a spike

    It then rests for `refractory`. Times are in ms, and `threshold` is in units of the input, which
    must exceed it to fire. With the defaults and dt = 1, input 1 fires at every step, 0.5 at every
    second and 0.1 at every twelfth. This integrates tau * dv/dt = x - v exactly (Gerstner et al.
    2014, Neuronal Dynamics, chapter 1); Norse's `constant_current_lif_encode` takes Euler steps.
    """

    _: KW_ONLY
    tau: float = 20.0
    threshold: float = 0.045
    refractory: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(
            self,
            tau=real_number("tau", self.tau, above=0, maximum=1e9 * self.dt),
            threshold=real_number("threshold", self.threshold, above=0),
            refractory=real_number("refractory", self.refractory, minimum=0),
        )
        if self.threshold >= 1:
            raise ValueError(
                f"threshold must be below 1, got {self.threshold:g}: v only approaches the input, "
                "which is at most 1, so nothing would fire."
            )
        whole_steps("refractory", self.refractory, self.dt)

    @cached_property
    def _law(self) -> Law:
        return Law("delay", pause_steps=whole_steps("refractory", self.refractory, self.dt))

    @cached_property
    def _table(self) -> Array:
        # After n steps, v = x * (1 - exp(-n * dt / tau)).
        left = _delays.powers(_delays.decay(self.dt / self.tau), self.steps)
        return _delays.as_table(self.threshold / (1 - left), above=self.threshold)

    def _delays(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        return _delays.from_table(rows, self._table)

    def decode(self, spikes: Any) -> torch.Tensor:
        """The input `(B, ...)` that fits each mean interval in `(B, T, ...)`; 0 if silent."""
        fired = self._trains(spikes) != 0
        count = fired.sum(1, dtype=torch.float32)
        until_last = self.steps - fired.flip(1).max(1).indices
        awake = until_last - (count - 1) * self._law.pause_steps
        charging = (awake / count.clamp(min=1)).clamp(min=1)
        low, high = (
            (self.threshold / -torch.expm1(-steps * self.dt / self.tau)).abs().clamp(max=1)
            for steps in (charging, charging - 1)
        )
        return (count > 0) * (low + high) / 2
