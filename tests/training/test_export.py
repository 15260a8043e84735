"""`agent.to_nir`, `spikeenv export` and `spikeenv play`. Other frameworks play the graphs."""

import functools
import re
import runpy
import shutil
import sys
from pathlib import Path

import gymnasium
import nir
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import spikeenv
from spikeenv._cli import main
from spikeenv.encoders import RegularEncoder
from spikeenv.training import _nir, _nir_check, _report, evaluate, load, train
from tests import peers
from tests.training.test_train import QUICK, STORED, files_in
from tools import rounded_weights

PAGE = (Path(__file__).parents[2] / "docs/export.md").read_text()
PICK = spaces.MultiDiscrete([2, 4], start=[1, -2])
STEER = spaces.Box(np.float32([0, -3]), np.float32([1, 5]))


class Speckles(gymnasium.Env):
    """Eight steps of graded noise on an uneven background, so that the agent's biases vary."""

    def __init__(self, shape, actions):
        self.observation_space, self.action_space = spaces.Box(0, 1, shape), actions

    def see(self):
        shape = self.observation_space.shape
        ramp = np.linspace(0.3, 1, np.prod(shape)).reshape(shape)
        return (ramp * self.np_random.random(shape)).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.see(), {}

    def step(self, action):
        self.steps += 1
        return self.see(), float(np.sum(action)), self.steps == 8, False, {}


CASES = {
    "clock": ((12,), STEER, {"encoder": RegularEncoder(2, dt=0.5)}),
    "memory": ((12,), PICK, {"memory": True}),
    "one step": ((12,), STEER, {"memory": True, "encoder": RegularEncoder(1), "carry": True}),
    "conv": ((2, 5, 7), PICK, {"network": "conv"}),
    "conv memory": ((50, 7), STEER, {"network": "conv", "memory": True}),
}


@functools.cache
def agent_for(case):
    """Its env, and an agent whose weights are large enough for every layer to decide."""
    if case == "trained":
        return "CartPole-v1", load(STORED)
    shape, actions, options = CASES[case]
    env = functools.partial(Speckles, shape, actions)
    agent = train(env, steps=0, hidden=[24, 16], preprocess=None, **options, **QUICK)
    with torch.no_grad():
        for name, weight in agent.network.named_parameters():
            weight *= 1 + 3 * name.endswith("weight")
    return env, agent


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(_nir_check, "_OBSERVATIONS", 40)
    monkeypatch.setattr(_report, "_GIF_STEPS", 3)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(STORED, tmp_path / "it's a run")


def in_norse(graph, dt):
    return peers.load("norse.torch").from_nir(graph, dt=dt)


def in_spikingjelly(graph, dt):
    return peers.load("spikingjelly.activation_based.nir_exchange").import_from_nir(graph, dt=dt)


def in_snntorch(graph, dt):
    for node in graph.nodes.values():
        if isinstance(node, nir.CubaLIF):
            node.tau_syn, node.tau_mem = node.tau_syn * 1e-4 / dt, node.tau_mem * 1e-4 / dt
    module = peers.load("snntorch.import_nir").import_from_nir(graph)

    def step(spikes, state):
        if state is None:
            for each in module.modules():
                getattr(each, "reset_mem", tuple)()
        return module(spikes)[0], ()

    return step


def action_of(y, rule, low, high, middle=None, reach=None):
    if rule.startswith("clip"):
        return np.clip(middle + reach * y, low, high).astype(np.float32)
    y = y.reshape(len(y), *low.shape, -1)
    return low + np.where(np.arange(y.shape[-1]) <= (high - low)[..., None], y, -np.inf).argmax(-1)


def assert_plays_alike(env, agent, step, shape, reset, action):
    """`step` chooses the actions in whole games, and the agent says what it would have done."""
    state, agreed, chosen = None, [], set()

    @torch.no_grad()
    def policy(spikes, info):
        nonlocal state
        state, outputs = None if reset == "decision" or info["first"].all() else state, []
        for each in spikes.float().unbind(1):
            output, state = step(each.reshape(-1, *shape), state)
            outputs.append(output)
        actions = action_of(torch.stack(outputs).mean(0).numpy(), **action)
        chosen.update(map(str, actions))
        agreed.extend(abs(actions - agent.policy(spikes, info)).reshape(4, -1).max(1) < 1e-4)
        return actions

    with spikeenv.BatchedEnvironment(env, 4, autoreset="hold", **agent.env_options) as envs:
        scores = evaluate(envs, policy)
    own = agent.evaluate(games=4)
    assert np.mean(agreed) >= 0.99 and len(chosen) > 1
    assert abs(scores.mean() - own.mean()) <= own.std()


@pytest.mark.parametrize("importer", [in_norse, in_spikingjelly, in_snntorch])
@pytest.mark.parametrize("case", ["trained", *CASES])
def test_other_frameworks_play_the_file_as_the_agent_plays(case, importer, tmp_path):
    env, agent = agent_for(case)
    agent.to_nir(tmp_path / "a.nir")
    graph = nir.read(tmp_path / "a.nir")
    meta, encoder = graph.metadata, agent.env_options["encoder"]
    assert (meta["dt"], meta["T"]) == (encoder.dt / 1000, encoder.steps)
    assert ("clock" in graph.nodes) == (case in ("clock", "memory"))
    if importer is in_spikingjelly and meta["reset"] == "episode":
        with pytest.raises(ValueError, match="tau_syn must be uniform"):
            importer(graph, meta["dt"])
        return
    step, shape = importer(graph, float(meta["dt"])), graph.input_type["input"]
    assert_plays_alike(env, agent, step, shape, meta["reset"], meta["action"])


def test_snntorch_refuses_another_dt_than_its_own():
    with pytest.raises(AssertionError, match="r not supported"):
        peers.load("snntorch.import_nir").import_from_nir(agent_for("trained")[1].to_nir())


@pytest.mark.parametrize("case", ["trained", "clock", "memory"])
def test_a_graph_that_plays_otherwise_is_refused(case, tmp_path, monkeypatch):
    monkeypatch.setattr(_nir, "THRESHOLD", 2.0)
    with pytest.raises(ValueError, match=r"on only \d+ of \d+ observations"):
        agent_for(case)[1].to_nir(tmp_path / "a.nir")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiBinary([2, 2]),
        spaces.Box(-50, 50, (2, 1), int),
        spaces.Box(-np.inf, np.inf, ()),
    ],
    ids=str,
)
def test_the_metadata_has_each_kind_of_action(actions):
    env = functools.partial(Speckles, (3,), actions)
    action = train(env, steps=0, hidden=4, preprocess=None, **QUICK).to_nir().metadata["action"]
    assert np.shape(action["low"]) == actions.shape
    assert ("rounded" in action["rule"]) == (actions.shape == (2, 1))


def test_your_own_network_is_refused_and_goes_by_the_recipe(folder, capsys):
    Path("mine.py").write_text(re.search(r"```py\n(.*?)```", PAGE, re.S)[1])
    mine = runpy.run_path("mine.py")
    agent = train("CartPole-v1", steps=1024, network=mine["Leaky"], folder="own", **QUICK)
    with pytest.raises(TypeError, match="framework's exporter"):
        agent.to_nir()
    assert main(["export", "own"]) == main(["play", "own"]) == 2
    assert re.search("framework's exporter.*\n.*with --network", capsys.readouterr().err)
    assert main(["play", "own", "--network", "mine.py:Leaky", "--games", "1", "--no-gif"]) == 0

    nir.write("own.nir", mine["to_nir"](agent))
    action = {"rule": "", "low": np.array(0), "high": np.array(1)}
    step = in_spikingjelly("own.nir", 1e-4)
    assert_plays_alike("CartPole-v1", agent, step, [40], "decision", action)


def test_the_command_writes_the_graph_and_its_env(folder, tmp_path_factory):
    assert main(["export", str(folder)]) == main(["export", str(folder)]) == 0
    assert nir.read(folder / "agent.nir").metadata["reset"] == "decision"
    folder = folder.rename(tmp_path_factory.mktemp("moved") / "run")
    env, agent = runpy.run_path(folder / "agent_env.py")["env"], agent_for("trained")[1]
    own = spikeenv.GymEnvironment("CartPole-v1", **agent.env_options)
    assert torch.equal(env.reset(seed=0)[0], own.reset(seed=0)[0])

    with (folder / "checkpoint.pt").open("ab") as file:
        file.write(b"trained on")
    with pytest.raises(RuntimeError, match="Export it again"):
        runpy.run_path(folder / "agent_env.py")


@pytest.mark.parametrize("name", ["agent.nir", "agent_env.py"])
def test_the_command_keeps_a_file_that_is_not_its_own(name, folder, capsys):
    (folder / name).write_text("mine")
    before = files_in(folder)
    assert main(["export", str(folder)]) == 2
    assert f"{name} exists" in capsys.readouterr().err
    assert files_in(folder) == before


def test_bad_paths_and_a_missing_extra_are_named(folder, monkeypatch):
    agent = agent_for("trained")[1]
    Path("a.nir").write_text("mine")
    for path, error in {"a.nir": "exists", "a.pt": "end in .nir", "no/a.nir": "no folder"}.items():
        with pytest.raises((ValueError, FileExistsError), match=error):
            agent.to_nir(path)
    monkeypatch.setitem(sys.modules, "nir", None)
    with pytest.raises(ImportError, match=r"\.\[nir\]"):
        agent.to_nir()


@pytest.mark.usefixtures("folder")
def test_play_scores_as_evaluate_does_and_draws(capsys):
    agent = train(
        "Pendulum-v1", steps=0, folder="run", env_kwargs={"max_episode_steps": 9}, **QUICK
    )
    flags = {"--seed=0": {}, "--seed=3": {"seed": 3}, "--sample": {"sample": True}}
    flags |= {"--drop=0.9": {"drop": 0.9}, "--jitter=3": {"jitter": 3}}
    scores = {f: f"{agent.evaluate(games=1, **given)[0]:.5g}" for f, given in flags.items()}
    assert len(set(scores.values())) == 5
    for flag, score in scores.items():
        assert main(["play", "run", "--games=1", "--no-gif", flag]) == 0
        printed = capsys.readouterr().out  # spikes that jitter piles up are still spikes
        assert re.match(rf"score +mean {score},.* 0 multiply-acc.* nJ", printed, re.S)

    assert main(["play", "run", "--games=1", "--drop=0.9", "--jitter=1"]) == 0
    with Image.open("agent.gif") as gif:
        assert gif.n_frames == 3
    Path("agent.gif").write_text("mine")
    assert main(["play", "run"]) == main(["play", "run", "--drop=2"]) == 2
    assert re.search("agent.gif exists.*\n.*--drop", capsys.readouterr().err)
    assert Path("agent.gif").read_text() == "mine"


@pytest.mark.usefixtures("folder")
def test_jitter_needs_a_window(capsys):
    train("CartPole-v1", RegularEncoder(1), carry=True, steps=0, folder="run", **QUICK)
    assert main(["play", "run", "--jitter=2"]) == 2
    assert "has one time step" in capsys.readouterr().err


OWN_ENV = """
import gymnasium

def make():
    if "Mine-v0" not in gymnasium.registry:
        gymnasium.register("Mine-v0", gymnasium.spec("CartPole-v1").entry_point)
    return gymnasium.make("Mine-v0")

def scaled():
    return gymnasium.wrappers.NormalizeReward(make())
"""


@pytest.mark.filterwarnings("ignore:.*NormalizeReward carries state")
@pytest.mark.parametrize("by_id", [False, True])
def test_the_commands_take_an_env_that_your_code_makes(by_id, folder, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("it's mine.py").write_text(OWN_ENV)
    name = "make" if by_id else "scaled"
    make = runpy.run_path("it's mine.py")[name]
    make()
    agent = train("Mine-v0" if by_id else make, steps=0, folder="run", memory=True, **QUICK)
    del gymnasium.registry["Mine-v0"]
    assert main(["export", "run"]) == main(["play", "run"]) == 2
    assert capsys.readouterr().err.count("with --env") == 2
    assert main(["export", "run", "--env=lost.py:make"]) == 2
    assert re.fullmatch("spikeenv export: .*lost.py'\n", capsys.readouterr().err)

    flag = f"--env=it's mine.py:{name}"
    assert main(["export", "run", flag]) == main(["play", "run", flag, "--games=1"]) == 0
    assert f"mean {agent.scores[0]:.5g}," in capsys.readouterr().out
    monkeypatch.chdir(folder)
    env = runpy.run_path("../run/agent_env.py")["env"]
    own = spikeenv.GymEnvironment(make(), **agent.env_options)
    assert torch.equal(env.reset(seed=0)[0], own.reset(seed=0)[0])
    del gymnasium.registry["Mine-v0"]


def test_weights_are_rounded_to_the_levels_of_their_bits():
    weights = torch.tensor([-1.4, -0.29, 0.09, 0.11, 1.0])
    assert rounded_weights.rounded(weights, 4).tolist() == pytest.approx([-1.4, -0.2, 0, 0.2, 1])
