"""Fields, their spikes and the LIF layers, forward and backward, against other libraries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from gymnasium.spaces import Discrete

from benchmarks.timing import Figure, duration, interleaved
from spikeenv import BatchedEnvironment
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
    theirs = [torch.nn.Conv2d(shape[0], 16, 3, padding=1), torch.nn.Linear(*dense.weight.T.shape)]
    theirs[0].load_state_dict(filters.state_dict())
    bias = dense(-ours.layers[1].usual_input)[0, 0]
    theirs[1].load_state_dict({"weight": dense.weight, "bias": bias})
    snntorch = peers.load("snntorch")
    neurons = [snntorch.Synaptic(0.5, 0.75, 0.5, reset_mechanism="zero") for _ in theirs]

    def step_by_step():
        """As snnTorch's tutorials run a network."""
        states, outputs = [each.reset_mem() for each in neurons], []
        for x in spikes:
            x, *states[0] = neurons[0](theirs[0](x), *states[0])
            x, *states[1] = neurons[1](theirs[1](x.movedim(1, 3).flatten(1)), *states[1])
            outputs.append(x)
        return ours.readout(torch.stack(outputs))

    def fire(cell, currents):
        state, trains = cell.reset_mem(), []
        for current in currents:
            fired, *state = cell(current, *state)
            trains.append(fired)
        return torch.stack(trains)

    def layer_by_layer():
        """At torch's fastest: all time steps in one product, with the channels last."""
        x = theirs[0](spikes.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        x = fire(neurons[0], x.movedim(1, 3).reshape(steps, BATCH, -1))
        return ours.readout(fire(neurons[1], theirs[1](x)))

    def run(network):
        for module in (ours, *theirs):
            module.zero_grad()
        network().square().sum().backward()

    networks = {"ours": lambda: ours(spikes), "usual": step_by_step, "tuned": layer_by_layer}
    for network in networks.values():  # rounding may flip a spike
        torch.testing.assert_close(network(), ours(spikes), rtol=0, atol=0.01)
    seconds = interleaved({name: partial(run, network) for name, network in networks.items()})
    for name, target in (("usual", 2), ("tuned", None)):
        yield Figure(
            f"The convolutional network at T={steps}, forward and backward: times faster than "
            f"{name} snnTorch code",
            seconds[name] / seconds["ours"],
            f"{duration(seconds['ours'])}; snnTorch {duration(seconds[name])}",
            target,
        )
