"""An agent's scores mean what they say."""

import gymnasium
import pytest

import spikeenv
from spikeenv.encoders import RegularEncoder
from spikeenv.training import train

QUICK = {"steps": 32, "games": 3, "progress": False}


def test_scores_are_in_the_tasks_own_rewards_under_a_normalizing_wrapper():
    plain = train("CartPole-v1", **QUICK)
    agent = train(
        lambda: gymnasium.wrappers.NormalizeReward(gymnasium.make("CartPole-v1")), **QUICK
    )
    assert agent.random_scores.tolist() == plain.random_scores.tolist()
    assert agent.evaluate(games=3).tolist() == agent.scores.round().tolist()


def test_tests_that_would_pass_in_vain_are_refused():
    agent = train("FrozenLake-v1", RegularEncoder(1), **QUICK)
    with pytest.raises(ValueError, match="has one time step"):
        agent.evaluate(jitter=2)
    with pytest.raises(TypeError, match="time_first"):
        spikeenv.BatchedEnvironment("FrozenLake-v1", 1, time_first=True, **agent.env_options)
