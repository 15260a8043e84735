import doctest

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from spikeenv import actions

each_rule = pytest.mark.parametrize(
    "choose", [actions.greedy, actions.softmax, actions.first_spike]
)
ROWS = 20_000  # a share's standard error is then at most 0.0036

# Row 0: neuron 1 is first and neuron 2 is busiest. Row 1: neuron 0 is first, neuron 1 busiest.
SPIKES = torch.tensor(
    [
        [[0, 1, 0], [0, 0, 1], [1, 0, 1], [0, 0, 1]],
        [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 1]],
    ]
)


def shares(choose, one_row, **options):
    spikes = torch.tensor(one_row).expand(ROWS, -1, -1)
    chosen = choose(spikes, "BT", seed=0, **options)
    return (torch.bincount(chosen, minlength=spikes.shape[2]) / ROWS).tolist()


@pytest.mark.parametrize(
    "spikes",
    [
        SPIKES.bool(),
        SPIKES.to(torch.uint8),
        SPIKES.bfloat16(),
        SPIKES.float().requires_grad_(),
        SPIKES.numpy(),
        SPIKES.tolist(),
    ],
)
def test_choices_in_a_worked_example(spikes):
    assert actions.greedy(spikes, "BT").tolist() == [2, 1]
    assert actions.first_spike(spikes, "BT").tolist() == [1, 0]
    assert actions.softmax(spikes, "BT", temperature=1e-30).tolist() == [2, 1]


@each_rule
def test_each_layout_gives_the_same_choices(choose):
    chosen = choose(SPIKES.transpose(0, 1), "TB", seed=3)
    assert chosen.dtype == torch.int64
    assert torch.equal(chosen, choose(SPIKES, "BT", seed=3))
    assert torch.equal(choose(SPIKES[0], "T", seed=3), choose(SPIKES[:1], "BT", seed=3))
    with pytest.raises(TypeError, match="layout"):
        choose(SPIKES)


def test_neighbouring_neurons_vote_together():
    spikes = [[[0, 0, 0, 1], [1, 1, 0, 1], [1, 0, 0, 0]]]  # neuron counts 2, 1, 0, 2
    assert actions.greedy(spikes, "BT", num_actions=np.int64(2)).tolist() == [0]
    assert actions.first_spike(spikes, "BT", num_actions=2).tolist() == [1]


@each_rule
def test_silence_favours_no_action(choose):
    assert shares(choose, [[0, 0, 0, 0]]) == pytest.approx([0.25] * 4, abs=0.015)


@pytest.mark.parametrize(
    ("choose", "row", "options"),
    [
        (actions.greedy, [[1, 1, 0], [1, 0, 1], [0, 0, 1]], {}),
        (actions.first_spike, [[0, 0, 0], [1, 0, 1], [1, 1, 0]], {}),
        (actions.softmax, [[1, 0, 1]], {"temperature": 1e-30}),
    ],
)
def test_a_tie_is_shared_by_the_leaders_alone(choose, row, options):
    first, loser, last = shares(choose, row, **options)
    assert loser == 0
    assert [first, last] == pytest.approx([0.5, 0.5], abs=0.015)


@pytest.mark.parametrize("temperature", [0.5, 1, 4])
def test_softmax_follows_the_boltzmann_law(temperature):
    weights = np.exp(np.array([2, 0, 1]) / temperature)
    found = shares(actions.softmax, [[1, 0, 1], [1, 0, 0]], temperature=temperature)
    assert found == pytest.approx(weights / weights.sum(), abs=0.015)


def test_long_half_precision_trains_are_counted_exactly():
    spikes = torch.ones(50, 1000, 2, dtype=torch.bfloat16)
    spikes[:, 0, 0] = 0
    assert actions.greedy(spikes, "BT", seed=0).tolist() == [1] * 50


@each_rule
def test_seeds(choose):
    silence = torch.zeros(64, 2, 4)
    global_state = torch.get_rng_state()
    seeded = choose(silence, "BT", seed=5)
    assert torch.equal(choose(silence, "BT", seed=np.int64(5)), seeded)
    assert not torch.equal(choose(silence, "BT", seed=6), seeded)

    generator = torch.Generator().manual_seed(5)
    assert torch.equal(choose(silence, "BT", seed=generator), seeded)
    assert not torch.equal(choose(silence, "BT", seed=generator), seeded)
    assert torch.equal(torch.get_rng_state(), global_state)

    with torch.random.fork_rng():
        torch.manual_seed(5)
        assert torch.equal(choose(silence, "BT"), seeded)


def test_ties_on_any_device_are_broken_by_the_cpu_generator():
    with torch.random.fork_rng():
        torch.manual_seed(5)
        assert actions._fair_argmax(torch.zeros(64, 4, device="meta"), None).is_meta
        after_the_device = torch.get_rng_state()
        torch.manual_seed(5)
        actions.greedy(torch.zeros(64, 2, 4), "BT")
        assert torch.equal(torch.get_rng_state(), after_the_device)


@each_rule
@pytest.mark.parametrize(
    ("spikes", "options", "error", "words"),
    [
        (torch.zeros(4, 3), {}, ValueError, r"\(B, T, N\).*\(4, 3\)"),
        (torch.zeros(0, 1, 3), {"layout": "TB"}, ValueError, r"\(T, B, .*no empty"),
        (torch.full((1, 2, 3), torch.nan), {}, ValueError, "NaN"),
        (SPIKES, {"num_actions": 2}, ValueError, "multiple of 2"),
        (SPIKES, {"seed": 0.5}, TypeError, "seed"),
        (SPIKES, {"layout": True}, ValueError, "layout must name"),
        (SPIKES, {"layout": "T"}, ValueError, r"\(T, N\)"),
    ],
)
def test_bad_input_is_named(choose, spikes, options, error, words):
    with pytest.raises(error, match=words):
        choose(spikes, **{"layout": "BT", **options})


def test_continuous_actions_span_each_values_range():
    space = Box(np.float32([-2, 0, 5]), np.float32([2, 8, 6]))
    train = np.array([[1, 1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0]])  # rates of 1, 0.25 and 0
    for spikes, layout in ((train, "T"), (train[None], "BT"), (train[:, None], "TB")):
        assert actions.continuous(spikes, layout, space).tolist() == [[2, 2, 5]]


@pytest.mark.parametrize("fired", [False, True])
def test_continuous_actions_at_the_bounds_are_legal(fired):
    space = Box(-0.1, 0.3, (2, 2), np.float64)  # float32 holds neither bound
    (action,) = actions.continuous(torch.full((3, 8), fired), "T", space).numpy()
    assert space.contains(action)
    np.testing.assert_allclose(action, space.high if fired else space.low, rtol=1e-6)


@pytest.mark.parametrize(
    ("spikes", "space", "error", "words"),
    [
        (torch.ones(2, 5), Box(0, 1, (2,)), ValueError, "multiple of 2"),
        (torch.full((2, 4), -1), Box(0, 1, (2,)), ValueError, "rates from 0 to 1"),
        (torch.ones(2, 4), Box(0, np.inf, (2,)), ValueError, "finite bounds"),
        (torch.ones(2, 4), Discrete(2), TypeError, "greedy"),
    ],
)
def test_continuous_names_bad_input(spikes, space, error, words):
    with pytest.raises(error, match=words):
        actions.continuous(spikes, "T", space)


def test_nengos_tall_spikes_are_counted_rightly_or_refused():
    spikes = np.zeros((4000, 2))  # so long that the mean rates stay under 1
    spikes[:2, 0] = spikes[1:4, 1] = 1000
    assert (actions.greedy(spikes, "T"), actions.first_spike(spikes, "T")) == (1, 0)
    with pytest.raises(ValueError, match=r"reach 1000.*Nengo"):
        actions.softmax(spikes, "T")
    with pytest.raises(ValueError, match=r"reach 1000.*Nengo"):
        actions.continuous(spikes, "T", Box(0, 1, (2,)))
    assert shares(actions.softmax, spikes[:4] / 1000)[1] == pytest.approx(0.731, abs=0.015)


def test_temperature_must_be_positive():
    with pytest.raises(ValueError, match="temperature"):
        actions.softmax(SPIKES, "BT", temperature=0)


def test_docstring_examples():
    failed, attempted = doctest.testmod(actions)
    assert attempted and not failed
