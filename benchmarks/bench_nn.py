"""Fields, their spikes and the LIF layers, forward and backward, against other libraries."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from gymnasium.spaces import Discrete

from benchmarks.timing import Figure, duration, interleaved
from spikeenv.encoders import RegularEncoder
from spikeenv.nn import GaussianFields, Spikes
from spikeenv.training._network import BuiltInNetwork
from spikeenv.training._neurons import SpikingLayer, _in_torch
from spikeenv.training._settings import settings_for
from tests import peers

BATCH, VALUES, FIELDS, SIGMA = 256, 17, 10, 0.15**0.5


def figures() -> Iterator[Figure]:
    yield _against_spikingjelly(steps=5, target=3)
    yield _against_spikingjelly(steps=16, target=6)
    yield _lif_kernels()
    yield _against_snntorch(5)
    yield _against_snntorch(1)


def _against_spikingjelly(steps, target):
    encoding = peers.load("spikingjelly.activation_based.encoding")
    theirs = encoding.PopSpikeEncoderDeterministic(VALUES, FIELDS, steps, (-3, 3), SIGMA)
    ours = torch.nn.Sequential(
        GaussianFields(VALUES, FIELDS, sigma=SIGMA), Spikes(RegularEncoder(steps), time_first=True)
    )
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(BATCH, VALUES, generator=generator).clamp(-3, 3)
    gradient = torch.randn(steps, BATCH, VALUES * FIELDS, generator=generator)

    def run_theirs():
        theirs.neurons.reset()
        theirs(x).backward(gradient)

    seconds = interleaved({"ours": lambda: ours(x).backward(gradient), "theirs": run_theirs})
    return Figure(
        f"Fields and spikes, forward and backward, B={BATCH}, L={VALUES}, T={steps}: times faster "
        "than SpikingJelly",
        seconds["theirs"] / seconds["ours"],
        f"{duration(seconds['ours'])}; SpikingJelly {duration(seconds['theirs'])}",
        target,
    )


def _lif_kernels():
    first, second = SpikingLayer(VALUES * FIELDS, 128), SpikingLayer(128, 128)
    spikes = torch.rand(5, BATCH, VALUES * FIELDS).lt(0.1).float().requires_grad_()

    def run(layers):
        layers(spikes).mean(0).square().sum().backward()

    def in_torch(x):
        for layer in (first, second):
            x, _ = _in_torch(layer.synapses(x), torch.tensor(0.5), torch.zeros(BATCH, 2, 128), 0.5)
        return x

    in_kernels = torch.nn.Sequential(first, second)
    seconds = interleaved({"kernels": lambda: run(in_kernels), "torch": lambda: run(in_torch)})
    return Figure(
        "The agent's two layers, forward and backward: the kernels, times faster than autograd",
        seconds["torch"] / seconds["kernels"],
        f"{duration(seconds['kernels'])}; as a torch loop {duration(seconds['torch'])}",
        1.15,
    )


def _against_snntorch(steps):
    shape = (4, 10, 10)  # MinAtar's Breakout
    ours = BuiltInNetwork(shape, 3, replace(settings_for(Discrete(3)), network="conv"))
    neurons = peers.load("snntorch").Leaky(0.75, 0.5, reset_mechanism="zero")
    spikes = torch.rand(BATCH, *shape).lt(0.1).float().repeat(steps, 1, 1, 1, 1)

    def theirs(x):
        x = x.flatten(2)
        for layer in ours.layers:
            inputs, trains = layer.synapses(x), []
            current = membrane = torch.zeros_like(inputs[0])
            for step in inputs:
                current = 0.5 * current + step
                fired, membrane = neurons(current, membrane)
                trains.append(fired)
            x = torch.stack(trains)
        return ours.readout(x)

    def run(network):
        network(spikes).square().sum().backward()

    torch.testing.assert_close(ours(spikes), theirs(spikes))
    seconds = interleaved({"ours": lambda: run(ours), "theirs": lambda: run(theirs)})
    return Figure(
        f"The convolutional network at T={steps}, forward and backward: times faster than snnTorch",
        seconds["theirs"] / seconds["ours"],
        f"{duration(seconds['ours'])}; snnTorch {duration(seconds['theirs'])}",
        2,
    )
