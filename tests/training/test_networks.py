"""The user's own network, and the built-in one's settings."""

import copy
import functools
import json
import re
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn.utils import prune

import spikeenv
from spikeenv._cli import main
from spikeenv.encoders import BernoulliEncoder, RegularEncoder, RepeatEncoder
from spikeenv.training import _ppo, _train, evaluate, load, train
from spikeenv.training._contract import has_state
from spikeenv.training._network import BuiltInNetwork
from spikeenv.training._settings import TRAINING_SEEDS
from tests import peers
from tests.training.test_train import QUICK, Match, files_in, same_weights, set_defaults

PAGE = (Path(__file__).parents[2] / "docs/networks.md").read_text()
EXAMPLES = {
    name: code for code, name in re.findall(r"```py\n(import.*?class (\w+).*?)```", PAGE, re.S)
}
SHORT = {"env_kwargs": {"max_episode_steps": 7}, **QUICK}


class Cue(gymnasium.Env):
    """See one of two symbols, then nothing, and name it at the third step."""

    replayable = True
    observation_space, action_space = spaces.MultiBinary(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted, self.steps = self.np_random.integers(2), 0
        return np.eye(2, dtype=np.int8)[self.wanted], {}

    def step(self, action):
        self.steps += 1
        ends = self.steps == 3
        return np.zeros(2, np.int8), float(ends and action == self.wanted), ends, False, {}


class Rates(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.synapses, self.readout = nn.Linear(*shape, 8), nn.Linear(8, outputs)

    def forward(self, spikes):
        return self.readout(self.fire(self.synapses(spikes))).mean(0)

    def fire(self, currents):
        return currents.tanh()


class Sums(Rates):
    """Its state is a nest, which also counts the decisions of the episode."""

    def forward(self, spikes, state):
        total, (age, _) = (state["total"], state["rest"]) if state else (0, (0, None))
        total, age = (
            total + self.synapses(spikes).mean(0),
            age + spikes.new_ones(spikes.shape[1]).long(),
        )
        return self.readout(total.tanh()), {"total": total, "rest": (age, None)}


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("Leaky", "snntorch"),
        ("Jelly", "spikingjelly.activation_based"),
        ("Synaptic", "norse.torch"),
    ],
)
def test_the_docs_networks_learn_and_load(name, library, tmp_path):
    peers.load(library)
    exec(EXAMPLES[name], names := {})
    network, options = names[name], QUICK | {"games": 50}
    agent = train(
        Match, steps=4096, network=network, learning_rate=3e-3, folder=tmp_path, **options
    )
    assert agent.scores.mean() > -0.25 > -0.4 > agent.random_scores.mean()
    assert agent.costs["accumulates"] > 0 == agent.costs["multiply_accumulates"]
    hidden = agent.costs["accumulates"] - 128 * agent.costs["input_spikes"]  # one synapse each
    assert agent.costs["activation_sparsity"] == pytest.approx(1 - hidden / (5 * 128))
    with pytest.raises(ValueError, match=f"your own {name}.*Give network="):
        load(tmp_path, Match)
    assert np.array_equal(load(tmp_path, Match, network=network).evaluate(games=50), agent.scores)


@pytest.mark.parametrize("choice", [{"memory": True}, {"network": Sums}], ids=["built in", "own"])
def test_a_cue_is_recalled_by_one_env_and_by_a_batch(choice):
    """Only a gradient through earlier decisions reaches the cue's weights."""
    options = {"preprocess": "auto", "learning_rate": 0.01, **choice, **QUICK}
    agent, untrained = (train(Cue, steps=n, **options | {"games": 30}) for n in (3072, 0))
    assert agent.scores.mean() == 1 and untrained.scores.mean() < 0.8
    envs = spikeenv.BatchedEnvironment(Cue, 30, **agent.env_options)
    assert evaluate(envs, agent.policy).all() and evaluate(envs, agent.policy, seed=50).all()
    env = spikeenv.GymEnvironment(Cue(), **agent.env_options)
    for seed in range(8):
        spikes, info = env.reset(seed=seed)
        while "game" not in info:
            spikes, *_, info = env.step(agent.policy(spikes, info))
            agent.evaluate(games=1, seed=99)  # which has a state of its own
        assert info["game"]["score"] == 1


class Corner(Cue):
    """The cue is a lit corner of a picture, and stays unless it is `brief`."""

    observation_space = spaces.Box(0, 1, (1, 5, 14))

    def __init__(self, brief):
        self.brief = brief

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.picture = np.zeros((1, 5, 14), np.float32)
        self.picture[0, 2:, :3] = self.picture[0, :3, -3:] = self.wanted
        return self.picture, {}

    def step(self, action):
        return self.picture * (not self.brief), *super().step(action)[1:]


@pytest.mark.parametrize("memory", [False, True])
def test_the_convolutional_network_learns_from_pictures(memory, tmp_path):
    def make():
        return Corner(brief=memory)

    choices = {"network": "conv", "memory": memory, "hidden": 16, "learning_rate": 0.005}
    agent = train(make, steps=3072, preprocess=None, folder=tmp_path, **choices, **QUICK)
    assert load(tmp_path, make).evaluate(games=30).all()
    # Of the 3x3 filters' places, 7 rows by 20 columns lie inside the picture.
    assert agent.costs["dense"] == 5 * (16 * 7 * 20 + 16 * 3 * 7 * 16 + 16 * 2)


class Noise(gymnasium.Env):
    """Random pictures, and a point for action 1."""

    replayable, action_space = True, spaces.Discrete(2)

    def __init__(self, shape, dtype=np.float32):
        self.observation_space = spaces.Box(0, 1, shape, dtype)

    def see(self):
        space = self.observation_space
        return (1.5 * self.np_random.random(space.shape) // 0.5 / 2).astype(space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.see(), {}

    def step(self, action):
        return self.see(), float(action), self.np_random.random() < 0.2, False, {}


@pytest.mark.parametrize(
    ("picture", "network", "synapses", "time"),
    [
        (((2, 7, 9), np.uint8), None, nn.Conv2d, 1),
        (((2, 7, 9), np.float32), None, nn.Conv2d, 5),
        (((2, 4, 9), np.uint8), None, nn.Linear, 5),
        (((2, 7, 9), np.uint8), "dense", nn.Linear, 5),
    ],
)
def test_pictures_get_convolutions_and_binary_ones_one_time_step(picture, network, synapses, time):
    agent = train(lambda: Noise(*picture), steps=0, preprocess=None, network=network, **QUICK)
    assert isinstance(agent.network.layers[0].synapses, synapses)
    assert agent.env_options["encoder"] == RegularEncoder(time)


@pytest.mark.parametrize(("network", "shape"), [(None, (1, 8, 9)), ("dense", (720,))])
def test_a_small_float_picture_gets_no_fields_unless_the_network_is_dense(network, shape, tmp_path):
    make = functools.partial(Noise, (8, 9))
    train(make, steps=0, network=network, folder=tmp_path, **QUICK)
    agent = load(tmp_path, make)
    assert spikeenv.GymEnvironment(make(), **agent.env_options).frame_space.shape == shape
    assert isinstance(agent.network.layers[0].synapses, nn.Linear if network else nn.Conv2d)


def test_torchs_own_tools_work_on_the_convolutional_network():
    with torch.autograd.set_detect_anomaly(True):
        agent = train(lambda: Noise((2, 7, 9)), steps=128, hidden=8, memory=True, **QUICK)
    spikes = torch.eye(7, 9).repeat(5, 3, 2, 1, 1).requires_grad_()

    def first_logit(spikes):
        return agent.network(spikes, None)[0][:, 0].sum()

    (saliency,) = torch.autograd.grad(first_logit(spikes), spikes)
    assert saliency.any()
    torch.testing.assert_close(torch.func.grad(first_logit)(spikes), saliency, rtol=1e-3, atol=1e-8)
    with pytest.raises(RuntimeError, match=r"create_graph=True.*torch\.func\.grad.*double"):
        torch.autograd.grad(first_logit(spikes), spikes, create_graph=True)
    readout, wide = agent.network.readout.weight, copy.deepcopy(agent.network).double()
    (first,) = torch.autograd.grad(torch.func.grad(first_logit)(spikes).square().sum(), readout)
    logit = wide(spikes.double(), None)[0][:, 0].sum()
    (slope,) = torch.autograd.grad(logit, spikes, create_graph=True)
    (second,) = torch.autograd.grad(slope.square().sum(), wide.readout.weight)
    assert first.any()
    torch.testing.assert_close(first, second.float(), rtol=1e-3, atol=1e-8)
    prune.l1_unstructured(agent.network.layers[1].synapses, "weight", 0.5)
    assert agent.network.layers[1].synapses.weight.count_nonzero() == 16 * 7 * 9 * 8 / 2
    with torch.autocast("cpu"):
        assert agent.network(torch.ones(5, 3, 2, 7, 9), None)[0].shape == (3, 2)


def test_a_resumed_run_keeps_the_network_and_the_rules_that_it_was_given(tmp_path):
    make, rules = functools.partial(Noise, (2, 5, 5)), spikeenv.EpisodeRules(frameskip=2)
    train(make, steps=0, folder=tmp_path, preprocess=None, network="conv", episode=rules, **QUICK)
    agent = train(make, steps=64, folder=tmp_path, resume=True, **QUICK)
    assert isinstance(agent.network.layers[0].synapses, nn.Conv2d)
    assert agent.env_options["episode"] == rules


def test_the_commands_know_minatars_ids_and_leave_the_encoder_to_train(tmp_path, capsys):
    def unregistered():
        others = {k: v for k, v in gymnasium.registry.items() if v.namespace != "MinAtar"}
        return mock.patch.dict(gymnasium.registry, others, clear=True)

    flags = ["--games=1", "--no-gif"]
    with unregistered():
        command = ["train", "MinAtar/Breakout-v1", "--steps=32", "--difference", "on,off"]
        assert main([*command, f"-o={tmp_path}", *flags]) == 0
    assert load(tmp_path).network.layers[0].synapses.in_channels == 2 * 4
    assert "RegularEncoder(time=1" in capsys.readouterr().out
    assert json.loads((tmp_path / "summary.json").read_text())["network"] == "conv"
    saved = torch.load(tmp_path / "checkpoint.pt")
    del saved["parts"]["notes"]["given"]  # as f52a766 wrote it
    torch.save(saved, tmp_path / "checkpoint.pt")
    with unregistered():
        assert main(["play", str(tmp_path), *flags]) == 0


class Halved(RegularEncoder):
    """Graded spikes, from a class that does not say that it is analog."""

    def fire(self, frames, keys, steps):
        return torch.stack([frames / 2] * len(steps), 1)


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": BernoulliEncoder(3)},
        {"encoder": RepeatEncoder(2)},
        {"encoder": Halved(2)},
        {"encoder": RegularEncoder(1), "carry": True, "memory": True},
    ],
    ids=["random", "analog", "graded", "carried"],
)
def test_convolutions_learn_on_their_envs_spikes_and_resume_exactly(options, tmp_path, monkeypatch):
    def note(module, given):
        if isinstance(module, BuiltInNetwork):
            windows = {each.numpy().tobytes() for each in given[0].transpose(0, 1) if each.any()}
            (learned if module.training else played).update(windows)

    def spied(self, rollout, share_done):
        actions.extend(map(self._actor.head.actions, rollout.choices))
        if len(actions) == 12:
            raise KeyboardInterrupt
        return learn(self, rollout, share_done)

    make, learn = functools.partial(Noise, (2, 7, 9)), _ppo.Learner.learn
    played, learned, actions = set(), set(), []
    options = options | {"steps": 64, "preprocess": None, "hidden": 8} | QUICK
    set_defaults(monkeypatch, num_envs=4, rollout_steps=4)
    monkeypatch.setattr(_train, "_pause_after", lambda seconds: 0)
    whole = train(make, **options)
    monkeypatch.setattr(_ppo.Learner, "learn", spied)
    with pytest.raises(KeyboardInterrupt), nn.modules.module.register_module_forward_pre_hook(note):
        train(make, folder=tmp_path, **options)
    envs = spikeenv.BatchedEnvironment(make, 4, **whole.env_options)
    given = torch.cat([envs.reset(seed=TRAINING_SEEDS)[0], *(envs.step(a)[0] for a in actions)])
    assert learned and learned < played == {each.numpy().tobytes() for each in given}
    assert same_weights(train(make, folder=tmp_path, resume=True, **options), whole)


def test_the_state_counts_each_envs_own_episode_in_play_and_in_learning(monkeypatch):
    class Clocked(gymnasium.Env):
        """Shows its age, and ends at random."""

        observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.age = 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.age += 1
            return np.float32([self.age / 128]), 1, self.np_random.random() < 0.2, False, {}

    class Checked(Sums):
        def forward(self, spikes, state):
            if state and spikes.shape[1] != 7:  # the trial's random spikes
                seen.append((self.training, state["rest"][0].equal((128 * spikes[0, :, 0]).long())))
            return super().forward(spikes, state)

    seen = []
    set_defaults(monkeypatch, rollout_steps=6, minibatch=20)
    train(Clocked, RepeatEncoder(2), steps=16 * 18, network=Checked, preprocess=None, **QUICK)
    assert set(seen) == {(False, True), (True, True)}


def test_the_first_gradient_step_recalls_what_the_actor_did(monkeypatch):
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    logged = []
    train("CartPole-v1", steps=1100, network=Sums, logger=lambda *row: logged.append(row), **SHORT)
    assert [value < 1e-7 for name, value, _ in logged if name == "kl"] == [True] * 3


@pytest.mark.parametrize("choice", [{"memory": True, "hidden": [9, 5]}, {"network": Sums}])
def test_an_interrupted_run_with_state_ends_as_an_unbroken_one(choice, tmp_path, monkeypatch):
    def interrupt(name, value, step):
        if step > 200:
            raise KeyboardInterrupt

    monkeypatch.setattr(_train, "_pause_after", lambda seconds: 0)
    set_defaults(monkeypatch, rollout_steps=5)
    options = {"steps": 400, "spike_penalty": 0.1, **choice, **SHORT}
    whole = train("CartPole-v1", **options)
    with pytest.raises(KeyboardInterrupt):
        train("CartPole-v1", folder=tmp_path, logger=interrupt, **options)
    saved = torch.load(tmp_path / "checkpoint.pt")
    assert 0 < saved["steps"] < 400 and saved["parts"]["state"]["tensors"][0].any()
    resumed = train("CartPole-v1", folder=tmp_path, resume=True, **options)
    assert same_weights(resumed, whole) and resumed.games == whole.games


def varied(base=Rates, **methods):
    return type("Mine", (base,), methods)


def in_secret(self, currents):
    """Too weak to fire, so that only the gradient shows it."""
    self.membrane = currents + getattr(self, "membrane", 0)
    return (self.membrane > 1e3) + (self.membrane.tanh() - self.membrane.tanh().detach())


def from_below(self, spikes, state):
    state = self.synapses(spikes).mean(0) + (-1 if state is None else state)
    return self.readout(state), state


def blind_from_zeros(shape, outputs):
    made = varied(fire=lambda _, x: x.sign())(shape, outputs)
    nn.init.zeros_(made.readout.weight)
    return made


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (lambda shape, n: nn.Linear(*shape, n), r"outputs \(7, 1\).*\(5, 7, 10\), got \(5, 7, 1\)"),
        (varied(forward=lambda self, x: (x, x)), "got a tuple"),
        (varied(forward=lambda self, x, state: x), r"must return \(outputs, state\)"),
        (varied(forward=lambda self, x, _: (Rates.forward(self, x), x)), r"B=7 first.*\(5, 7, 10"),
        (varied(forward=lambda self, x, _: (Rates.forward(self, x), 0.0)), "got a float"),
        (varied(fire=in_secret), "Mine keeps state between calls"),
        (varied(forward=from_below), "None than from zeros"),
        (
            varied(fire=lambda _, x: (x > 0).float()),
            "reaches Mine's synapses.weight, synapses.bias",
        ),
        (varied(fire=lambda _, x: x.sign()), "No gradient reaches Mine's first layer"),
        (blind_from_zeros, "No gradient reaches Mine's first layer"),
        (varied(fire=lambda _, x: x.view(-1, len(x), 8).transpose(0, 1)), "Mine mixes envs"),
        (varied(forward=torch.no_grad()(Rates.forward)), "No gradient.*readout.weight"),
        (varied(fire=lambda _, x: x.sqrt()), "NaN"),
        (lambda shape, n: nn.Flatten(), "no parameters"),
        (lambda shape, n: None, "must make a torch.nn.Module"),
        (Rates((10,), 1), "not a module"),
        ("dnese", "Did you mean 'dense'"),
        ("conv", r"needs pictures.*shape \(10,\)"),
    ],
)
def test_a_broken_contract_is_named_before_a_file_is_written(network, words, tmp_path):
    with pytest.raises((TypeError, ValueError), match=words):
        train(Match, steps=10**6, network=network, folder=tmp_path)
    assert not files_in(tmp_path)


@pytest.mark.parametrize("library", ["snntorch", "spikingjelly.activation_based.neuron"])
def test_a_librarys_neurons_that_are_never_reset_are_named(library):
    def network(shape, outputs):
        made = varied(fire=lambda self, x: torch.stack([*map(self.neurons, x)]))(shape, outputs)
        made.neurons = kinds.Leaky(0.9, init_hidden=True) if "snn" in library else kinds.LIFNode()
        return made

    kinds = peers.load(library)
    with pytest.raises(ValueError, match="keeps state between calls"):
        train(Match, steps=0, network=network)


def test_noise_lazy_and_fixed_layers_and_a_readout_of_zeros_are_within_the_contract():
    def network(shape, outputs):
        made = varied(fire=lambda self, x: self.inner(x + torch.randn_like(x)))(shape, outputs)
        made.inner = nn.Sequential(nn.Dropout(), nn.LazyLinear(8))
        made.synapses.requires_grad_(False)
        nn.init.zeros_(made.readout.weight)
        return made

    agent = train(Match, steps=64, network=network, **QUICK)
    assert agent.network.readout.weight.any() and not agent.network.training
    assert not train(Match, steps=0, network=network, **QUICK).network.readout.weight.any()


def test_batch_norm_does_not_count_as_mixing_envs():
    def network(shape, outputs):
        made = varied(fire=lambda self, x: self.norm(x.mT).mT)(shape, outputs)
        made.norm = nn.BatchNorm1d(8)
        return made

    assert train(Match, steps=64, network=network, **QUICK).network.norm.running_mean.any()


def test_a_compiled_module_keeps_its_state():
    assert has_state(torch.compile(Sums((2,), 2), backend="eager"))


def test_a_spike_penalty_thins_the_spikes_of_the_input_and_the_layer():
    def spikes_of(agent):
        hidden = (agent.costs["accumulates"] - 16 * agent.costs["input_spikes"]) / 2
        return np.array([agent.costs["input_spikes"], hidden])

    options = {"steps": 2048, "hidden": 16, "learning_rate": 0.01, **SHORT}
    free, thrifty = (train("CartPole-v1", spike_penalty=p, **options) for p in (0, 10))
    assert (spikes_of(thrifty) < 0.8 * spikes_of(free)).all()


def test_the_learning_rate_is_adams(tmp_path):
    train(Match, steps=64, learning_rate=0.125, folder=tmp_path, **QUICK)
    groups = torch.load(tmp_path / "checkpoint.pt")["parts"]["optimizer"]["param_groups"]
    assert [group["lr"] for group in groups] == [0.125, 0.125]


def test_the_command_takes_a_network_and_settings_that_a_resumed_run_must_keep(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("mine.py").write_text(f"from {__name__} import Sums")
    command = ["train", "CartPole-v1", "--steps", "32", "--games", "1", "--no-gif", "-o"]
    assert main([*command, "own", "--network", "mine:Sums"]) == 0
    assert main([*command, "own", "--network", "mine.py:Sums", "--resume"]) == 0
    assert json.loads(Path("own/summary.json").read_text())["network"] == {"type": "Sums"}
    flags = ["--memory", "--hidden", "6", "4", "--learning-rate", "1e-2", "--spike-penalty", "1"]
    assert main([*command, "ours", *flags, "--device", "cpu", "--network", "dense"]) == 0
    _, state = load("ours").network(torch.ones(5, 3, 40), None)
    assert [tuple(each.shape) for each in state] == [(3, 2, 6), (3, 2, 4)]
    for more, words in [
        (["ours", *flags[1:]], "memory was True and is None"),
        (["own", "--network", "mine:Sums", *flags[4:6]], "learning_rate was None and is 0.01"),
        (["own"], "network was {'type': 'Sums'}"),
        (["own", "--network", "mine.Sums"], "MODULE:NAME"),
    ]:
        assert main([*command, *more, "--resume"]) == 2
        assert words in capsys.readouterr().err


def test_a_comparison_trains_the_given_network_and_scores_it_as_train_does(tmp_path):
    encoder, choices = RepeatEncoder(2), {"network": Sums, "learning_rate": 0.01, "games": 9}
    options = {"steps": 64, "preprocess": "auto", "progress": False, **choices}
    study = {"seeds": 1, "workers": 1, "folder": tmp_path, **options}
    with pytest.raises(ValueError, match="for the built-in network"):
        spikeenv.compare_agents(Cue, encoder, memory=True, **study)
    assert not files_in(tmp_path)
    (run,) = spikeenv.compare_agents(Cue, encoder, **study).runs
    agent = train(Cue, encoder, **options)
    assert same_weights(load(run["folder"], Cue, network=Sums), agent)
    assert (run["score"], run["energy"]) == (agent.scores.mean(), agent.costs["energy"])
