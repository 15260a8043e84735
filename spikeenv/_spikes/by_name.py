"""The built-in encoders by the short names that commands, menus and tables use.

A recording can name these and NullEncoder, so none may ever be taken out.
"""

from collections.abc import Callable

from spikeenv.encoders import (
    BernoulliEncoder,
    BurstEncoder,
    Encoder,
    LatencyEncoder,
    LIFEncoder,
    PhaseEncoder,
    PoissonEncoder,
    RankOrderEncoder,
    RegularEncoder,
    RepeatEncoder,
)

ENCODERS_BY_NAME: dict[str, Callable[..., Encoder]] = {
    kind.__name__.removesuffix("Encoder"): kind
    for kind in (
        PoissonEncoder,
        BernoulliEncoder,
        RegularEncoder,
        LIFEncoder,
        BurstEncoder,
        PhaseEncoder,
        LatencyEncoder,
        RankOrderEncoder,
        RepeatEncoder,
    )
}
