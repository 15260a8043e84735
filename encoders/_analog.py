"""Encoders that hand on the frame's own values."""

from dataclasses import dataclass
from typing import ClassVar

from spikeenv.encoders._encoder import BuiltinEncoder


class _AnalogEncoder(BuiltinEncoder):
    analog = True
    any_range = True
    _law = None  # no rule: the values are copied


@dataclass(frozen=True, init=False)
class NullEncoder(_AnalogEncoder):
    """No encoding: one time step that holds the frame itself, in any range and unit.

        s[0] = x

    It is what an env uses when given no encoder. `decode` returns the frame.
    """

    time: ClassVar[float] = 1.0  # type: ignore[misc]
    dt: ClassVar[float] = 1.0  # type: ignore[misc]
    steps = 1

    def __init__(self) -> None:
        """Takes no arguments, which type checkers see only if it is written out."""


@dataclass(frozen=True)
class RepeatEncoder(_AnalogEncoder):
    """Direct input: the analog frame at each of the T = time/dt steps (ms), in any range.

        s[t] = x

    The network's first layer then makes the spikes, as in the deep spiking Q-network of Chen et
    al. 2022 (arXiv:2201.09754). `decode` is the mean over time.
    """
