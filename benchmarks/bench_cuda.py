"""The fused CUDA kernel against `torch.rand < p` and against filling the output."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.timing import Figure, duration, interleaved
from spikeenv.encoders import PoissonEncoder


def figures() -> Iterator[Figure]:
    if not torch.cuda.is_available():
        print("\nNot measured: there is no CUDA card.")
        return
    for batch, target in ((256, 3), (1, None)):
        yield from _figures(batch, target)


def _finished(work):
    work()
    torch.cuda.synchronize()


def _figures(batch, target):
    # Every contestant makes float32 spikes. From the host, both sides pay for the upload.
    frames = torch.rand(batch, 1, 84, 84, generator=torch.Generator().manual_seed(0))
    keys, shape = list(range(batch)), (batch, 100, 1, 84, 84)
    p, on_card = 0.1 * frames.cuda()[:, None], frames.cuda()
    poisson, refractory = PoissonEncoder(100), PoissonEncoder(100, refractory=2)
    ours = {
        "Poisson, frames on the card": partial(poisson.encode, on_card, keys),
        "Poisson, frames on the host": partial(poisson.encode, frames, keys, device="cuda"),
        "Refractory Poisson, frames on the card": partial(refractory.encode, on_card, keys),
    }
    baselines = {
        "rand": lambda: (torch.rand(shape, device="cuda") < p).float(),
        "rand from host": lambda: (
            torch.rand(shape, device="cuda") < 0.1 * frames.cuda()[:, None]
        ).float(),
        "fill": lambda: torch.zeros(shape, device="cuda"),
    }
    seconds = interleaved({k: partial(_finished, work) for k, work in (ours | baselines).items()})
    for name in ours:
        work, rand = f"{name}, B={batch}, T=100", "rand from host" if "host" in name else "rand"
        detail = f"{duration(seconds[name])} on {torch.cuda.get_device_name()}"
        wanted = None if "Refractory" in name else target
        ratio = seconds[rand] / seconds[name]
        yield Figure(f"{work}: times faster than torch.rand < p", ratio, detail, wanted)
        yield Figure(f"{work}: time over zeroing the output", seconds[name] / seconds["fill"])
