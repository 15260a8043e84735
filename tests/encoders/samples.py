"""The encoders and frames that the tests share."""

import hashlib
from unittest import mock

import numpy as np
import pytest
import torch

from spikeenv import encoders as e
from spikeenv.encoders import _devices, _reference
from spikeenv.encoders._writers import Output, _write_on_device

SPIKING = {
    "bernoulli": e.BernoulliEncoder(20, max_prob=0.7),
    "poisson": e.PoissonEncoder(10, dt=0.5, max_rate=300),
    "refractory": e.PoissonEncoder(20, max_rate=200, refractory=3),
    "regular": e.RegularEncoder(20, max_prob=0.9),
    "latency": e.LatencyEncoder(20),
    "log latency": e.LatencyEncoder(20, curve="log"),
    "rank order": e.RankOrderEncoder(20),
    "phase": e.PhaseEncoder(20),
    "burst": e.BurstEncoder(20),
    "lif": e.LIFEncoder(20, refractory=1),
}
ALL = {"null": e.NullEncoder(), "repeat": e.RepeatEncoder(20), **SPIKING}
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8, torch.bool]
KEYS = [0, 2**40 + 7, 2**63 - 1]

every_encoder = pytest.mark.parametrize("encoder", ALL.values(), ids=ALL)
every_spiking_encoder = pytest.mark.parametrize("encoder", SPIKING.values(), ids=SPIKING)


def awkward_frames(neurons=1100):
    """(3, neurons): fine values, bytes with ties, and a sparse row of extremes. No generator."""
    place = np.arange(neurons)
    frames = np.zeros((3, neurons), np.float32)
    frames[0] = place * 2654435761 % 2**24 / 2**24
    frames[1] = place * 7 % 256 / 255
    extremes = [1, 1 - 2**-24, 0.5, 2**-24, 1e-30, 1e-45, -0.0, 0.045, 0.1]
    frames[2, np.linspace(0, neurons - 1, len(extremes)).astype(int)] = extremes
    return frames


def digest(spikes):
    return hashlib.sha256(spikes.numpy().astype("<f4").tobytes()).hexdigest()[:16]


def by_reference(
    encoder,
    frames,
    keys,
    *,
    steps=None,
    dtype=torch.float32,
    time_first=False,
    fill=_reference.write,
):
    """Spikes from the torch reference, or from another `fill` that serves devices, on the CPU."""
    steps = range(encoder.steps) if steps is None else steps
    leading = (len(steps), len(keys)) if time_first else (len(keys), len(steps))
    output = Output((*leading, *frames.shape[1:]), steps, dtype, time_first, torch.device("cpu"))
    with mock.patch.object(_devices, "write", fill):
        return _write_on_device(encoder, output, frames, np.array(keys))
