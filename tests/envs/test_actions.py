"""The forms in which envs take actions."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from spikeenv import BatchedEnvironment, GymEnvironment
from tests.fakes import Sampled

FOUR, TORQUE = spaces.Discrete(4), spaces.Box(-2, 2, (1,))
PARTS = spaces.Dict(gear=FOUR, pedals=spaces.Box(0, 1, (2,)))


def game(action_space):
    return Sampled(spaces.Box(0, 1, (2,)), action_space)


@pytest.mark.parametrize(
    ("space", "given", "played"),
    [
        *((FOUR, a, 2) for a in (2, np.uint8(2), [2], np.array([[2]]), torch.tensor(2))),
        (FOUR, torch.tensor([2.0], dtype=torch.bfloat16, requires_grad=True), 2),
        (FOUR, [0, 0, 1, 0], 2),
        (FOUR, torch.eye(4)[2:3], 2),
        (FOUR, torch.eye(4, dtype=torch.bool)[2], 2),
        (spaces.Discrete(3, start=-1), -1, -1),
        (spaces.Discrete(3, start=-1), [0, 0, 1], 1),
        *((TORQUE, a, np.float32([0.5])) for a in (0.5, [0.5], torch.tensor([[0.5]]))),
        (spaces.MultiDiscrete([3, 3]), torch.tensor([[1, 2]]), np.array([1, 2])),
        (spaces.MultiBinary(2), [True, False], np.int8([1, 0])),
        (PARTS, {"gear": torch.tensor(1), "pedals": [0, 1]}, {"gear": 1, "pedals": [0, 1]}),
        (spaces.Tuple([FOUR, FOUR]), [1, 2], (1, 2)),
    ],
)
def test_accepted(space, given, played):
    env = GymEnvironment(game(space))
    env.reset()
    env.step(given)
    np.testing.assert_equal(env.unwrapped.action, played)
    assert space.contains(env.unwrapped.action)


@pytest.mark.parametrize(
    ("space", "given"),
    [
        *((FOUR, a) for a in (-1, 4, 1.5, np.nan, "FIRE", None, [1, 2], [[1], [1, 2]], 2**70)),
        *((FOUR, a) for a in ([0, 1, 1, 0], [0, 0, 0, 0], [0.1, 0.7, 0.1, 0.1], [0, 2, 0, 0])),
        *((TORQUE, a) for a in (2.5, np.nan, [0, 0])),
        (spaces.MultiDiscrete([3, 3]), [0.5, 1]),
        (spaces.MultiBinary(2), [256, 0]),
        (PARTS, {"gear": 1}),
    ],
)
def test_refused(space, given):
    env = GymEnvironment(game(space))
    env.reset()
    with pytest.raises((ValueError, TypeError), match=r"[Aa]ction"):
        env.step(given)
    assert env.unwrapped.action is None


def test_a_refused_action_leaves_the_game_where_it_was():
    env, twin = GymEnvironment("ALE/Breakout-v5"), GymEnvironment("ALE/Breakout-v5")
    env.reset(seed=0), twin.reset(seed=0)
    with pytest.raises(ValueError, match=r"-1 is not legal.*0 to 3 \(NOOP, FIRE, RIGHT, LEFT\)"):
        env.step(-1)
    np.testing.assert_equal(env.step(1)[-1], twin.step(1)[-1])


@pytest.mark.parametrize(
    ("space", "given", "played"),
    [
        (spaces.Discrete(2), [0, 1], [0, 1]),
        (spaces.Discrete(2), [[0, 1], [1, 0]], [1, 0]),
        (FOUR, torch.tensor([[3], [1]]), [3, 1]),
        (FOUR, [torch.tensor(3), np.int8(1)], [3, 1]),
        (TORQUE, torch.tensor([0.5, -1]), [[0.5], [-1]]),
        (TORQUE, np.array([[0.5], [-1]]), [[0.5], [-1]]),
        (spaces.Tuple([FOUR, FOUR]), ([0, 1], [2, 3]), [(0, 2), (1, 3)]),
        (spaces.Tuple([FOUR, FOUR]), [(0, 1), (2, 3)], [(0, 1), (2, 3)]),
    ],
)
def test_batches_of_actions(space, given, played):
    games = [game(space), game(space)]
    env = BatchedEnvironment([lambda own=own: own for own in games])
    env.reset()
    env.step(given)
    np.testing.assert_equal([own.action for own in games], played)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 4], "4 for sub-environment 1"),
        ([1], "Expected 2 actions"),
        (1, "Expected 2"),
        ([1] * 3, "Expected 2"),
    ],
)
def test_no_row_moves_when_one_action_is_wrong(given, message):
    games = [game(FOUR), game(FOUR)]
    env = BatchedEnvironment([lambda own=own: own for own in games])
    env.reset()
    with pytest.raises(ValueError, match=message):
        env.step(given)
    assert [own.action for own in games] == [None, None]
    env.step([1, 2])
    assert [own.action for own in games] == [1, 2]
