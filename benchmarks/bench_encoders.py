"""Encoders on the CPU: against their peers, against filling the output, and in memory."""

import dataclasses
import os
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import spikeenv
from benchmarks.timing import Figure, duration, interleaved
from spikeenv import encoders
from tests import peers

DENSE = torch.rand(1, 84, 84, generator=torch.Generator().manual_seed(0))
RANDOM = {"Bernoulli": encoders.BernoulliEncoder(100), "Poisson": encoders.PoissonEncoder(100)}
ALL = {
    **RANDOM,
    "Refractory Poisson": encoders.PoissonEncoder(100, refractory=2),
    "Repeat": encoders.RepeatEncoder(100),
    "Regular": encoders.RegularEncoder(100),
    "Latency": encoders.LatencyEncoder(100),
    "Log latency": encoders.LatencyEncoder(100, curve="log"),
    "Rank order": encoders.RankOrderEncoder(100),
    "Phase": encoders.PhaseEncoder(100),
    "Burst": encoders.BurstEncoder(100),
    "LIF": encoders.LIFEncoder(100),
}


def figures() -> Iterator[Figure]:
    yield from _random_against_peers()
    yield from _deterministic_against_peers()
    yield from _scaling()
    yield from _repeat_against_a_copy()
    yield from _two_threads()
    yield from _memory()


def _call(encoder, frame, steps=100, batch=1):
    """`encoder.encode`, with `steps`, on a batch of copies of the tensor `frame`."""
    frames = frame.expand(batch, *frame.shape).contiguous()
    return partial(dataclasses.replace(encoder, time=steps).encode, frames, list(range(batch)))


def _fill(frame, steps=100, batch=1):
    """Zeroing a new output. NumPy's allocator is the encoders' too, and faster than torch's."""
    return lambda: np.empty(batch * steps * frame.numel() * 4, np.uint8).fill(0)


def _against(work, ours, fastest_of, seconds, target):
    peer = min(fastest_of, key=seconds.get)
    others = ", ".join(f"{name} {duration(seconds[name])}" for name in fastest_of)
    detail = f"{duration(seconds[ours])}; {others}"
    return Figure(
        f"{work}: times faster than {peer}", seconds[peer] / seconds[ours], detail, target
    )


def _difference_frame():
    """The one with the median number of lit pixels in 200 steps of random Breakout."""
    frames = []
    with spikeenv.GymEnvironment("ALE/Breakout-v5", history_length=2, delta=2) as env:
        env.reset(seed=0)
        while len(frames) < 200:
            _, _, terminated, truncated, info = env.step(env.action_space.sample())
            frames.append(info["delta_obs"])
            if terminated or truncated:
                env.reset()
    return torch.tensor(sorted(frames, key=np.count_nonzero)[100])


def _random_against_peers():
    jelly = peers.load("spikingjelly.activation_based.encoding").PoissonEncoder()
    norse = peers.load("norse.torch.functional.encode")
    snntorch, bindsnet = peers.load("snntorch.spikegen"), peers.load("bindsnet.encoding")
    sparse = _difference_frame()
    difference = f"Breakout difference frame ({sparse.count_nonzero()} pixels lit)"
    for label, frame, steps, target in [
        ("dense 84x84", DENSE, 100, 20),
        (difference, sparse, 100, 35),
        ("dense 84x84", DENSE, 8, 10),
    ]:
        theirs = {
            "SpikingJelly": partial(jelly, frame.expand(steps, *frame.shape)),
            "Norse": partial(norse.poisson_encode, frame, steps),
            "snnTorch": partial(snntorch.rate, frame, steps),
            "BindsNET": partial(bindsnet.bernoulli, frame, steps),
        }
        ours = {name: _call(encoder, frame, steps) for name, encoder in RANDOM.items()}
        ours["Poisson called with no seed"] = partial(encoders.PoissonEncoder(steps), frame)
        seconds = interleaved({**ours, **theirs, "fill": _fill(frame, steps)}, rounds=30)
        for name in ours:
            work = f"{name}, {label}, T={steps}"
            figure = _against(work, name, theirs, seconds, target)
            if frame is sparse:  # here it is as good to come within 1.5 times of zeroing
                zeroing = seconds[name] / seconds["fill"]
                detail = f"{figure.detail}; {zeroing:.2f} times zeroing the output"
                figure = dataclasses.replace(figure, detail=detail)
                if figure.ratio < target and zeroing <= 1.5:
                    work = f"{work}: time over zeroing the output"
                    figure = Figure(work, zeroing, f"{figure.ratio:.3g} times faster", at_most=1.5)
            yield figure


def _deterministic_against_peers():
    jelly = peers.load("spikingjelly.activation_based.encoding")
    neuron = peers.load("spikingjelly.activation_based.neuron").IFNode(v_reset=None, step_mode="m")
    norse = peers.load("norse.torch.functional.encode")
    latency, bindsnet = peers.load("snntorch.spikegen").latency, peers.load("bindsnet.encoding")
    phase = jelly.WeightedPhaseEncoder(8)

    def integrate_and_fire():
        neuron.reset()
        return neuron(DENSE.expand(100, *DENSE.shape))

    def phases():
        return phase.single_step_encode(DENSE.clamp(max=255 / 256)).repeat(13, 1, 1, 1)[:100]

    same_code = {
        "Repeat": {"BindsNET": partial(bindsnet.repeat, DENSE, 100)},
        "Regular": {"SpikingJelly": integrate_and_fire},
        "Latency": {
            "SpikingJelly": partial(jelly.LatencyEncoder(100).single_step_encode, DENSE),
            "snnTorch": partial(latency, DENSE, 100, normalize=True, linear=True),
        },
        # SpikingJelly's logarithmic curve overflows float32 at this T.
        "Log latency": {"snnTorch": partial(latency, DENSE, 100, normalize=True)},
        # BindsNET rescales its input in place, and gives uint8.
        "Rank order": {"BindsNET": lambda: bindsnet.rank_order(DENSE.clone(), 100).float()},
        "Phase": {"SpikingJelly": phases},
        "LIF": {"Norse": partial(norse.constant_current_lif_encode, DENSE, 100)},
    }
    for name, theirs in same_code.items():
        seconds = interleaved({name: _call(ALL[name], DENSE), **theirs})
        yield _against(f"{name}, dense 84x84, T=100", name, theirs, seconds, 1)
    for name in ("Burst", "Refractory Poisson"):
        seconds = interleaved({name: _call(ALL[name], DENSE), "fill": _fill(DENSE)})
        work = f"{name} (no peer), dense 84x84, T=100: time over zeroing the output"
        yield Figure(work, seconds[name] / seconds["fill"], duration(seconds[name]))


def _scaling():
    def over_fill(frame, **sizes):
        work = {name: _call(encoder, frame, **sizes) for name, encoder in ALL.items()}
        seconds = interleaved({**work, "fill": _fill(frame, **sizes)}, 9, 0.02)
        return {name: seconds[name] / seconds["fill"] for name in ALL}

    base = over_fill(DENSE)
    wide = torch.rand(10, 84, 84, generator=torch.Generator().manual_seed(1))
    for what, ratios in [
        ("T", over_fill(DENSE, steps=1000)),
        ("pixels", over_fill(wide)),
        ("batch", over_fill(DENSE, batch=10)),
    ]:
        worst = max(ALL.keys() - {"Repeat"}, key=lambda name: ratios[name] / base[name])
        for label, name in (("Poisson", "Poisson"), ("worst spiking encoder", worst)):
            work = f"Ten times the {what}, {label}: growth of the time over zeroing the output"
            detail = f"{name}: from {base[name]:.2f} to {ratios[name]:.2f}"
            yield Figure(work, ratios[name] / base[name], detail, at_most=1)


def _repeat_against_a_copy():
    def copy(frames, steps):
        np.empty((len(frames), steps, frames[0].size), np.float32)[...] = frames.reshape(
            len(frames), 1, -1
        )

    wide = DENSE.repeat(10, 1, 1)
    for what, frame, steps, batch, target in [
        ("one dense frame, T=100", DENSE, 100, 1, None),
        ("ten times the T", DENSE, 1000, 1, 1.1),
        ("ten times the pixels", wide, 100, 1, 1.1),
        ("ten times the batch", DENSE, 100, 10, 1.1),
    ]:
        ours = _call(ALL["Repeat"], frame, steps, batch)
        seconds = interleaved(
            {"ours": ours, "copy": partial(copy, ours.args[0].numpy(), steps)}, 30
        )
        ratio = seconds["ours"] / seconds["copy"]
        yield Figure(
            f"Repeat, {what} / NumPy's copy", ratio, duration(seconds["ours"]), at_most=target
        )


def _two_threads():
    if (os.cpu_count() or 1) < 2:
        return
    encode = _call(RANDOM["Poisson"], DENSE, steps=16, batch=64)
    matrix = torch.rand(512, 512)

    def on(threads, call):
        torch.set_num_threads(threads)
        call()

    # Two virtual cores are at times the two halves of one real core. The product shows when.
    calls = {"one": (1, encode), "two": (2, encode)}
    calls |= {f"product {threads}": (threads, partial(matrix.mm, matrix)) for threads in (2, 1)}
    bursts = {name: partial(on, *call) for name, call in calls.items()}
    seconds = interleaved(bursts, rounds=60, burst_seconds=0.1)
    torch.set_num_threads(1)
    ours, product = seconds["one"] / seconds["two"], seconds["product 1"] / seconds["product 2"]
    work = "Poisson, 64 dense frames, T=16: gain of two threads / that of torch's matrix product"
    yield Figure(work, ours / product, f"{ours:.2f} against {product:.2f}", at_least=0.9)


def _peak_over_output(encode):
    """tracemalloc sees NumPy's and numba's allocations, which are all that the CPU path makes."""
    encode()
    tracemalloc.start()
    spikes = encode()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / spikes.nbytes


def _memory():
    for label, sizes, stretch in [
        ("one dense frame, T=100", {}, {}),
        ("64 dense frames, T=16", {"steps": 16, "batch": 64}, {}),
        ("the last 100 steps of T=10,000", {"steps": 10_000}, {"start": 9_900}),
    ]:
        peaks = {
            name: _peak_over_output(partial(_call(encoder, DENSE, **sizes), **stretch))
            for name, encoder in ALL.items()
        }
        worst = max(peaks, key=peaks.get)
        detail = f"worst: {worst}; Poisson {peaks['Poisson']:.3f}"
        yield Figure(f"Peak memory over the output, {label}", peaks[worst], detail, at_most=1.1)
