"""Envs whose spikes are on another device: a real card, or "meta" where there is none."""

import contextlib
from functools import partial

import pytest
import torch

from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.encoders import LIFEncoder, PoissonEncoder
from tests.fakes import Noise

ENVS = {
    "single": (partial(GymEnvironment, "ALE/Breakout-v5", history_length=2), 1),
    "serial": (partial(BatchedEnvironment, partial(Noise, 2), 3, autoreset="same_step"), [1] * 3),
    "parallel": (partial(BatchedEnvironment, Noise, 3, parallel=2), [1] * 3),
}
needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@contextlib.contextmanager
def no_waiting(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_a_card)])
@pytest.mark.parametrize("encoder", [PoissonEncoder(6), LIFEncoder(6)], ids=["poisson", "lif"])
@pytest.mark.parametrize("kind", ENVS)
def test_steps_give_the_cpus_tensors_on_the_device_without_waiting(kind, encoder, device):
    """A meta tensor has no values, so a step that reads one on the host raises too."""
    make, action = ENVS[kind]
    with make(encoder=encoder) as host, make(encoder=encoder, device=device) as env:
        host.reset(seed=0), env.reset(seed=0)
        with no_waiting(device):
            steps = [env.step(action) for _ in range(4)]
        for step in steps:
            pairs = zip(step[:4], host.step(action)[:4], strict=True)
            for ours, expected in list(pairs)[: 1 if kind == "single" else 4]:
                assert ours.device.type == device
                assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
                assert device == "meta" or ours.cpu().equal(expected)
