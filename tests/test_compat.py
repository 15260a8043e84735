"""The drop-in against BindsNET's real class."""

import numpy as np
import pytest
import torch

from spikeenv import compat
from spikeenv.encoders import BernoulliEncoder
from tests import peers

BREAKOUT = "BreakoutDeterministic-v4"


def assert_same(ours, theirs):
    if isinstance(theirs, dict | tuple):
        assert type(ours) is type(theirs)
        pairs = [dict(x if isinstance(x, dict) else enumerate(x)) for x in (ours, theirs)]
        assert pairs[0].keys() == pairs[1].keys()
        for key in pairs[1]:
            assert_same(pairs[0][key], pairs[1][key])
    elif isinstance(theirs, torch.Tensor):
        assert ours.dtype == theirs.dtype
        assert ours.equal(theirs)
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


@pytest.mark.parametrize(
    ("name", "encoder", "options"),
    [
        (BREAKOUT, None, {}),
        (BREAKOUT, "BernoulliEncoder", {"history_length": 4, "delta": 3}),
        ("SpaceInvaders-v0", "RepeatEncoder", {"history_length": 2, "clip_rewards": False}),
        ("SpaceInvaders-v0", None, {"add_channel_dim": False, "history_length": 2, "delta": None}),
        ("ALE/Pong-v5", None, {"history_length": 3}),
        ("CartPole-v1", "RepeatEncoder", {"history_length": 3, "delta": 2}),
    ],
)
def test_output_for_output(name, encoder, options):
    if encoder:
        options = {**options, "encoder": getattr(peers.load("bindsnet.encoding"), encoder)(time=3)}
    ours, theirs = (
        compat.GymEnvironment(name, **options),
        peers.bindsnet_environment(name, **options),
    )
    for seed in (0, None):
        assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
        for _ in range(40):
            action = ours.action_space.sample()
            assert_same(ours.step(action), theirs.step(action))
            for attribute in vars(theirs).keys() - {"env", "encoder"}:
                assert_same(getattr(ours, attribute), getattr(theirs, attribute))
            if theirs.done:
                break
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
    ours.close()


@pytest.mark.parametrize("chooses", [True, False])
def test_inside_bindsnets_own_pipeline(chooses):
    bindsnet = peers.load("bindsnet")
    nodes, action = bindsnet.network.nodes, peers.load("bindsnet.pipeline.action")

    def run(env):
        torch.manual_seed(0)
        network = bindsnet.network.Network(dt=1.0)
        eye, hand = nodes.Input(n=6400, shape=[1, 1, 1, 80, 80]), nodes.LIFNodes(n=4)
        network.add_layer(eye, "eye")
        network.add_layer(hand, "hand")
        synapses = bindsnet.network.topology.Connection(eye, hand, wmin=0, wmax=1)
        network.add_connection(synapses, "eye", "hand")
        choose = action.select_softmax if chooses else None
        pipeline = bindsnet.pipeline.EnvironmentPipeline(
            network, env, action_function=choose, output="hand", time=3, num_episodes=1
        )
        if chooses:
            env.reset(seed=0)
            pipeline.train()
        else:
            pipeline.reset_state_variables()
            for _ in range(20):
                pipeline.step(pipeline.env_step())
        return pipeline.step_count, pipeline.reward_list, env.env.unwrapped.ale.getRAM().tolist()

    history = {"history_length": 2, "delta": 2}
    ours = run(compat.GymEnvironment(BREAKOUT, **history))
    assert ours == run(peers.bindsnet_environment(BREAKOUT, **history))
    assert ours[0] >= 20


@pytest.mark.parametrize("library", ["spikeenv.encoders", "bindsnet.encoding"])
def test_seed_and_max_prob_take_effect(library):
    encoder = peers.load(library).BernoulliEncoder(time=20)
    before = torch.get_rng_state()

    def play(seed):
        env = compat.GymEnvironment("SpaceInvaders-v0", encoder=encoder, seed=seed, max_prob=0.25)
        env.reset()
        return [env.step(env.action_space.sample()) for _ in range(5)][-1]

    spikes, *_, info = play(1)
    assert spikes.shape == (1, 20, 1, 78, 84)
    assert spikes[..., info["gym_obs"] == 1].float().mean() == pytest.approx(0.25, abs=0.02)
    assert spikes.equal(play(1)[0])
    assert not spikes.equal(play(2)[0])
    assert torch.get_rng_state().equal(before)


def test_a_subclass_preprocesses_and_no_encoder_corrupts_the_history():
    class Red(compat.GymEnvironment):
        def preprocess(self):
            self.obs = torch.from_numpy(self.obs[:40, :30, 0]).float()

    rescales_in_place = peers.load("bindsnet.encoding").BernoulliEncoder(time=2)
    env = Red("ALE/Pong-v5", encoder=rescales_in_place, history_length=2)
    assert isinstance(env, compat.Environment)
    assert env.reset().shape == (40, 30)
    spikes, *_, info = env.step(0)
    info["gym_obs"].zero_()
    assert spikes.shape == (1, 2, 1, 40, 30)
    assert np.array_equal(env.history[1], env.render()[:40, :30, 0])


def test_mistakes_are_named():
    with pytest.warns(UserWarning, match="Did you mean 'history_length'"):
        env = compat.GymEnvironment(BREAKOUT, history=4)
    env.reset()
    with pytest.raises(ValueError, match="-1 is not legal"):
        env.step(-1)
    with pytest.raises(ValueError, match="max_prob"):
        compat.GymEnvironment(BREAKOUT, max_prob=2)
    with pytest.raises(TypeError, match="encoder="):
        compat.GymEnvironment(BREAKOUT, BernoulliEncoder(2))
    with pytest.raises(TypeError, match="abstract"):
        compat.Environment()
