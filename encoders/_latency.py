"""Codes of one spike a neuron: the stronger the input, the earlier."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from spikeenv._core.arguments import one_of, real_number, set_fields
from spikeenv.encoders import _delays
from spikeenv.encoders._encoder import BuiltinEncoder
from spikeenv.encoders._inputs import MAX_STEPS, Array, ArrayOrTensor
from spikeenv.encoders._law import Law


class _OneSpikeEncoder(BuiltinEncoder):
    _law = Law("delay", pause_steps=MAX_STEPS)  # a second spike would fall after any window

    def _first_spikes(self, spikes: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Whether each neuron fired and at which step it first did, both `(B, ...)`."""
        fired, step = (self._trains(spikes) != 0).max(1)
        return fired, step.float()


@dataclass(frozen=True)
class LatencyEncoder(_OneSpikeEncoder):
    """Time to first spike: input 1 fires at step 0, the faintest at the last step, and 0 never.

    With T = time/dt steps (ms), the spike falls on the step nearest to

        "linear":  (T - 1) * (1 - x)
        "log":     -(tau / dt) * ln(x + (1 - x) * exp(-(T - 1) * dt / tau))

    The logarithmic curve is -tau * ln(x) ms, bent so that it ends with the window; it gives faint
    inputs more of the steps. `tau` is in ms, by default time / 4. These are the laws of
    SpikingJelly's `LatencyEncoder`, whose logarithmic curve has tau = dt, but for the silent zero.
    """

    _: KW_ONLY
    curve: Literal["linear", "log"] = "linear"
    tau: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, curve=one_of("curve", self.curve, ("linear", "log")))
        if self.tau is not None:
            if self.curve != "log":
                raise ValueError("tau shapes the logarithmic curve only: pass curve='log' too.")
            set_fields(self, tau=real_number("tau", self.tau, above=0, maximum=1e6 * self.time))

    @property
    def _fall(self) -> float:
        """dt / tau."""
        return self.dt / (self.tau or self.time / 4)

    @cached_property
    def _table(self) -> Array:
        # The inputs that fall half way between two steps; all fainter ones take the last step.
        halves = _delays.powers(_delays.decay(self._fall / 2), 2 * self.steps - 2)
        floor = halves[-1] if len(halves) else 0.0
        return _delays.as_table(np.append((halves[::2] - floor) / (1 - floor), 0))

    def _delays(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        if self.curve == "log":
            return _delays.from_table(rows, self._table)
        return _delays.linear(rows, self.steps)

    def decode(self, spikes: Any) -> torch.Tensor:
        """The input `(B, ...)` that each first spike of `(B, T, ...)` stands for; 0 if silent."""
        fired, step = self._first_spikes(spikes)
        last = self.steps - 1
        if last == 0:
            return fired.float()
        step = step.clamp(max=last - 0.25)  # the middle of the last step's inputs, which are not 0
        if self.curve == "linear":
            return fired * (1 - step / last)
        return fired * (1 - torch.expm1(-self._fall * step) / float(np.expm1(-self._fall * last)))


@dataclass(frozen=True)
class RankOrderEncoder(_OneSpikeEncoder):
    """One spike for each non-zero input, in order of strength within its frame.

    Of a frame's D distinct non-zero values, the one with k greater ones fires at step

        floor(k * T / D)

    of T = time/dt (ms). Equal values fire together, and so do neighbours in rank when D > T. Only
    the order is sent, so the code ignores brightness and contrast (Thorpe and Gautrais 1998, Rank
    order coding).
    """

    def _delays(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        return _delays.by_rank(rows, self.steps)

    def decode(self, spikes: Any) -> torch.Tensor:
        """1 - step / T for each first spike of `(B, T, ...)`, or 0 if silent: `(B, ...)`.

        Order is all there is, so this takes a frame's values to be evenly spread up to 1.
        """
        fired, step = self._first_spikes(spikes)
        return fired * (1 - step / self.steps)
