"""`train` and `spikeenv train`, as users call them."""

import dataclasses
import functools
import itertools
import json
import random
import shutil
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
from spikeenv.preprocess import Rescale
from spikeenv.temporal import FrameDifference, FrameStack
from spikeenv.training import (
    _evaluate,
    _frames,
    _ppo,
    _report,
    _task,
    _train,
    evaluate,
    load,
    train,
)
from spikeenv.training._settings import settings_for
from tools import training_table

QUICK = {"games": 2, "progress": False, "gif": False}
# What train("CartPole-v1", steps=12_288, games=3) left under f52a766. It may never be remade.
STORED = Path(__file__).with_name("cartpole_f52a766")


@pytest.fixture(autouse=True)
def short_fit(monkeypatch):
    monkeypatch.setattr(_frames, "fit_stages", functools.partial(spikeenv.fit_stages, steps=50))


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


def set_defaults(monkeypatch, **changes):
    monkeypatch.setattr(
        _task, "settings_for", lambda *task: dataclasses.replace(settings_for(*task), **changes)
    )


def same_weights(one, other):
    pairs = zip(*(agent.network.state_dict().values() for agent in (one, other)), strict=True)
    return all(a.equal(b) for a, b in pairs) and fields_of(one) == fields_of(other)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fields_of(agent):
    return (agent.env_options["preprocess"] or [None])[-1]


def test_continuous_actions_and_their_fields_are_learned():
    agent, untrained = (train(Match, steps=n, games=50, progress=False) for n in (8_192, 0))
    assert (
        agent.scores.mean() > -0.2 > -0.4 > max(agent.random_scores.mean(), untrained.scores.mean())
    )
    after, before = (dict(a.network.named_parameters()) for a in (agent, untrained))
    assert fields_of(agent).centres != fields_of(untrained).centres
    assert not any(after[name].equal(before[name]) for name in after)


def test_a_code_that_lies_only_in_timing_is_learned():
    def same_count(frame):  # every neuron fires once: first if its field responds, or else last
        near = (frame > 0.3).float()
        return torch.stack([near, 0 * near, 0 * near, 1 - near])

    agent = train(Match, same_count, steps=8_192, games=50, progress=False)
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
    agent = train(Signs, steps=6_000, games=40, progress=False)
    assert agent.scores.mean() > 2.8 > 2 > agent.random_scores.mean()  # 2.5 with a part unread
    assert agent.network.layers[0].synapses.in_features == 10 + 2 * 42 + 3


def test_a_part_that_a_function_makes_gets_fields_after_a_temporal_stage():
    stages = {"number": lambda number: -number, "seen": {"symbol": "auto"}}
    agent = train(Signs, steps=0, preprocess=stages, temporal=FrameStack(2), **QUICK)
    assert agent.env_options["temporal"][-1].shape == (2 * (1 + 3),)


def test_a_cue_is_learned_among_hundreds_of_inputs_that_always_fire():
    def make():
        def cue(seen):
            return np.int8([*np.ones(200), *np.eye(3)[seen["seen"]["symbol"]]])

        return gymnasium.wrappers.TransformObservation(Signs(), cue, spaces.MultiBinary(203))

    agent = train(make, steps=8_000, preprocess="auto", **QUICK)
    env = spikeenv.GymEnvironment(make(), **agent.env_options)
    for seed in range(12):
        assert agent.policy(*env.reset(seed=seed))[0] == env.unwrapped.wanted[0]


def test_an_encoder_gets_a_picture_as_a_picture():
    def by_rows(picture):
        assert picture.shape == (1, 2, 42)
        return picture * torch.eye(2).view(2, 1, 2, 1)

    def make():
        space = Signs.observation_space["seen"]["picture"]
        return gymnasium.wrappers.TransformObservation(
            Signs(), lambda o: o["seen"]["picture"], space
        )

    assert train(make, by_rows, steps=32, **QUICK).costs["dense"] == 2 * (84 * 128 + 128 * 9)


@pytest.mark.filterwarnings("ignore:fit_stages leaves out.*mission")
@pytest.mark.parametrize(
    ("env", "options", "inputs"),
    [
        ("minigrid:MiniGrid-DoorKey-5x5-v0", {"env_kwargs": {"max_steps": 5}}, 16 * 147 + 4),
        ("CartPole-v1", {"preprocess": "auto"}, 4),
        ("CartPole-v1", {"history_length": 1}, 40),
        ("CartPole-v1", {"preprocess": None, "temporal": FrameStack(2)}, 80),
    ],
)
def test_the_input_follows_from_the_space_and_the_options(env, options, inputs, tmp_path):
    agent = train(env, steps=32, folder=tmp_path, **options, **QUICK)
    assert agent.network.layers[0].synapses.in_features == inputs
    assert agent.costs["input_spikes"] > 0
    assert np.array_equal(load(tmp_path).evaluate(games=2), agent.scores)


def test_tuned_means_what_it_means_to_an_env_that_spikes():
    agent = train("LunarLander-v3", steps=0, preprocess="tuned", **QUICK | {"games": 1})
    options = (agent.env_options, {"encoder": e.RegularEncoder(5)})
    ours, default = (spikeenv.GymEnvironment("LunarLander-v3", **each) for each in options)
    assert ours.reset(seed=0)[0].equal(default.reset(seed=0)[0])


def test_on_atari_the_input_shows_motion_and_a_stored_run_keeps_its_own(tmp_path, monkeypatch):
    set_defaults(monkeypatch, num_envs=1, hidden=(4,))
    options = QUICK | {"steps": 2, "games": 1, "env_kwargs": {"max_episode_steps": 2}}
    task = _task.Task("ALE/Pong-v5", None, None, {}, None, False)
    frames = np.stack([info["delta_obs"] for info in task.play(40)]).astype(int)
    assert task.env_options["temporal"] == FrameDifference(channels=("frame", "on", "off"))
    assert np.array_equal(frames[1:, 1] - frames[1:, 2], np.diff(frames[:, 0], axis=0))
    assert frames[-1, 1].any()
    monkeypatch.setattr(_task.Task, "play", lambda *_: [{"delta_obs": np.float32(frames[0, :1])}])
    train("ALE/Pong-v5", folder=tmp_path, temporal=None, episode=None, network="dense", **options)
    for agent in load(tmp_path), train("ALE/Pong-v5", folder=tmp_path, resume=True, **options):
        assert agent.network.layers[0].synapses.in_features == 80 * 80
        assert agent.env_options["episode"] == spikeenv.EpisodeRules()
        assert not agent._task.counts_lives


def test_atari_with_its_actions_rearranged_gets_no_rules():
    def make():
        env = gymnasium.make("ALE/Breakout-v5")
        return gymnasium.wrappers.TransformAction(env, lambda action: 3 - action, env.action_space)

    assert "episode" not in _task.Task(make, None, None, {}, None, False).env_options


def test_on_atari_the_ball_is_served_and_a_lost_life_ends_the_return_but_not_the_game(monkeypatch):
    def spied(rewards, values, terminated, *rest):
        endings.append(terminated)
        return advantages_of(rewards, values, terminated, *rest)

    endings, advantages_of = [], _ppo.advantages_of
    monkeypatch.setattr(_ppo, "advantages_of", spied)
    set_defaults(monkeypatch, num_envs=1, hidden=(4,))
    agent = train("ALE/Breakout-v5", steps=256, **QUICK | {"games": 1})
    (end, _), *_ = agent.games
    assert torch.cat(endings)[:end].sum() == 5
    env = spikeenv.GymEnvironment("ALE/Breakout-v5", **agent.env_options)
    assert env.reset(seed=0)[0].shape == (1, 1, 3, 80, 80)
    *_, terminated, _, info = next(s for _ in range(999) if any((s := env.step(0))[2:4]))
    assert terminated and info["lives"] == 0  # without FIRE, the game would never begin


def test_a_body_that_can_fall_looks_further_ahead_than_one_with_the_same_spaces():
    walker, cheetah = (
        _task.Task(env, None, None, {}, None, False) for env in ("Walker2d-v5", "HalfCheetah-v5")
    )
    assert walker.action_space == cheetah.action_space
    assert walker.settings.gamma > cheetah.settings.gamma


@pytest.mark.parametrize("options", [{}, {"temporal": FrameStack(2), "preprocess": None}])
def test_the_agents_env_gives_the_spikes_that_it_learned_from(options):
    agent = train("CartPole-v1", e.BernoulliEncoder(4), steps=256, **options, **QUICK)
    spiking = spikeenv.BatchedEnvironment("CartPole-v1", 50, **agent.env_options)
    raw = spikeenv.BatchedEnvironment("CartPole-v1", 50, **{"preprocess": None} | options)
    (spikes, given), (_, info) = spiking.reset(seed=0), raw.reset(seed=0)
    with torch.no_grad():
        responses = agent._actor.inputs(torch.from_numpy(info["delta_obs"]))
    np.testing.assert_allclose(given["delta_obs"], responses, rtol=2e-7, atol=1e-30)
    assert spikes.equal(e.BernoulliEncoder(4).encode(responses, info["spike_key"]))


@pytest.fixture(scope="module")
def balancer():
    return load(STORED)


def play_one_game(env, policy):
    spikes, info = env.reset(seed=0)
    while "game" not in info:
        spikes, *_, info = env.step(policy(spikes, info))
    return info["game"]["score"]


def test_a_folder_of_f52a766_plays_as_it_did_and_trains_on(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    agent = train("CartPole-v1", steps=0, games=3, folder=folder, resume=True)
    env = spikeenv.GymEnvironment("CartPole-v1", **agent.env_options)
    actions = []

    def noted(spikes, info):
        actions.append(agent.policy(spikes, info))
        return actions[-1]

    assert play_one_game(env, noted) == agent.scores[0] == 500
    assert "".join(map(str, actions)) == (STORED / "actions.txt").read_text().strip()
    assert files_in(folder) == files_in(STORED)
    assert np.isnan(agent.costs["footprint"]) and "nan" not in str(agent)
    later = train("CartPole-v1", steps=12_400, folder=folder, resume=True, **QUICK)
    assert later.games[: len(agent.games)] == agent.games and later.scores.min() > 200


def test_the_policy_acts_on_the_spikes_that_it_is_given(balancer):
    env = spikeenv.SpikeObservation("CartPole-v1", **balancer.env_options)
    assert play_one_game(env, lambda spikes, info: balancer.policy(spikes, {"first": False})) == 500
    blind = play_one_game(env, lambda spikes, info: balancer.policy(0 * spikes, info))
    assert blind == balancer.evaluate(games=1, drop=1)[0] < 12
    with pytest.raises(ValueError, match=r"\(5, 40\).*agent.env_options"):
        balancer.policy(*spikeenv.GymEnvironment("CartPole-v1").reset())
    with pytest.raises(ValueError, match=r"learned on frames of shape \(4,\)"):
        spikeenv.GymEnvironment("Acrobot-v1", **balancer.env_options).reset()


def test_evaluate_follows_its_seed_and_its_noise(balancer):
    lossy = balancer.evaluate(games=4, drop=0.95)
    assert 12 < lossy.mean() < 200
    assert np.array_equal(balancer.evaluate(games=4, drop=0.95), lossy)
    assert not np.array_equal(balancer.evaluate(games=4, drop=0.95, seed=9), lossy)
    assert not np.array_equal(balancer.evaluate(games=4, drop=0.95, jitter=2), lossy)
    for wrong in ({"drop": 20}, {"jitter": -1}, {"games": 0}, {"sample": "yes"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
            balancer.evaluate(**wrong)


class Pennies(gymnasium.Env):
    """Twenty steps with nothing to see, and a point for each change of action."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(action)
        return 0, len(set(self.actions[-2:])) - 1, len(self.actions) == 20, False, {}


def test_a_policy_that_must_be_random_is_scored_by_sampling():
    agent = train(Pennies, steps=0, **QUICK)
    assert agent.evaluate(games=2).tolist() == [0, 0]
    assert agent.evaluate(games=50, sample=True).mean() == pytest.approx(19 / 2, abs=1)


def test_load_finds_the_env_kwargs_in_the_saved_envs_too(tmp_path):
    env_kwargs = {"max_episode_steps": 3, "g": 1.0}
    agent = train("Pendulum-v1", steps=0, folder=tmp_path, env_kwargs=env_kwargs, **QUICK)
    saved = torch.load(tmp_path / "checkpoint.pt")
    del saved["env_config"], saved["parts"]["notes"]["given"]  # which f52a766 did not write
    torch.save(saved, tmp_path / "checkpoint.pt")
    assert np.array_equal(load(tmp_path).evaluate(games=2), agent.scores)


def test_load_asks_for_the_code_that_a_folder_cannot_hold(tmp_path):
    def halved(x):
        return x / 2

    agent = train(Match, steps=32, folder=tmp_path, preprocess=halved, **QUICK)
    with pytest.raises(ValueError, match=r"load\(folder, env\)"):
        load(tmp_path)
    with pytest.raises(ValueError, match=r"your own halved.*preprocess="):
        load(tmp_path, Match)
    assert same_weights(load(tmp_path, Match, preprocess=halved), agent)


@pytest.mark.parametrize(
    ("env", "encoder", "carry"),
    [
        ("CartPole-v1", e.BernoulliEncoder(3), False),
        ("Pendulum-v1", None, False),
        ("CartPole-v1", e.LIFEncoder(5, refractory=2), True),
    ],
)
def test_an_interrupted_run_ends_as_an_unbroken_one(env, encoder, carry, tmp_path, monkeypatch):
    def interrupt(name, value, step):
        if step > 400:
            raise KeyboardInterrupt

    monkeypatch.setattr(_train, "_pause_after", lambda seconds: 0)
    set_defaults(monkeypatch, rollout_steps=10)
    options = {"steps": 790, "env_kwargs": {"max_episode_steps": 7}, "carry": carry, **QUICK}
    whole = train(env, encoder, **options)
    with pytest.raises(KeyboardInterrupt):
        train(env, encoder, folder=tmp_path, logger=interrupt, **options)
    assert 0 < torch.load(tmp_path / "checkpoint.pt")["steps"] <= 480
    resumed = train(env, encoder, folder=tmp_path, resume=True, **options)
    assert same_weights(resumed, whole)
    assert (resumed.steps, resumed.games, resumed.costs) == (800, whole.games, whole.costs)


def test_the_seed_decides_the_run():
    one, again, other = (train(Match, steps=32, seed=seed, **QUICK) for seed in (0, 0, 1))
    assert same_weights(one, again) and not same_weights(one, other)


def test_the_first_gradient_step_sees_what_the_actor_saw(monkeypatch):
    """With one minibatch and no step, the policy is unchanged only if its spikes are."""
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    set_defaults(monkeypatch, rollout_steps=8)
    logged = []
    train(
        "CartPole-v1",
        e.BernoulliEncoder(3),
        steps=256,
        logger=lambda *row: logged.append(row),
        **QUICK,
    )
    assert [(value < 1e-9, step) for name, value, step in logged if name == "kl"] == [
        (True, 128),
        (True, 256),
    ]


def test_the_agent_plays_its_scores_and_spends_its_costs():
    short = {"env_kwargs": {"max_episode_steps": 7}}
    agent = train("CartPole-v1", steps=64, **short, **QUICK | {"games": 3})
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 3, **agent.env_options)
    assert np.array_equal(evaluate(envs, None), agent.random_scores)
    sums, (layer,) = [], agent.network.layers
    layer.register_forward_hook(lambda _, given, out: sums.append([given[0].sum(), out.sum()]))
    assert np.array_equal(evaluate(envs, agent.policy), agent.scores)
    inputs, hidden = np.mean(sums, 0) / 3
    accumulates = 128 * inputs + 2 * hidden
    assert agent.costs == pytest.approx(
        {
            "input_spikes": inputs,
            "accumulates": accumulates,
            "multiply_accumulates": 0,
            "dense": 5 * (40 * 128 + 128 * 2),
            "energy": 0.9e-12 * accumulates,
            "footprint": 4 * (41 * 128 + 129 * 2),
            "connection_sparsity": 0,
            "activation_sparsity": 1 - hidden / (5 * 128),
        },
        rel=1e-3,
    )


@pytest.mark.parametrize(
    ("encoder", "fields", "learns"),
    [
        (e.RegularEncoder(3), "fixed", False),
        (e.LatencyEncoder(3), "auto", False),
        (e.PoissonEncoder(3, max_rate=900), "auto", True),
        (e.RepeatEncoder(3), "learned", True),
    ],
)
def test_fields_learn_where_they_can_and_may(encoder, fields, learns):
    agent = train("CartPole-v1", encoder, steps=64, fields=fields, **QUICK)
    assert np.allclose(fields_of(agent).centres, np.linspace(-3, 3, 10)) != learns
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
    monkeypatch.setattr(_evaluate, "LONGEST_GAME", 30)
    agent = train("CliffWalking-v1", steps=0, **QUICK)
    assert ((agent.scores <= -30) & (agent.scores >= -3000)).all()


def wrapped(sign=1, unsaveable=True):
    env = gymnasium.wrappers.TransformReward(Match(), lambda reward: sign * reward)
    return gymnasium.wrappers.NormalizeReward(env) if unsaveable else env


def test_an_env_that_cannot_be_saved_keeps_its_agent(tmp_path):
    with pytest.warns(UserWarning, match="not the envs"):
        agent = train(wrapped, steps=64, folder=tmp_path, **QUICK)
    with pytest.warns(UserWarning, match="new games"):
        assert same_weights(train(wrapped, steps=64, folder=tmp_path, resume=True, **QUICK), agent)


@pytest.mark.filterwarnings("ignore:This run's checkpoint")
@pytest.mark.parametrize("unsaveable", [True, False])
def test_a_run_is_not_resumed_with_another_env_or_input(unsaveable, tmp_path):
    make = functools.partial(wrapped, unsaveable=unsaveable)
    usual = {"env": make, "preprocess": [lambda x: x, Rescale(-1, 1)], "folder": tmp_path} | QUICK
    train(steps=32, **usual)
    files = files_in(tmp_path)
    for other, words in [
        ({"env": Match}, "wrappers was"),
        ({"env": functools.partial(make, -1)}, "other frames or rewards"),
        ({"preprocess": [lambda x: x, Rescale(-2, 1)]}, "low was -1.0 and is -2.0"),
        ({"preprocess": [lambda x: -x, Rescale(-1, 1)]}, "other frames or rewards"),
    ]:
        with pytest.raises(ValueError, match=words):
            train(steps=64, resume=True, **usual | other)
    assert files_in(tmp_path) == files


def test_the_command_leaves_a_run_that_python_loads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_report, "_GIF_STEPS", 4)
    command = ["train", "CartPole-v1", "--steps", "1e2", "--games", "3"]
    assert main(command) == 0
    printed, folder = capsys.readouterr().out, Path("runs/CartPole-v1-0")
    files = files_in(folder)
    assert files.keys() == {"checkpoint.pt", "summary.json", "curve.png", "play.gif"}
    with Image.open(folder / "play.gif") as gif:
        assert gif.n_frames == 4

    agent = load(folder)
    assert str(agent) in printed
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 3, **agent.env_options)
    assert evaluate(envs, agent.policy).mean() == json.loads(files["summary.json"])["score"]

    for flags, words in [
        ([], "already holds a checkpoint.pt"),
        (["--resume", "--time", "6"], "encoder.time was 5.0 and is 6.0"),
        (["--resume", "--fields", "fixed"], "learned_fields was True"),
        (["--resume", "--carry"], "carry was False and is True"),
        (["--resume", "--seed", "1", "-o", str(folder)], "seed was 0"),
        (["--resume", "--seed", "1"], "no checkpoint.pt in runs/CartPole-v1-1"),
    ]:
        assert main([*command, *flags]) == 2
        assert words in capsys.readouterr().err
    assert files_in(folder) == files


def test_resuming_draws_the_gif_that_was_interrupted_and_keeps_no_stale_one(tmp_path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(_report, "_GIF_STEPS", 2)
    options = QUICK | {"folder": tmp_path, "gif": True}
    for steps in (16, 32):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("gymnasium.envs.classic_control.CartPoleEnv.render", interrupt)
            train("CartPole-v1", steps=steps, resume=steps > 16, **options)
        assert files_in(tmp_path).keys() == {"checkpoint.pt", "summary.json", "curve.png"}
        train("CartPole-v1", steps=steps, resume=True, **options)
        assert (tmp_path / "play.gif").exists()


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


class Glitch(Match):
    """Match, with one faulty observation or reward among those of all its copies."""

    def __init__(self, steps, at, **fault):
        self.steps, self.at, self.fault = steps, at, fault

    def step(self, action):
        observation, reward, *rest = super().step(action)
        fault = self.fault if next(self.steps) == self.at else {}
        return np.float32(fault.get("observation", observation)), fault.get("reward", reward), *rest


def glitching(at, **fault):
    return functools.partial(Glitch, itertools.count(), at, **fault)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"observation": [np.nan]}, "Glitch gave nan as value 0 of an observation"),
        ({"reward": np.nan}, "Glitch gave a reward of nan"),
        ({"reward": -1e30}, r"Glitch gave a reward of -1e\+30"),
    ],
)
def test_what_cannot_be_learned_from_is_named_and_the_checkpoint_stays(fault, words, tmp_path):
    options = {"encoder": e.RepeatEncoder(2), "folder": tmp_path} | QUICK
    agent = train(glitching(None), steps=64, **options)
    with pytest.raises(ValueError, match=words):
        train(glitching(100, **fault), steps=256, resume=True, **options)
    assert same_weights(load(tmp_path, glitching(None)), agent)


def test_an_infinite_or_wild_reading_leaves_the_statistics():
    def far_sighted():
        def reading(value):
            return np.where(value > 0.5, np.float32(np.inf if next(count) else 1e6), value)

        return gymnasium.wrappers.TransformObservation(Match(), reading, spaces.Box(-1, np.inf))

    count = itertools.count(-50)
    fields = fields_of(train(far_sighted, steps=640, **QUICK))
    # Those of a uniform value from -1 to 0.5.
    assert (*fields.mean, *fields.std) == pytest.approx((-0.25, 1.5 / 12**0.5), abs=0.1)
    assert next(count) > 0


class TwoHands(Match):
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)


@pytest.mark.parametrize(
    ("env", "options", "error", "words"),
    [
        (Match(), {}, TypeError, "an id, or a function"),
        (lambda: gymnasium.wrappers.NormalizeObservation(Match()), {}, ValueError, "without it"),
        (TwoHands, {}, TypeError, "needs Discrete, MultiDiscrete, MultiBinary or Box"),
        (Match, {"encoder": e.LatencyEncoder(4), "fields": "learned"}, ValueError, "no gradient"),
        (Match, {"preprocess": "auto", "fields": "learned"}, ValueError, "no fields to learn"),
        ("ALE/Pong-v5", {"preprocess": None}, ValueError, "1,008,000 input neurons"),
        (Match, {"carry": True, "fields": "learned"}, ValueError, "'learned' cannot.*carry=True"),
        (Match, {"carry": True, "encoder": e.LatencyEncoder(4)}, ValueError, "counts time"),
        (Match, {"encoder": e.RegularEncoder(1)}, ValueError, "Give carry=True"),
        (Match, {"encoder": {"x": e.RegularEncoder(4)}}, ValueError, "no separate parts"),
        (Match, {"fields": "learnt"}, ValueError, "Did you mean 'learned'"),
        (Match, {"resume": True}, ValueError, "needs the folder"),
        (Match, {"device": "gpu"}, ValueError, "device='gpu' cannot be used"),
        (Match, {"epochs": 3}, TypeError, "train has no argument 'epochs'"),
        (Match, {"learning_rate": 0}, ValueError, "learning_rate must be"),
        (Match, {"spike_penalty": -1}, ValueError, "spike_penalty must be"),
        (Match, {"hidden": [64, 0]}, ValueError, "hidden must be"),
        (Match, {"network": torch.nn.RNN, "memory": True}, ValueError, "for the built-in network"),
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
    files = files_in(tmp_path)
    loaded = load(tmp_path, Unruly, games=2)
    assert same_weights(agent, loaded) and len(loaded.scores) == 2
    assert files_in(tmp_path) == files
    with pytest.warns(UserWarning, match="cannot be restored.*begin new games"):
        train(Unruly, steps=96, folder=tmp_path, resume=True, **QUICK)
