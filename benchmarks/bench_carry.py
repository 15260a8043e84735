"""What `carry=True` costs."""

from collections.abc import Iterator

import gymnasium

from benchmarks.bench_cheap_envs import compared, native
from benchmarks.bench_steps import BREAKOUT, against_bare
from benchmarks.timing import Figure
from spikeenv import GymEnvironment
from spikeenv.encoders import LIFEncoder, PoissonEncoder, RegularEncoder

KINDS = {RegularEncoder: {}, LIFEncoder: {"refractory": 2}, PoissonEncoder: {"refractory": 2}}


def figures() -> Iterator[Figure]:
    for kind, arguments in KINDS.items():
        unchecked = type(kind.__name__, (kind,), {})  # an env refuses the short windows of our own
        for steps in (1, 8):
            carried = native(1024, encoder=kind(steps, **arguments), carry=True)
            afresh = native(1024, encoder=unchecked(steps, **arguments))
            work = f"1,024 native CartPoles, {kind.__name__}, T={steps}, with `carry` / without"
            yield compared(work, carried, afresh, 1.5)
    for kind, arguments in KINDS.items():
        env = GymEnvironment(BREAKOUT, kind(8, **arguments), preprocess="gray84", carry=True)
        work = f"Breakout, `'gray84'`, {kind.__name__}, T=8, `carry`"
        yield against_bare(work, env, gymnasium.make(BREAKOUT), 1.7)
