"""The binary-weighted phase code."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import torch

from spikeenv._core.arguments import set_fields, whole_number
from spikeenv.encoders._encoder import BuiltinEncoder
from spikeenv.encoders._law import Law


@dataclass(frozen=True)
class PhaseEncoder(BuiltinEncoder):
    """The binary digits of the input, greatest first, repeated over T = time/dt steps (ms).

        s[t] = digit 1 + (t mod phases) after the point of min(x, 1 - 2**-phases)

    A spike in phase k = 0, 1, ... weighs 2**-(k + 1). With 8 phases, v / 255 sends the bits of the
    byte v. `phases` is at most 24. From Kim et al. 2018, Deep neural networks with weighted spikes;
    SpikingJelly's `WeightedPhaseEncoder` has the same law.
    """

    _: KW_ONLY
    phases: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, phases=whole_number("phases", self.phases, 1))
        if self.phases > 24:
            raise ValueError(f"phases must be at most 24, as in a float32, got {self.phases}.")

    @cached_property
    def _law(self) -> Law:
        return Law("phase", 2.0**self.phases, spread_steps=self.phases)

    def decode(self, spikes: Any) -> torch.Tensor:
        """The weighted sum `(B, ...)` of each phase's mean in `(B, T, ...)`; all ones give 1."""
        trains, sent = self._trains(spikes), min(self.phases, self.steps)
        level = trains.new_zeros(trains[:, 0].shape, dtype=torch.float32)
        for phase in range(sent):
            level = 2 * level + trains[:, phase :: self.phases].mean(1, dtype=torch.float32)
        return level / ((1 << sent) - 1)
