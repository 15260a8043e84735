"""Footprint and sparsities, against NeuroBench and against worked-out values."""

import math

import pytest
import snntorch
import torch
from torch import nn
from torch.nn.utils import prune

from spikeenv.encoders import RegularEncoder
from spikeenv.nn import Spikes, count_operations
from tests import peers


def leaky(**options):
    return snntorch.Leaky(0.9, threshold=0.3, init_hidden=True, **options)


NETWORKS = {
    "dense": lambda: [nn.Flatten(), nn.Linear(72, 20), leaky(), nn.Dropout(), nn.Linear(20, 5)],
    "pooled": lambda: [
        *(nn.Conv2d(2, 4, 3, padding=1), leaky(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(36, 5)),
    ],
    "recurrent": lambda: [
        *(nn.Flatten(), nn.Linear(72, 20)),
        snntorch.RLeaky(0.9, linear_features=20, threshold=0.3, init_hidden=True),
        nn.Linear(20, 5),
    ],
    "hybrid": lambda: [nn.Flatten(), nn.Linear(72, 20), nn.ReLU(), nn.Linear(20, 5)],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_figure_is_neurobenchs(name):
    static, workload = (peers.load(f"neurobench.metrics.{kind}") for kind in ("static", "workload"))
    network = nn.Sequential(*NETWORKS[name](), leaky(output=True))
    for place, layer in enumerate(m for m in network.modules() if hasattr(m, "weight")):
        # With the mask left on, NeuroBench miscounts the operations.
        prune.remove(prune.random_unstructured(layer, "weight", 0.2 + 0.3 * place), "weight")
    model = peers.load("neurobench.models").SNNTorchModel(network)
    spikes = (torch.rand(3, 6, 2, 6, 6) < 0.3).float()
    metrics = [
        [static.Footprint, static.ConnectionSparsity],
        [workload.ActivationSparsity, workload.SynapticOperations],
    ]
    loader = torch.utils.data.DataLoader([(train, 0) for train in spikes], 3)
    benchmark = peers.load("neurobench.benchmarks").Benchmark(model, loader, [], [], metrics)
    with torch.no_grad():
        theirs = benchmark.run(quiet=True)
        with count_operations(network) as ours:
            model(spikes)
    assert 0.1 < ours.activation_sparsity < 0.99
    assert ours.activation_sparsity == pytest.approx(theirs["ActivationSparsity"])
    assert round(ours.connection_sparsity, 4) == theirs["ConnectionSparsity"]
    assert ours.footprint == theirs["Footprint"]
    assert theirs["SynapticOperations"] == {
        "Effective_ACs": ours.accumulates / 3,
        "Effective_MACs": ours.multiply_accumulates / 3,
        "Dense": ours.dense / 3,
    }


def figures(costs):
    return pytest.approx((costs.footprint, costs.connection_sparsity, costs.activation_sparsity))


def test_a_recurrent_cell_of_norse_by_hand():
    weights = {
        "input_weights": torch.tensor([[50.0, 0], [0, 0], [0, 50]]),
        "recurrent_weights": torch.tensor([[0.0, 0, 0], [-1, 0, 0], [0, 0, 0]]),
    }
    cell, state, trains = peers.load("norse.torch").LIFRecurrentCell(2, 3, **weights), None, []
    with count_operations(cell) as costs:
        for _ in range(4):
            fired, state = cell(torch.tensor([[1.0, 0]]), state)
            trains.append(fired.tolist())
    assert trains == [[[1, 0, 0]]] * 4
    assert figures(costs) == (4 * 15, 12 / 15, 2 / 3)
    assert (costs.accumulates, costs.multiply_accumulates, costs.dense) == (4 + 3, 0, 4 * 15)


@pytest.mark.parametrize("training", [True, False])
def test_a_network_of_spikingjelly_by_hand(training):
    jelly = "spikingjelly.activation_based"
    layer, neuron = peers.load(f"{jelly}.layer"), peers.load(f"{jelly}.neuron")
    network = nn.Sequential(
        layer.Linear(2, 3, bias=False, step_mode="m"),
        nn.Sequential(neuron.IFNode(step_mode="m"), nn.Flatten(2)),
        layer.Linear(3, 1, step_mode="m"),
    ).train(training)
    # The neurons fire at each of the four steps, at each second one, and never.
    network[0].weight.data = torch.tensor([[1.5, 0], [0.25, 0.25], [0, 0]])
    with count_operations(network) as costs:
        network(torch.ones(4, 1, 2))
    assert figures(costs) == (4 * (6 + 3 + 1), 3 / 9, 6 / 12)
    assert (costs.accumulates, costs.multiply_accumulates, costs.dense) == (4 * 3 + 6, 0, 4 * 9)


def test_a_weight_counts_once_however_often_it_is_used():
    empty, full, twin = (nn.Linear(2, size, bias=False) for size in (2, 6, 6))
    empty.weight.data[:], twin.weight = 0, full.weight
    network = nn.ModuleList([empty, full, twin]).double()
    with count_operations(network) as costs:
        for layer in (empty, empty, empty, full, twin):
            layer(torch.ones(2).double())
    assert (costs.footprint, costs.connection_sparsity) == (8 * 16, 4 / 16)
    with count_operations(network) as costs:
        torch.cat([empty.weight, full.weight]) @ torch.ones(2).double()
        nn.functional.linear(torch.ones(2).double(), empty.weight)
    assert costs.connection_sparsity == pytest.approx(8 / 20)


def test_a_pruning_mask_makes_zeros_and_takes_memory():
    layer = prune.random_unstructured(nn.Linear(4, 5, bias=False), "weight", 0.25)
    with count_operations(layer) as costs:
        layer(torch.ones(4))
    assert (costs.footprint, costs.connection_sparsity, costs.accumulates) == (160, 0.25, 15)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_hides_only_the_neurons():
    network = torch.jit.script(nn.Sequential(nn.Linear(3, 2), nn.ReLU()))
    with count_operations(network) as costs:
        network(torch.ones(3))
    assert (costs.footprint, costs.connection_sparsity) == (32, 0)
    assert math.isnan(costs.activation_sparsity)


def test_input_spikes_are_no_activations():
    network = nn.Sequential(nn.Sequential(Spikes(RegularEncoder(4))), nn.Linear(3, 2), nn.Tanh())
    with count_operations(network) as costs:
        assert math.isnan(costs.connection_sparsity)
        network(torch.full((1, 3), 0.5))
    assert math.isnan(costs.activation_sparsity)
    assert not any(module._forward_hooks for module in network.modules())
