"""What each shortcut gains: the whole step or call without it, over the same with it."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from unittest import mock

import numba
import numpy as np
import torch

from benchmarks.bench_steps import BREAKOUT, HISTORY, Player
from benchmarks.timing import Figure, interleaved
from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv._envs.action_reader import ActionReader
from spikeenv._frames.atari.join import JoinScreens
from spikeenv.encoders import Encoder, PoissonEncoder, _cpu
from spikeenv.encoders._inputs import CPU, drawn_key

WORTH_KEEPING = 1.15


def on_steps(work, make, switch_off, steps=30, rounds=40) -> Figure:
    """Two envs play the same games in alternating bursts; one was made under `switch_off`."""
    with make() as env:
        with switch_off:
            plain = make()
        env.action_space.seed(0)
        actions = [[env.action_space.sample() for _ in range(steps)] for _ in range(rounds)]
        players = Player(plain), Player(env)
        bursts = [[player.seconds_a_step(burst) for player in players] for burst in actions]
        plain.close()
    gain = statistics.median(without / with_it for without, with_it in bursts)
    return Figure(work, gain, at_least=WORTH_KEEPING)


def on_calls(work, with_it, without) -> Figure:
    seconds = interleaved({"with": with_it, "without": without}, rounds=30)
    return Figure(work, seconds["without"] / seconds["with"], at_least=WORTH_KEEPING)


class Forgetful(PoissonEncoder):
    _writer_for = Encoder._writer_for


class ThroughNumPy(ActionReader):
    def _is_legal_as_it_is(self, action):
        return False


def without_in_kernel(constant, encode):
    """`encode` by a kernel that was compiled with this threshold out of reach."""
    compiled = numba.njit(nogil=True, error_model="numpy")
    with mock.patch.multiple(_cpu, kernel=compiled, **{constant: 2**40}):
        kernels = {"random": _cpu._kernel_for("random", _cpu._random_setup, _cpu._random_step)}

        def plain():
            usual, _cpu.KERNELS = _cpu.KERNELS, kernels
            encode()
            _cpu.KERNELS = usual

        plain()
    return plain


def figures() -> Iterator[Figure]:
    breakout = partial(GymEnvironment, BREAKOUT, PoissonEncoder(100), **HISTORY)
    off = mock.patch("spikeenv._frames.presets.join_of", JoinScreens)
    # It stays under the rule, since the most common step would be that much slower without it.
    yield replace(on_steps("`JoinObjects`: a Breakout step", breakout, off), at_least=None)

    batch = partial(BatchedEnvironment, BREAKOUT, 16, **HISTORY)
    off = mock.patch("spikeenv._spikes.codec._WORTH_RECYCLING", 2**60)
    work = "`RecyclingWriter`: a step of 16 Breakouts, T=100"
    yield on_steps(work, partial(batch, PoissonEncoder(100)), off, steps=3, rounds=30)

    off = mock.patch("spikeenv._envs.batch.workers.serve._wake_without_preempting")
    work, in_workers = "Batch scheduling: 16 Breakouts in two workers", partial(batch, parallel=2)
    figure = on_steps(work, partial(in_workers, PoissonEncoder(16)), off, steps=12, rounds=80)
    yield replace(figure, at_least=None)

    pendulum = partial(GymEnvironment, "Pendulum-v1", PoissonEncoder(8))
    off = mock.patch("spikeenv._envs.single.ActionReader", ThroughNumPy)
    yield on_steps("Checking a vector action in Python: a Pendulum step", pendulum, off, steps=150)

    frame = torch.rand(1, 84, 84)
    calls = (partial(kind(8), frame) for kind in (PoissonEncoder, Forgetful))
    yield on_calls("Keeping the last writer: one dense frame, T=8", *calls)

    poisson, inputs = PoissonEncoder(8), "spikeenv.encoders._inputs.drawn_key"

    def calls_drawing_by(draw):
        return mock.patch(inputs, draw)(lambda: [poisson(frame).shape for _ in range(300)])

    draws = drawn_key, lambda: int(torch.empty((), dtype=torch.int64, device=CPU).random_().item())
    work = "Keeping the key's tensor: one dense frame with no seed, T=8"
    yield replace(on_calls(work, *map(calls_drawing_by, draws)), at_least=None)

    dense = np.random.default_rng(0).random((64, 84, 84), np.float32)
    for work, constant, frames, steps in [
        ("Skipping dark pixels: one sparse frame, T=100", "_SPARSE", dense[:1] < 0.002, 100),
        ("Streaming: 64 dense frames, T=16", "_STREAMED_DENSE_BYTES", dense, 16),
    ]:
        encode = partial(PoissonEncoder(steps).encode, np.float32(frames), range(len(frames)))
        encode()
        yield on_calls(work, encode, without_in_kernel(constant, encode))
