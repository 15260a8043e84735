"""The change codes: in a whole step, and on a stored signal against the published package."""

from collections.abc import Iterator
from functools import partial
from timeit import timeit

import gymnasium
import numpy as np
import torch

from benchmarks.bench_steps import BREAKOUT, against_bare
from benchmarks.timing import Figure, duration
from spikeenv import GymEnvironment
from spikeenv.encoders import RegularEncoder
from spikeenv.temporal import EventCamera, SigmaDelta, StepForward
from tests import peers


def stored_signal() -> Figure:
    walk = np.random.default_rng(0).normal(0, 0.05, (100_000, 16)).cumsum(0).astype(np.float32)
    peer = peers.load("spike_encoding.step_forward_converter").StepForwardConverter(0.1)
    work = [partial(StepForward(0.1), walk), partial(peer.encode, torch.from_numpy(walk.T.copy()))]
    work[0]()  # compiles
    # The peer takes seconds, so each round is one call.
    ours, theirs = np.median([[timeit(call, number=1) for call in work] for _ in range(3)], axis=0)
    return Figure(
        "spike-encoding's step-forward / `StepForward`, on a signal (100000, 16)",
        theirs / ours,
        f"{duration(theirs)} against {duration(ours)}",
        at_least=1,
    )


def figures() -> Iterator[Figure]:
    bare = gymnasium.make(BREAKOUT)
    for name, stage, target in (
        ("no temporal stage", None, None),
        ("`EventCamera(max_events=16)`", EventCamera(max_events=16), 1.6),
        ("`StepForward(0.05, max_events=16)`", StepForward(0.05, max_events=16), None),
        ("`SigmaDelta(16)`", SigmaDelta(16), None),
    ):
        env = GymEnvironment(BREAKOUT, RegularEncoder(16), preprocess="gray84", temporal=stage)
        yield against_bare(f"Breakout, `'gray84'`, {name}, Regular, T=16", env, bare, target)
    yield stored_signal()
