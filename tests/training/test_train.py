"""`train` and `spikeenv train`, as users call them."""

import functools
import itertools
import json
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import spikeenv
from spikeenv import encoders as e
from spikeenv._cli import main
from spikeenv.training import _agent, _frames, _report, _train, evaluate, train
from spikeenv.training._heads import head_for
from tools import training_table

pytest.importorskip("snntorch")

QUICK = {"games": 2, "progress": False, "gif": False}


class Match(gymnasium.Env):
    """One step a game: see a number from -1 to 1, and answer with it."""

    replayable = True
    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.wanted, {}

    def step(self, action):
        return self.wanted, -abs(float(action[0] - self.wanted[0])), True, False, {}


def same_weights(one, other):
    pairs = zip(*(agent.network.state_dict().values() for agent in (one, other)), strict=True)
    return all(a.equal(b) for a, b in pairs)


def test_continuous_actions_and_their_fields_are_learned():
    agent, untrained = (train(Match, steps=n, games=50, progress=False) for n in (10_240, 0))
    assert (
        agent.scores.mean() > -0.2 > -0.4 > max(agent.random_scores.mean(), untrained.scores.mean())
    )
    after, before = (dict(a.network.named_parameters()) for a in (agent, untrained))
    assert "inputs.fields.means" in after
    assert not any(after[name].equal(before[name]) for name in after)


def test_a_code_that_lies_only_in_timing_is_learned():
    def same_count(frame):  # every neuron fires once: first if its field responds, or else last
        near = (frame > 0.3).float()
        return torch.stack([near, 0 * near, 0 * near, 1 - near])

    agent = train(Match, same_count, steps=10_240, games=50, progress=False)
    assert agent.costs["input_spikes"] == 10
    assert agent.scores.mean() > -0.3 > -0.4 > agent.random_scores.mean()


class Signs(gymnasium.Env):
    """One step a game: name the symbol, say whether the picture is lit and the number is high."""

    action_space = spaces.MultiDiscrete([3, 2, 2])
    observation_space = spaces.Dict(
        number=spaces.Box(0, 1, (1,)),
        seen=spaces.Dict(picture=spaces.Box(0, 255, (4, 84), np.uint8), symbol=spaces.Discrete(3)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        symbol, lit, high = self.wanted = self.np_random.integers([3, 2, 2])
        seen = {"picture": np.full((4, 84), 255 * lit, np.uint8), "symbol": symbol}
        # Too close for five time steps to tell apart, unless they are z-scored.
        self.observation = {"number": np.float32([0.5 + 0.01 * high]), "seen": seen}
        return self.observation, {}

    def step(self, action):
        return self.observation, float(sum(action == self.wanted)), True, False, {}


def test_each_part_of_a_dict_is_learned_from():
    agent = train(Signs, steps=8_000, games=40, progress=False)
    assert agent.scores.mean() > 2.8 > 2 > agent.random_scores.mean()  # 2.5 with a part unread
    assert agent.network.inputs.size == 10 + 2 * 42 + 3


def test_a_cue_is_learned_among_hundreds_of_inputs_that_always_fire():
    def make():
        def cue(seen):
            return np.int8([*np.ones(200), *np.eye(3)[seen["seen"]["symbol"]]])

        return gymnasium.wrappers.TransformObservation(Signs(), cue, spaces.MultiBinary(203))

    agent = train(make, steps=10_000, preprocess="auto", **QUICK)
    env = spikeenv.GymEnvironment(make(), **agent.env_options)
    for seed in range(12):
        assert agent.policy(*env.reset(seed=seed))[0] == env.unwrapped.wanted[0]


def test_an_encoder_gets_a_picture_as_a_picture(monkeypatch):
    def by_rows(picture):
        assert picture.shape == (1, 2, 42)
        return picture * torch.eye(2).view(2, 1, 2, 1)

    def make():
        space = Signs.observation_space["seen"]["picture"]
        return gymnasium.wrappers.TransformObservation(
            Signs(), lambda o: o["seen"]["picture"], space
        )

    monkeypatch.setattr(_frames, "fit_stages", functools.partial(spikeenv.fit_stages, steps=50))
    assert train(make, by_rows, steps=32, **QUICK).costs["dense"] == 2 * (84 * 128 + 128 * 9)


@pytest.mark.filterwarnings("ignore:fit_stages leaves out.*mission")
@pytest.mark.parametrize(
    ("env", "options", "inputs"),
    [
        ("minigrid:MiniGrid-DoorKey-5x5-v0", {"env_kwargs": {"max_steps": 5}}, 16 * 147 + 4),
        ("CartPole-v1", {"preprocess": "auto"}, 4),
        ("CartPole-v1", {"history_length": 1}, 40),
        ("CartPole-v1", {"preprocess": None, "temporal": spikeenv.temporal.FrameStack(2)}, 80),
    ],
)
def test_the_input_follows_from_the_space_and_the_options(env, options, inputs, monkeypatch):
    monkeypatch.setattr(_frames, "fit_stages", functools.partial(spikeenv.fit_stages, steps=50))
    agent = train(env, steps=32, **options, **QUICK)
    assert agent.network.layers[0].synapses.in_features == inputs
    assert agent.costs["input_spikes"] > 0


@pytest.mark.parametrize(
    ("env", "encoder"),
    [("CartPole-v1", e.BernoulliEncoder(3)), ("Hopper-v5", None), ("LunarLander-v3", None)],
)
def test_an_interrupted_run_ends_as_an_unbroken_one(env, encoder, tmp_path, monkeypatch):
    def interrupt(name, value, step):
        if step > 400:
            raise KeyboardInterrupt

    monkeypatch.setattr(_train, "_pause_after", lambda seconds: 0)
    monkeypatch.setattr(_train, "ROLLOUT_STEPS", 10)
    options = {"steps": 790, "env_kwargs": {"max_episode_steps": 7}, **QUICK}
    whole = train(env, encoder, **options)
    with pytest.raises(KeyboardInterrupt):
        train(env, encoder, folder=tmp_path, logger=interrupt, **options)
    assert 0 < torch.load(tmp_path / "checkpoint.pt")["steps"] <= 480
    resumed = train(env, encoder, folder=tmp_path, resume=True, **options)
    assert same_weights(resumed, whole)
    assert (resumed.steps, resumed.games, resumed.costs) == (800, whole.games, whole.costs)
    assert not same_weights(train(env, encoder, seed=1, **options), whole)


def test_the_first_gradient_step_sees_what_the_actor_saw(monkeypatch):
    """With one minibatch and no step, the policy is unchanged only if its spikes are."""
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    logged = []
    train(
        "CartPole-v1",
        e.BernoulliEncoder(3),
        steps=2048,
        logger=lambda *row: logged.append(row),
        **QUICK,
    )
    assert [(value < 1e-9, step) for name, value, step in logged if name == "kl"] == [
        (True, 1024),
        (True, 2048),
    ]


def test_the_agent_plays_its_scores_and_spends_its_costs():
    agent = train("CartPole-v1", steps=1000, **QUICK | {"games": 3})
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 3, **agent.env_options)
    assert np.array_equal(evaluate(envs, agent.policy), agent.scores)
    assert np.array_equal(evaluate(envs, None), agent.random_scores)

    trains, scores = [], []
    for module in (agent.network.spikes, agent.network.layers[0]):
        module.register_forward_hook(lambda module, given, spikes: trains.append(spikes.sum()))
    env = spikeenv.GymEnvironment("CartPole-v1", **agent.env_options)
    for seed in range(3):
        frame, info = env.reset(seed=seed)
        while "game" not in info:
            frame, *_, info = env.step(agent.policy(frame, info))
        scores.append(info["game"]["score"])
    assert scores == agent.scores.tolist()
    inputs, hidden = np.reshape(trains, (-1, 2)).mean(0)
    accumulates = 128 * inputs + 2 * hidden
    assert agent.costs == pytest.approx(
        {
            "input_spikes": inputs,
            "accumulates": accumulates,
            "multiply_accumulates": 0,
            "dense": 5 * (40 * 128 + 128 * 2),
            "energy": 0.9e-12 * accumulates,
        },
        rel=1e-3,
    )


@pytest.mark.parametrize(
    ("encoder", "fields", "learns"),
    [
        (e.RegularEncoder(3), "fixed", False),
        (e.LatencyEncoder(3), "auto", False),
        (e.PhaseEncoder(8), "auto", False),
        (e.PoissonEncoder(3, max_rate=900), "auto", True),
        (e.RepeatEncoder(3), "learned", True),
    ],
)
def test_fields_learn_where_they_can_and_may(encoder, fields, learns):
    agent = train("CartPole-v1", encoder, steps=64, fields=fields, **QUICK)
    first = spikeenv.nn.GaussianFields(4).means
    assert agent.network.inputs.fields.means.equal(first) != learns
    assert bool(agent.costs["multiply_accumulates"]) == encoder.analog


def test_an_encoder_that_hardly_fires_is_named():
    with pytest.warns(spikeenv.SpikeWarning, match=r"hardly fires: 0\.\d+ spikes"):
        train(Match, e.PoissonEncoder(5), steps=0, **QUICK)


def test_training_leaves_the_global_state_alone():
    def state():
        numpy_words = np.random.get_state()[1].tolist()
        return (
            torch.get_rng_state().tolist(),
            numpy_words,
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    with torch.no_grad():  # as in a notebook that has turned gradients off
        train(Match, steps=1, **QUICK)
    assert state() == before


def test_an_evaluation_ends_where_a_game_would_not(monkeypatch):
    monkeypatch.setattr(_agent, "LONGEST_GAME", 30)
    agent = train("CliffWalking-v1", steps=0, **QUICK)
    assert ((agent.scores <= -30) & (agent.scores >= -3000)).all()


def test_an_env_that_cannot_be_saved_keeps_its_agent(tmp_path):
    def make():
        return gymnasium.wrappers.NormalizeReward(Match())

    with pytest.warns(UserWarning, match="not the envs"):
        agent = train(make, steps=64, folder=tmp_path, **QUICK)
    with pytest.warns(UserWarning, match="new games"):
        assert same_weights(train(make, steps=64, folder=tmp_path, resume=True, **QUICK), agent)


def test_the_command_leaves_a_run_that_python_loads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_report, "_GIF_STEPS", 4)
    command = ["train", "CartPole-v1", "--steps", "1e3", "--games", "3"]
    assert main(command) == 0
    printed, folder = capsys.readouterr().out, Path("runs/CartPole-v1-0")
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert files.keys() == {"checkpoint.pt", "summary.json", "curve.png", "play.gif"}
    with Image.open(folder / "play.gif") as gif:
        assert gif.n_frames == 4

    agent = train("CartPole-v1", steps=0, games=3, folder=folder, resume=True)
    assert str(agent) in printed
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 3, **agent.env_options)
    assert evaluate(envs, agent.policy).mean() == json.loads(files["summary.json"])["score"]

    for flags, words in [
        ([], "already holds a checkpoint.pt"),
        (["--resume", "--time", "6"], "encoder.time was 5.0 and is 6.0"),
        (["--resume", "--fields", "fixed"], "learned_fields was True"),
        (["--resume", "--seed", "1", "-o", str(folder)], "seed was 0"),
        (["--resume", "--seed", "1"], "no checkpoint.pt in runs/CartPole-v1-1"),
    ]:
        assert main([*command, *flags]) == 2
        assert words in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files


def test_a_users_file_is_not_replaced(tmp_path):
    (tmp_path / "curve.png").write_text("mine")
    with pytest.raises(FileExistsError, match=r"curve\.png"):
        train(Match, steps=1, folder=tmp_path)


def test_a_renderer_that_fails_loses_only_the_gif(tmp_path, monkeypatch):
    def render(self):
        raise RuntimeError("no display")

    monkeypatch.setattr("gymnasium.envs.classic_control.CartPoleEnv.render", render)
    with pytest.warns(UserWarning, match="no play.gif.*no display"):
        train("CartPole-v1", steps=1, folder=tmp_path, **QUICK | {"gif": True})
    assert (tmp_path / "summary.json").exists()


def test_an_infinite_reading_is_clipped_and_an_infinite_reward_is_named():
    def far_sighted():
        def reading(value):
            return np.where(value > 0.5, np.float32(np.inf), value)

        return gymnasium.wrappers.TransformObservation(Match(), reading, spaces.Box(-1, np.inf))

    norm = train(far_sighted, steps=640, **QUICK).network.inputs.norm
    assert norm.mean.item() == pytest.approx(-0.2, abs=0.1)
    with pytest.raises(ValueError, match="reward of NaN or infinity"):
        train(lambda: gymnasium.wrappers.TransformReward(Match(), lambda r: np.inf), steps=64)


class TwoHands(Match):
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)


@pytest.mark.parametrize(
    ("env", "options", "error", "words"),
    [
        (Match(), {}, TypeError, "an id, or a function"),
        (TwoHands, {}, TypeError, "needs Discrete, MultiDiscrete, MultiBinary or Box"),
        (Match, {"encoder": e.LatencyEncoder(4), "fields": "learned"}, ValueError, "no gradient"),
        (Match, {"preprocess": "auto", "fields": "learned"}, ValueError, "no fields to learn"),
        ("ALE/Pong-v5", {"preprocess": None}, ValueError, "1,008,000 input neurons"),
        (Match, {"fields": "learnt"}, ValueError, "Did you mean 'learned'"),
        (Match, {"resume": True}, ValueError, "needs the folder"),
        (Match, {"device": "cuda"}, TypeError, "train has no argument 'device'"),
        (Match, {"learning_rate": 0.1}, TypeError, "train has no argument 'learning_rate'"),
        (Match, {"logger": "runs/log"}, TypeError, "add_scalar"),
    ],
)
def test_bad_arguments_are_named(env, options, error, words):
    with pytest.raises(error, match=words):
        train(env, steps=10**6, **options)


def test_the_docs_show_the_stored_results():
    assert training_table.table() in (Path(__file__).parents[2] / "docs/agents.md").read_text()


def test_an_env_that_does_not_replay_still_loads_and_loading_writes_nothing(tmp_path):
    class Unruly(Match):
        resets = itertools.count()

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.wanted = np.float32([np.sin(next(self.resets))])
            return self.wanted, {}

    agent = train(Unruly, steps=64, folder=tmp_path, **QUICK | {"games": 3})
    summary = (tmp_path / "summary.json").read_text()
    with pytest.warns(UserWarning, match="cannot be restored.*begin new games"):
        loaded = train(Unruly, steps=0, folder=tmp_path, resume=True, **QUICK)
    assert same_weights(agent, loaded) and len(loaded.scores) == 2
    assert (tmp_path / "summary.json").read_text() == summary


def test_actions_bounded_on_one_side_start_inside_their_range():
    low, high = np.float32([10, -np.inf, -np.inf]), np.float32([np.inf, -5, np.inf])
    assert head_for(spaces.Box(low, high)).actions(torch.zeros(1, 3)).tolist() == [[11, -6, 0]]
