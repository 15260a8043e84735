"""Arguments as configuration libraries and other tools hand them over."""

from collections import deque

import gymnasium
import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from spikeenv import BatchedEnvironment, EpisodeRules, GymEnvironment, SpikeWarning
from spikeenv.encoders import BernoulliEncoder, RegularEncoder
from spikeenv.preprocess import CenterSurround, OneHot, Population, Subsample
from spikeenv.temporal import EventCamera
from tests.fakes import Noise
from tests.stages.test_contract import FOR_ANY, FOR_IMAGES


def as_hydra_gives(value):
    return OmegaConf.create({"value": value}, flags={"allow_objects": True}).value


@pytest.mark.parametrize("sequence", [as_hydra_gives, deque, lambda x: np.array(x, object)])
def test_any_sequence_works_as_a_list(sequence):
    def make(listed):
        rules = EpisodeRules(actions=listed(["LEFT", "RIGHT"]))
        options = {"preprocess": listed(["crop42", Subsample(listed([6, 5]))]), "episode": rules}
        return BatchedEnvironment(listed(["ALE/Breakout-v5"]), **options)

    envs, usual = make(sequence), make(list)
    assert envs.reset(seed=sequence([3]))[0].equal(usual.reset(seed=[3])[0])
    assert envs.load_state_dict(usual.state_dict())[0].shape == (1, 1, 1, 6, 5)


@pytest.mark.parametrize("stage", [*FOR_IMAGES, *FOR_ANY, OneHot(3)], ids=repr)
def test_every_stage_survives_a_config(stage):
    assert OmegaConf.to_object(as_hydra_gives([stage])) == [stage]


def test_parts_rules_and_env_arguments_survive_a_config():
    options = {"preprocess": {0: ["auto"], 1: [Population(3)]}, "env_kwargs": {"natural": True}}
    options |= {"episode": EpisodeRules(frameskip=2), "encoder": BernoulliEncoder(3)}
    env, usual = (
        GymEnvironment("Blackjack-v1", **given) for given in (as_hydra_gives(options), options)
    )
    assert env.reset(seed=0)[0].equal(usual.reset(seed=0)[0])
    assert env.load_state_dict(usual.state_dict())[0].shape == (1, 3, 35)


def test_continuous_atari_plays_no_ops_and_fires_as_the_discrete_game_does():
    rules, rams = EpisodeRules(noop_max=7, fire=True), []
    for kwargs in ({"continuous": True}, {"full_action_space": True}):
        env = GymEnvironment("ALE/Pong-v5", episode=rules, env_kwargs=kwargs)
        assert env.reset(seed=1)[1]["episode_frame_number"] >= 12
        rams.append(env.unwrapped.ale.getRAM())
        assert env.load_state_dict(env.state_dict())[1]["first"]
    assert np.array_equal(*rams)


def test_a_spec_is_written_only_if_it_would_load():
    plain = GymEnvironment("CartPole-v1", history_length=2)
    again = gymnasium.make(gymnasium.envs.registration.EnvSpec.from_json(plain.spec.to_json()))
    assert again.reset(seed=0)[0].equal(plain.reset(seed=0)[0])
    for options in ({"encoder": RegularEncoder(4)}, {"preprocess": ["auto", Population(3)]}):
        env = GymEnvironment("CartPole-v1", **options)
        with pytest.raises(TypeError, match=r"JSON would lose\. Use env\.env\.spec"):
            gymnasium.wrappers.TimeLimit(env, 5).spec.to_json()
        assert "CartPole-v1" in env.env.spec.to_json()


def test_an_encoder_with_parameters_is_told_that_they_will_not_learn(recwarn):
    class Gain(torch.nn.Linear):
        def forward(self, frame):
            return super().forward(frame)[None]

    with pytest.warns(SpikeWarning, match=r"never learn.*spikeenv\.nn") as caught:
        BatchedEnvironment("CartPole-v1", 2, Gain(4, 4)).reset()
    assert len(caught) == 1
    GymEnvironment("CartPole-v1", Gain(4, 4).requires_grad_(False))
    assert not [warning for warning in recwarn if warning.category is SpikeWarning]


def test_a_lossy_pairing_is_the_envs_one_warning():
    with pytest.warns(SpikeWarning) as caught:
        env = GymEnvironment(
            "Pendulum-v1", BernoulliEncoder(4), temporal=EventCamera(99, max_events=4)
        )
        env.reset(seed=0)
        for _ in range(100):
            env.step(env.action_space.sample())
    assert ["fires at random" in str(warning.message) for warning in caught] == [True]


def test_the_score_is_that_of_the_rewards_that_reach_us():
    env = GymEnvironment(
        gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: r / 2)
    )
    info = env.reset(seed=0)[1]
    while "game" not in info:
        info = env.step(1)[4]
    assert info["game"]["score"] == info["game"]["length"] / 2


@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_a_game_with_no_version_is_v4():
    assert GymEnvironment("Breakout").unwrapped.spec.id == "Breakout-v4"


@pytest.mark.parametrize(
    "make",
    [
        lambda: CenterSurround(1e8, 2e8),
        lambda: Subsample(10**6),
        lambda: Population(10**9),
        lambda: OneHot(10**10),
    ],
)
def test_absurd_stages_are_refused_before_anything_is_allocated(make):
    with pytest.raises(ValueError, match=r"at most 10000|above the limit"):
        GymEnvironment(Noise(), preprocess=make())
