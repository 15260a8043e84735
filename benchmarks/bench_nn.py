"""Fields, their spikes and the LIF layers, forward and backward, against other libraries."""

from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import torch
from gymnasium.spaces import Discrete

from benchmarks.timing import Figure, duration, interleaved
from spikeenv import BatchedEnvironment
from spikeenv.encoders import RegularEncoder
from spikeenv.nn import GaussianFields, Spikes
from spikeenv.training._network import BuiltInNetwork
from spikeenv.training._neurons import SpikingLayer, _in_torch
from spikeenv.training._settings import settings_for
from spikeenv.training._synapses import _BY_ONEDNN
from tests import peers

BATCH, VALUES, FIELDS, SIGMA = 256, 17, 10, 0.15**0.5


def figures() -> Iterator[Figure]:
    yield _against_spikingjelly(steps=5, target=3)
    yield _against_spikingjelly(steps=16, target=6)
    yield _lif_kernels()
    yield from _against_snntorch(5)
    yield from _against_snntorch(1)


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
    first, second = (SpikingLayer(torch.nn.Linear(n, 128), 128) for n in (VALUES * FIELDS, 128))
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
    with BatchedEnvironment("MinAtar/Breakout-v1", BATCH, RegularEncoder(steps)) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        for _ in range(30):
            spikes = envs.step(envs.action_space.sample())[0].transpose(0, 1).contiguous()
    shape = spikes.shape[2:]
    ours = BuiltInNetwork(shape, 3, replace(settings_for(Discrete(3), shape), network="conv"))
    with torch.no_grad():
        ours.scale_to(spikes)  # as training does
    filters, dense = (layer.synapses for layer in ours.layers)
    layers = torch.nn.Conv2d(shape[0], 16, 3, padding=1), torch.nn.Linear(*dense.weight.T.shape)
    layers[0].load_state_dict(filters.state_dict())
    channels_first = dense.weight.unflatten(1, (-1, 16)).mT.flatten(1)
    bias = dense(-ours.layers[1].usual_input)[0, 0]
    layers[1].load_state_dict({"weight": channels_first, "bias": bias})
    # snnTorch's Synaptic would lose the input of the step after a spike.
    leaky = peers.load("snntorch").Leaky(0.75, 0.5, reset_mechanism="zero")

    def neurons(inputs, state):
        current, membrane = state or [torch.zeros_like(inputs)] * 2
        fired, membrane = leaky(current := 0.5 * current + inputs, membrane)
        return fired, (current, membrane)

    def theirs(window):
        first, second, trains = None, None, []
        for x in window:
            x, first = neurons(layers[0](x), first)
            x, second = neurons(layers[1](x.flatten(1)), second)
            trains.append(x)
        return ours.readout(torch.stack(trains))

    def run(network):
        for module in (ours, *layers):
            module.zero_grad()
        network(spikes).square().sum().backward()

    torch.testing.assert_close(ours(spikes), theirs(spikes), rtol=0, atol=0.01)  # a spike may flip
    work = {"ours": lambda: run(ours), "theirs": lambda: run(theirs)}
    without = {}
    if steps == 1:  # in longer windows, too many of the untrained neurons fire
        without["`EventDriven`"] = mock.patch("spikeenv.training._synapses._BUSY", 0)
    if _BY_ONEDNN:
        without["oneDNN"] = mock.patch("spikeenv.training._synapses._BY_ONEDNN", False)
    seconds = interleaved(work | {name: patch(work["ours"]) for name, patch in without.items()})
    for shortcut in without:
        gain = seconds[shortcut] / seconds["ours"]
        yield Figure(f"{shortcut}: the convolutional network at T={steps}", gain, at_least=1.15)
    yield Figure(
        f"The convolutional network at T={steps}, forward and backward: times faster than snnTorch",
        seconds["theirs"] / seconds["ours"],
        f"{duration(seconds['ours'])}; snnTorch {duration(seconds['theirs'])}",
        2,
    )
