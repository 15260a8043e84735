"""`count_operations` against worked-out values, and against running each layer on 0s and 1s."""

import copy

import pytest
import torch
from torch import nn

from spikeenv.nn import count_operations


def totals(operations):
    return operations.accumulates, operations.multiply_accumulates, operations.dense


def test_a_network_by_hand():
    network = nn.Sequential(nn.Linear(3, 2), nn.ReLU(), nn.Linear(2, 4))
    first = {"weight": torch.tensor([[0.5, 0, 2], [-1, 3, 0]]), "bias": torch.zeros(2)}
    network[0].load_state_dict(first)
    with count_operations(network) as operations:
        network(torch.tensor([[1.0, 0, 0], [0, -1, 1]]))  # the hidden rows are (0.5, 0) and (2, 0)
        network(torch.tensor([0.0, 0, 0.5]))  # an analog input, whose hidden row is (1, 0)
    network(torch.ones(9, 3))
    assert {name: totals(layer) for name, layer in operations.layers.items()} == {
        "0": (2 + 2, 1, 3 * 6),
        "2": (4, 4 + 4, 3 * 8),
    }
    assert totals(operations) == (8, 9, 42)
    assert operations.energy() * 1e12 == pytest.approx(8 * 0.9 + 9 * 4.6)
    assert operations.energy(accumulate=1, multiply_accumulate=10) == 98


def test_a_convolution_by_hand():
    layer, image = nn.Conv2d(1, 2, 3, padding=1), torch.zeros(1, 4, 4)
    image[0, 0, 0] = image[0, 1, 1] = 1  # in the reach of 4 places, and of 9
    with count_operations(layer) as operations, torch.autocast("cpu", torch.bfloat16):
        layer(input=image)
    assert totals(operations) == (2 * (4 + 9), 0, 2 * (2 + 3 + 3 + 2) ** 2)


def pairs(layer, x, weight):
    """With inputs and weights of 0 and 1 and no bias, the outputs add up to the operations."""
    layer = copy.deepcopy(layer).double()
    layer.weight.data, layer.bias = weight.double(), None
    return layer(x.double()).sum().item()


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(7, 5), (4, 3, 7)),
        (lambda: nn.Conv1d(4, 6, 3, stride=2, groups=2), (3, 4, 11)),
        (lambda: nn.Conv2d(3, 4, (3, 2), padding=2, dilation=2), (2, 3, 7, 8)),
        (lambda: nn.Conv2d(2, 4, 3, padding="same", padding_mode="circular"), (2, 2, 5, 5)),
        (lambda: nn.Conv3d(2, 3, 2), (2, 2, 3, 4, 5)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), (2, 4, 5, 5)),
    ],
)
def test_pruned_layers_of_every_kind(make, shape):
    layer, x = make(), torch.randint(-1, 2, shape).float()
    layer.weight.data *= torch.rand_like(layer.weight) > 0.4
    with count_operations(layer) as operations:
        layer(x)
        layer(x / 2)
    effective = pairs(layer, x != 0, layer.weight != 0)
    dense = pairs(layer, torch.ones(shape), torch.ones_like(layer.weight))
    assert totals(operations) == (effective, effective, 2 * dense)
    assert 0 < effective < dense


def test_counting_reads_nothing_back_from_a_device():
    network = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Linear(3, 2)).to("meta")
    with count_operations(network) as operations:
        network(torch.empty(4, 1, 5, device="meta"))
    assert all(layer._counts.is_meta for layer in operations.layers.values())


def test_an_error_leaves_no_hook_behind():
    layer = nn.Linear(2, 2)
    with pytest.raises(KeyError), count_operations(layer) as operations:
        raise KeyError
    layer(torch.ones(2))
    assert totals(operations) == (0, 0, 0)


def test_a_network_with_nothing_to_count_is_refused():
    with pytest.raises(ValueError, match="no Linear or Conv"), count_operations(nn.ReLU()):
        pass
