"""The reference agent's neurons, distributions and advantages, against outside references."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal
from torch.nn import Linear

from spikeenv._core.seeding import seeded_globals
from spikeenv.nn import count_operations
from spikeenv.training._heads import head_for
from spikeenv.training._neurons import SpikingLayer
from spikeenv.training._rollout import RewardScale, advantages_of
from spikeenv.training._settings import settings_for
from spikeenv.training._synapses import Convolution, EventDriven


@pytest.fixture(autouse=True)
def seeded():
    with seeded_globals(0):
        yield


@pytest.mark.parametrize(("memory", "reach"), [(False, 0.5), (True, 0.5), (False, 1.0)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "torch loop"])
def test_the_layer_has_snntorchs_spikes_and_gradients(dtype, memory, reach):
    def box(excess):
        ramp = excess.clamp(-reach, reach)
        return (excess > 0) + (ramp - ramp.detach())

    snntorch = pytest.importorskip("snntorch")
    neurons = snntorch.Leaky(0.75, 0.5, spike_grad=box, reset_mechanism="zero").to(dtype)
    layer = SpikingLayer(Linear(30, 64), 64, memory, reach).to(dtype)
    x = 3 * torch.rand(8, 99, 30, dtype=dtype)
    gradient, leaves = torch.randn(8, 99, 64), [x.requires_grad_(), *layer.parameters()]
    # With memory, these are two decisions of four time steps.
    decay = (-1 / (4 * torch.logspace(-3, 3, 64, 2).to(dtype))).exp() if memory else 0.5
    current = membrane = torch.zeros(99, 64, dtype=dtype)
    trains = []
    for step in layer.synapses(x):
        current = decay * current + 2 * (1 - decay) * step
        fired, membrane = neurons(current, membrane)
        trains.append(fired)
    if memory:
        early, state = layer(x[:4], None)
    ours = torch.cat([early, layer(x[4:], state)[0]]) if memory else layer(x)
    theirs = torch.stack(trains).to(dtype)
    assert ours.equal(theirs) and 0.1 < ours.mean() < 0.9
    expected = torch.autograd.grad(theirs, leaves, gradient)
    found = torch.autograd.grad(ours, leaves, gradient)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("shape", "geometry"),
    [((2, 10, 7), (1, 1)), ((2, 3, 13, 6), (2, 1)), ((4, 20), (2, 1)), ((49, 7), (4, (2, 1)))],
)
def test_filters_fire_as_a_dense_layer_with_the_same_synapses(shape, geometry, is_first):
    filters, size = Convolution(shape, is_first).double(), np.prod(shape).item()
    pixels, sides = torch.eye(size).double(), shape[-2:]
    pixels = (
        pixels.view(size, -1, *sides) if is_first else pixels.view(size, *sides, -1).movedim(3, 1)
    )
    weight = torch.conv2d(pixels, filters.weight, None, *geometry)
    assert weight.shape[1:] == filters.output_shape and weight.flatten(1).any(1).all()
    count = weight[0].numel()
    ours, dense = (SpikingLayer(each, count).double() for each in (filters, Linear(size, count)))
    weight, bias = weight.movedim(1, 3), filters.bias.repeat(weight[0, 0].numel())
    dense.synapses.load_state_dict({"weight": weight.flatten(1).T, "bias": bias})
    spikes = torch.rand(5, 9, size).round().double()
    assert ours(spikes).equal(dense(spikes)) and 0.1 < ours(spikes).mean() < 0.9


@pytest.mark.parametrize("shape", [(80, 80), (1, 80, 80), (3, 80, 80)])
def test_pictures_are_convolved_with_their_channels_last(shape, monkeypatch):
    made = []

    def conv2d(*arguments):
        made.append(torch.conv2d(*arguments))
        return made[-1]

    monkeypatch.setattr(torch.nn.functional, "conv2d", conv2d)
    Convolution(shape, is_first=True)(torch.ones(1, 4, *shape))
    assert made[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("by_onednn", sorted({False, torch.backends.mkldnn.is_available()}))
@pytest.mark.parametrize(("share", "by_events"), [(0, True), (0.1, True), (0.6, False)])
def test_event_driven_synapses_are_torchs_linear_layer(share, by_events, by_onednn, monkeypatch):
    monkeypatch.setattr("spikeenv.training._synapses._BY_ONEDNN", by_onednn)
    ours, theirs = EventDriven(300, 21), Linear(300, 21)
    ours.load_state_dict(theirs.state_dict())
    spikes = (torch.randn(9, 4, 300) * (torch.rand(9, 4, 300) < share)).transpose(0, 1)
    gradient, found = torch.randn(21, 9, 4).permute(2, 1, 0), []
    for layer in (theirs, ours):
        optimizer = torch.optim.Adam(layer.parameters(), 0.1, eps=1, fused=True)
        currents = layer(given := spikes.clone().requires_grad_())
        currents.backward(gradient)
        optimizer.step()  # it walks through memory, where our weights lie in another order
        found.append([currents, given.grad, *layer.parameters()])
    torch.testing.assert_close(*found)
    assert ("ByEvents" in currents.grad_fn.name()) is by_events
    with count_operations(ours) as counted:
        ours(spikes)
    assert counted.multiply_accumulates == 21 * spikes.count_nonzero()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        ours(spikes.repeat(1, 1, 2).contiguous())


def test_an_exported_layer_computes_its_spikes():
    layer, (example, other) = SpikingLayer(Linear(5, 9), 9), 3 * torch.rand(2, 4, 3, 5)
    assert torch.export.export(layer, (example,)).module()(other).equal(layer(other))
    assert not layer(other).equal(layer(example))


def scaled_rewards(rewards):
    """The last of these rollouts `(N, S, B)` as it is learned from, with games of 20 steps."""
    scale, was_reset = RewardScale(16, 0.995), (torch.arange(64) % 20 == 0)[:, None].expand(64, 16)
    return [scale(rollout, was_reset) for rollout in rewards][-1]


@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
@pytest.mark.parametrize("rollout", [0, 5])
def test_one_wild_reward_leaves_the_scale_of_the_others(size, rollout):
    rewards = size * torch.randint(2, (10, 64, 16)).float()
    usual = scaled_rewards(rewards)
    rewards[rollout, 3, 3] = -1e9 * size
    assert 0.5 < scaled_rewards(rewards).max() / usual.max() <= 1


def test_a_large_reward_that_keeps_coming_counts_in_full():
    rewards = torch.full((60, 64, 16), -0.1)
    rewards[:, 19, :8] = 100  # at the end of 8 games, in 1,024 steps
    spread = (100**2 * 8 / 1024) ** 0.5
    assert scaled_rewards(rewards).min() == pytest.approx(-0.1 / spread, rel=0.1)


def test_a_neuron_reads_the_timing_of_its_input():
    layer = SpikingLayer(Linear(1, 1), 1)
    layer.synapses.load_state_dict({"weight": torch.tensor([[0.25]]), "bias": torch.zeros(1)})
    # Two spikes each. The membrane peaks at 0.56 when they are adjacent, and at 0.49 when not.
    trains = torch.tensor([[1.0, 1, 0, 0, 0], [1, 0, 0, 0, 1]]).T[..., None]
    assert layer(trains)[..., 0].T.tolist() == [[0, 1, 0, 0, 0], [0, 0, 0, 0, 0]]


def test_advantages_by_hand():
    settings = settings_for(spaces.Box(-1, 1))
    gamma, carried = settings.gamma, settings.gamma * settings.gae_lambda
    # Three rows, whose second step goes on, terminates, and is truncated.
    values = torch.tensor([1.0, 2, 4, 8])[:, None].expand(4, 3)
    terminated, truncated = torch.zeros(2, 3, 3, dtype=torch.bool)
    terminated[1, 1] = truncated[1, 2] = True
    first, second, third = (1 + gamma * 2 * value - value for value in (1, 2, 4))
    seconds = torch.tensor([second + carried * third, 1 - 2, second])
    expected = torch.stack([first + carried * seconds, seconds, torch.full((3,), third)])
    advantages = advantages_of(torch.ones(3, 3), values, terminated, truncated, settings)
    torch.testing.assert_close(advantages, expected)


def test_the_gaussian_head_is_torchs_normal():
    head, means = head_for(spaces.Box(-1, 1, (3,))), torch.randn(4000, 3)
    torch.nn.init.normal_(head.log_spread)
    normal, choices = Normal(means, head.log_spread.exp()), head.sample(means)
    expected = normal.log_prob(choices).sum(1), normal.entropy().sum(1).mean()
    torch.testing.assert_close(head.log_prob_and_entropy(means, choices), expected)
    torch.testing.assert_close((choices - means).std(0), normal.scale[0], rtol=0.05, atol=0)


def test_the_categorical_head_is_torchs_for_each_number():
    head, logits = head_for(spaces.MultiDiscrete([2, 3])), torch.randn(1, 6).expand(4000, 6)
    parts = [Categorical(logits=logits[:, :2]), Categorical(logits=logits[:, 3:])]
    choices = head.sample(logits)
    log_probs = sum(part.log_prob(column) for part, column in zip(parts, choices.T, strict=True))
    expected = log_probs, sum(part.entropy().mean() for part in parts)
    torch.testing.assert_close(head.log_prob_and_entropy(logits, choices), expected)
    torch.testing.assert_close(
        choices[:, 1].bincount() / 4000, parts[1].probs[0], atol=0.03, rtol=0
    )


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 5]], start=[[1, -2]]),
        spaces.MultiBinary(3),
        spaces.Box(-0.1, 0.3, (2, 2), np.float64),
        spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf])),
        spaces.Box(0, 3, (2,), np.int32),
        spaces.Box(-1, 1, ()),
    ],
    ids=str,
)
def test_actions_are_legal_and_reach_their_bounds(space):
    head = head_for(space)
    actions = head.actions(head.sample(5 * torch.randn(200, head.size)))
    assert all(space.contains(np.asarray(action, space.dtype)) for action in actions)
    assert (actions.min(0) < actions.max(0)).all()
    if isinstance(space, spaces.Box) and space.is_bounded():
        assert np.array_equal([actions.min(0), actions.max(0)], [space.low, space.high])


def test_actions_bounded_on_one_side_start_inside_their_range():
    low, high = np.float32([10, -np.inf, -np.inf]), np.float32([np.inf, -5, np.inf])
    assert head_for(spaces.Box(low, high)).actions(torch.zeros(1, 3)).tolist() == [[11, -6, 0]]
