"""The built-in encoders by the short names that commands, menus and tables use.

A recording can name these and NullEncoder, so none may ever be taken out.
"""

from collections.abc import Callable

from spikeenv import encoders

_NAMES = ("Poisson", "Bernoulli", "Regular", "LIF", "Burst", "Phase", "Latency", "RankOrder")
ENCODERS_BY_NAME: dict[str, Callable[..., encoders.Encoder]] = {
    name: getattr(encoders, f"{name}Encoder") for name in (*_NAMES, "Repeat")
}
