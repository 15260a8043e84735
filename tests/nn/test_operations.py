"""`count_operations` against worked-out values, and against running each layer on 0s and 1s."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from spikeenv import BatchedEnvironment
from spikeenv.nn import count_operations
from spikeenv.training._evaluate import assess
from tests import peers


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


class Holder(nn.Module):
    """Weights `(4, 3)`, half of them zero, held in several ways, for any `function(self, x)`."""

    def __init__(self, function):
        super().__init__()
        w = torch.tensor([[1.0, 2, 3], [4, 0, 0], [0, 0, 0], [5, 0, 6]])
        self.w, self.gain = nn.Parameter(w), nn.Parameter(torch.ones(4))
        self.identity, self.flat = nn.Parameter(torch.eye(3)), nn.Parameter(w.flatten().clone())
        self.register_buffer("fixed", w.clone())
        self.listed, self.function = [w.clone()], function

    def forward(self, x):
        return self.function(self, x)


WAYS = {
    "@": lambda m, x: x @ m.w,
    "weight first": lambda m, x: m.w.T @ x.T,
    "linear": lambda m, x: F.linear(x, m.w.T, m.gain[:3]),
    "einsum": lambda m, x: torch.einsum("bi,io->bo", x, m.w),
    "tensordot": lambda m, x: torch.tensordot(x, m.w, 1),
    "batched": lambda m, x: x[:, None] @ m.w.expand(2, 4, 3),
    "by vectors": lambda m, x: [row @ column for row in x for column in m.w.T],
    "by rows": lambda m, x: [m.w.T @ row for row in x],
    "broadcast": lambda m, x: (x[:, :, None] * m.w).sum(1),
    "scaled": lambda m, x: (x[:, :, None] * m.w / 2).sum(1),
    "reshaped": lambda m, x: (x[:, :, None] * m.w).reshape(2, 2, 2, 3).sum((1, 2)),
    "transposed": lambda m, x: (x[:, :, None] * m.w).permute(2, 0, 1).reshape(6, 4).sum(1),
    "split": lambda m, x: [terms.sum(1) for terms in (x[:, :, None] * m.w).unbind(2)],
    "flipped in place": lambda m, x: (x[:, :, None] * m.w).transpose_(0, 1).flip(0).sum(0),
    "pooled first": lambda m, x: (x[:, :, None] * m.w).mean(0).sum(0),
    "with a gain": lambda m, x: (x[:, :, None] * m.w * m.gain[:3]).sum(1),
    "after a reshaped gain": lambda m, x: ((x * m.gain).T.sum(1), x @ m.w),
    "where": lambda m, x: torch.where(x[:, :, None] != 0, m.w, 0).sum(1),
    "convolution": lambda m, x: F.conv1d(x[:, :, None], m.w.T[:, :, None]),
    "buffer": lambda m, x: x @ m.fixed,
    "in a list": lambda m, x: x @ m.listed[0],
    "data": lambda m, x: x @ m.w.data,
    "sparse": lambda m, x: torch.sparse.mm(m.w.T.to_sparse(), x.T),
    "masked": lambda m, x: (x * m.gain) @ (m.w * torch.ones(4, 3)),
    "masked buffer": lambda m, x: x @ (m.fixed * torch.ones(4, 3)),
    "plastic": lambda m, x: x @ (m.w + 0 * x.sum()),
    "filled in": lambda m, x: ((w := torch.empty(4, 3))[:].copy_(m.w), x @ w),
    "filled from a vector": lambda m, x: ((w := torch.zeros(4, 3)).view(12).copy_(m.flat), x @ w),
    "gathered": lambda m, x: x @ m.flat[torch.arange(12)].view(4, 3),
    "scattered": lambda m, x: x @ torch.zeros(12).scatter(0, torch.arange(12), m.flat).view(4, 3),
    "summed by hand": lambda m, x: [(x * column).sum(1) for column in m.w.T],
    "factored": lambda m, x: x @ (m.w @ m.identity),
    "joined": lambda m, x: x.double() @ torch.cat([m.w[:2], m.w[2:]]).double(),
    "then no weight": lambda m, x: (y := x @ m.w + m.gain[:3]) @ y.T,
    "indices": lambda m, x: F.embedding_bag(
        x.nonzero()[:, 1], m.w, torch.tensor([0, 2]), mode="sum"
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_product_counts_however_it_is_written(way, mode):
    network = Holder(WAYS[way])
    with mode(), count_operations(network) as operations:
        network(torch.tensor([[1.0, 0, 1, 0], [1, 1, 0, 1]]))
    assert totals(operations) == (3 + 0 + 3 + 1 + 2, 0, 2 * 12)
    assert operations.connection_sparsity == 0.5


@pytest.mark.parametrize(
    ("make", "dense"),
    [
        (lambda: nn.RNN(4, 6), 10 * 6),
        (lambda: nn.GRU(4, 6), 10 * 18),
        (lambda: nn.LSTM(4, 6, 2, bidirectional=True), 2 * (10 + 18) * 24),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 4 * 16 + 2 * 32),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 6)), 24),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 6)), 24),
        (lambda: nn.utils.parametrizations.orthogonal(nn.Linear(4, 6)), 24),
        (lambda: nn.Sequential(nn.LayerNorm([3, 4]), nn.LazyLinear(6)), 24),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_torchs_layers_by_the_sizes_of_their_weights(make, dense, mode):
    network, x = make().eval(), torch.randn(5, 3, 4)
    network(x)
    with mode(), count_operations(network) as operations:
        network(x)
    assert operations.dense == 15 * dense


def test_a_weight_made_by_a_product_with_a_buffer_still_counts():
    network = Holder(lambda m, x: x @ (m.w.T @ m.signs).T)
    network.register_buffer("signs", torch.diag(torch.tensor([2.0, 2, -2, -2])))
    with count_operations(network) as operations:
        network(torch.tensor([[1.0, 0, 1, 0], [1, 1, 0, 1]]))
    assert totals(operations) == (9, 6, 2 * 12 + 4 * 12)


def test_an_lstm_skips_its_first_state_of_zeros():
    network = nn.LSTM(4, 6, bidirectional=True)
    with count_operations(network) as operations:
        network(torch.ones(5, 1, 4))
    assert totals(operations) == (2 * 5 * 4 * 24, 2 * 4 * 6 * 24, 2 * 5 * 10 * 24)


def test_recurrent_cells_of_norse_and_snntorch():
    cell, readout = peers.load("norse.torch").LIFRecurrentCell(4, 6), nn.Linear(6, 2)
    with count_operations(nn.ModuleList([cell, readout])) as operations:
        readout(cell(torch.ones(1, 4))[0])
    assert [layer.dense for layer in operations.layers.values()] == [4 * 6 + 6 * 6, 6 * 2]

    cell = peers.load("snntorch").RLeaky(0.9, linear_features=6, init_hidden=True)
    cell(torch.full((2, 6), 9.0))  # all fire, and the cell keeps that in a buffer
    with count_operations(cell) as operations:
        cell(torch.zeros(2, 6))
    assert totals(operations) == (72, 0, 72)


def test_learning_and_other_networks_are_not_counted():
    layer, other = nn.Linear(3, 3), nn.Linear(3, 3)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1, momentum=0.9)
    with count_operations(layer) as operations:
        for _ in range(2):
            other(layer(other(torch.ones(3)))).sum().backward()
            optimizer.step()
    assert totals(operations) == (0, 18, 18)


@pytest.mark.parametrize(
    ("way", "name"),
    [
        (lambda m, x: F.bilinear(x, x[:, :3], m.w[None]), "_trilinear"),
        (lambda m, x: torch.cdist(x, m.w.T, p=1), "cdist"),
        (lambda m, x: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(m.gain)), "fft"),
        (lambda m, x: m.w[x[0] > 0].sum(0), "indexed rows"),
        (lambda m, x: F.embedding(x.long(), m.w).sum(1), "indexed rows"),
        (lambda m, x: F.embedding(x.long(), m.w).flatten(1).sum(1), "indexed rows"),
        (lambda m, x: torch.stack([x[:, :, None] * m.w]).sum(2), "after aten.stack"),
        (lambda m, x: (x[:, :, None] * m.w + 1).tanh().sum(1), "after aten.add"),
        (lambda m, x: (x[:, :, None] * m.w).cumsum(1), "cumsum"),
        (lambda m, x: sum((x[:, :, None] * m.w).unbind(1)), "aten.add"),
    ],
)
def test_what_cannot_be_counted_is_named(way, name):
    network = nn.Sequential(Holder(way))
    with pytest.raises(NotImplementedError, match=f"{name}.*'0'"), count_operations(network):
        network(torch.ones(2, 4))


def test_an_agent_that_cannot_be_counted_is_still_scored():
    network = nn.Bilinear(4, 4, 2)
    with BatchedEnvironment("CartPole-v1", 2) as envs:
        found = assess(envs, lambda spikes: network(spikes, spikes).sum(1).argmax(1), network)
    assert found["scores"].min() >= 8 and math.isnan(found["costs"]["energy"])


def test_counting_reads_nothing_back_from_a_device():
    network = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Linear(3, 2)).to("meta")
    with count_operations(network) as operations:
        network(torch.empty(4, 1, 5, device="meta"))
    assert list(operations.layers) == ["0", "1"]


def test_an_error_leaves_no_hook_behind():
    layer = nn.Linear(2, 2)
    with pytest.raises(KeyError), count_operations(layer) as operations:
        raise KeyError
    layer(torch.ones(2))
    assert totals(operations) == (0, 0, 0)


def test_a_network_with_nothing_to_count_is_refused():
    with pytest.raises(ValueError, match="no weights"), count_operations(nn.ReLU()):
        pass
