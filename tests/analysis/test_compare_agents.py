"""`compare_agents`, mostly with learners that take no time and whose scores are known."""

import csv
import functools
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import MethodType, SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from PIL import Image

import spikeenv
from spikeenv import compare_agents
from spikeenv import encoders as e
from spikeenv._cli import main
from spikeenv._compare.agents.evaluation import Evaluation
from spikeenv._compare.agents.folders import Training, folders_for
from spikeenv.training import train

REGULAR, LATENCY = e.RegularEncoder(4), e.LatencyEncoder(4)
RELEASED = Path(__file__).with_name("agents_v1")
STORED = json.loads(next(RELEASED.rglob("result.json")).read_text())


class Copy(gymnasium.Env):
    """Ten steps a game, and a point for each bit that is answered with itself."""

    replayable = True
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self.deal(), {}

    def deal(self):
        self.bit = int(self.np_random.integers(2))
        return np.float32([self.bit])

    def step(self, action):
        reward, self.left = float(action == self.bit), self.left - 1
        return self.deal(), reward, not self.left, False, {}


def reads_the_first_step(env, encoder, *, steps, seed):
    games = [(steps * part / 20, part + seed) for part in range(1, 21)]
    return SimpleNamespace(policy=lambda spikes: spikes[:, 0, 0].gt(0).long(), games=games)


def quick(folder, encoders=(REGULAR, LATENCY), **arguments):
    defaults = {"steps": 100, "seeds": 2, "train": reads_the_first_step, "workers": 1}
    arguments = defaults | {"envs": Copy, "games": 8, "progress": False} | arguments
    return compare_agents(encoders=encoders, folder=folder, **arguments)


def figures(table):
    return [repr({**run, "folder": None}) for run in table.runs]


def test_each_column_against_values_worked_out_by_hand(tmp_path):
    table = quick(tmp_path, games=200, seeds=1, drop=0.4, jitter=1)
    regular, latency = table["Regular"], table["Copy", "Latency"]
    assert regular["score"] == latency["score"] == 10 and regular["area"] == 10.5
    assert regular["random_score"] == pytest.approx(5, abs=0.3)
    # Half of the bits are 1, and only those can be missed.
    assert regular["score_dropped"] == pytest.approx(10 - 5 * 0.4, abs=0.3)
    leaves_step_0 = 0.5 * math.erfc(0.5 / math.sqrt(2))
    assert latency["score_jittered"] == pytest.approx(10 - 5 * leaves_step_0, abs=0.3)
    assert regular["input_spikes"] == 4 * latency["input_spikes"] == pytest.approx(2, rel=0.1)
    assert math.isnan(regular["energy"]) and table.runs[0]["curve"] == [*range(1, 21)]


def test_a_module_has_its_operations_counted(tmp_path):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 3, bias=False)

        def forward(self, spikes):
            return self.layer(spikes).sum(1)[:, 0].ne(0).long()

    (row,) = quick(tmp_path, REGULAR, seeds=1, train=lambda env, encoder, steps, seed: Network())
    assert row["score"] == 10 and row["accumulates"] == pytest.approx(3 * row["input_spikes"])
    assert row["energy"] == pytest.approx(0.9e-12 * row["accumulates"])


def test_the_reference_agent_scores_as_train_says(tmp_path):
    encoder = e.PoissonEncoder(4, max_rate=500)
    arguments = {"steps": 4096, "games": 8, "progress": False}
    (row,) = compare_agents(
        Copy, encoder, seeds=[3], folder=tmp_path, workers=1, drop=1, **arguments
    )
    agent = train(Copy, encoder, seed=3, fields="fixed", **arguments)
    assert row["score"] == agent.scores.mean() > 9 > 7 > row["score_dropped"]
    assert 5 < row["area"] < row["score"]
    for cost in ("input_spikes", "accumulates", "energy"):
        assert row[cost] == pytest.approx(agent.costs[cost], rel=0.1)


def test_finished_runs_are_kept_and_a_failed_one_loses_no_other(tmp_path):
    calls, broken = [], {(LATENCY, 1)}

    def learner(env, encoder, *, steps, seed, folder):
        calls.append((encoder, seed))
        if (encoder, seed) in broken:
            raise RuntimeError("diverged")
        return reads_the_first_step(env, encoder, steps=steps, seed=seed)

    first = quick(tmp_path, train=learner)
    (failure,) = first.failures
    assert len(first.runs) == 3 and first["Latency"]["seeds"] == 1
    assert "Failed: Copy with Latency, seed 1. RuntimeError: diverged" in str(first)
    assert "in learner" in (tmp_path / failure["folder"] / "error.txt").read_text()
    calls.clear(), broken.clear()
    second = quick(tmp_path, [LATENCY, REGULAR], train=learner, seeds=3, assume_unchanged=True)
    assert calls == [(LATENCY, 1), (LATENCY, 2), (REGULAR, 2)] and not second.failures
    assert set(figures(first)) < set(figures(second)) and not list(tmp_path.rglob("error.txt"))


@pytest.mark.parametrize(
    "other", [{"steps": 200}, {"encoders": e.RegularEncoder(8)}, {"games": 3}, {"drop": 0.9}]
)
def test_a_run_with_other_settings_is_not_taken_for_a_kept_one(tmp_path, other):
    calls = []

    def learner(env, encoder, *, steps, seed):
        calls.append(seed)
        return reads_the_first_step(env, encoder, steps=steps, seed=seed)

    for changed in ({}, {}, other, other):
        arguments = {"encoders": REGULAR, "seeds": 1, "train": learner, **changed}
        quick(tmp_path, assume_unchanged=True, **arguments)
    assert len(calls) == 2


def test_if_no_run_finishes_the_error_is_raised(tmp_path):
    with pytest.raises(TypeError, match="train must return a policy"):
        quick(tmp_path, train=lambda env, encoder, steps, seed: None)


def dies_on_seed_1(env, encoder, *, steps, seed, folder):
    if seed == 1 and encoder == LATENCY:
        os._exit(1)
    (folder / "weights").write_text(str(seed))
    return lambda spikes: torch.randint(2, (len(spikes),))


def assert_spread_runs_equal_those_made_here(tmp_path, **where):
    spread = quick(tmp_path / "spread", train=dies_on_seed_1, **{"workers": None, **where})
    here = quick(tmp_path / "here", REGULAR, train=dies_on_seed_1)
    assert [(f["encoder"], f["seed"]) for f in spread.failures] == [("Latency", 1)]
    assert set(figures(here)) < set(figures(spread)) and here["Regular"]["score"] < 7
    assert sorted(path.read_text() for path in tmp_path.glob("spread/*/*/weights")) == [*"001"]


def test_runs_on_several_cores_are_the_same_and_outlive_a_dead_worker(tmp_path):
    assert_spread_runs_equal_those_made_here(tmp_path, workers=2)


def test_a_score_that_is_no_number_is_a_failure(tmp_path):
    class Broken(Copy):
        def step(self, action):
            observation, _, *rest = super().step(0)
            return observation, math.nan if action else 1.0, *rest

    def learner(env, encoder, *, steps, seed):
        return lambda spikes: torch.full((len(spikes),), int(seed < 4))

    table = quick(tmp_path, REGULAR, envs=Broken, train=learner, seeds=5, games=2)
    assert [failure["seed"] for failure in table.failures] == [0, 1, 2, 3]
    assert (table["Regular"]["seeds"], table["Regular"]["score"]) == (1, 10)
    assert "Regular (seeds: 1)" in str(table) and len(list(tmp_path.rglob("result.json"))) == 1


def paid(gain):
    """An env function that differs from others only in an array."""
    return lambda: gymnasium.wrappers.TransformReward(Copy(), lambda reward: gain[0] * reward)


@pytest.mark.parametrize("trusted", [False, True])
def test_functions_with_like_names_get_a_run_each(tmp_path, trusted):
    envs = {"gain +1": paid(np.array([1])), "gain -1": paid(np.array([-1]))}
    for given in (envs, dict(reversed(envs.items()))):
        table = quick(tmp_path, REGULAR, envs=given, seeds=1, assume_unchanged=trusted)
        assert {row["env"]: row["score"] for row in table} == {"gain +1": 10, "gain -1": -10}
    assert len(list(tmp_path.rglob("result.json"))) == (2 if trusted else 4)


def test_the_users_code_runs_anew_unless_they_vouch_for_it(tmp_path, capsys):
    config = {"answer": torch.gt}

    def learner(env, encoder, *, steps, seed):
        return lambda spikes: config["answer"](spikes[:, 0, 0], 0).long()

    def score(**arguments):
        return quick(tmp_path, REGULAR, train=learner, seeds=1, **arguments).rows[0]["score"]

    assert score() == 10
    config["answer"] = torch.eq
    assert score(progress=True) == 0 and "assume_unchanged=True" in capsys.readouterr().err
    config.clear()
    assert score(assume_unchanged=True) == 0 and len(list(tmp_path.rglob("result.json"))) == 2


class Halved(e.RegularEncoder):
    def fire(self, frames, keys, steps):
        return super().fire(frames / 2, keys, steps)


@pytest.fixture
def trainings(monkeypatch):
    """The folders that the reference agent is trained in. A quick stand-in takes its place."""
    folders = []

    def stand_in(env, encoder, *, folder, resume, **arguments):
        assert not resume
        folders.append(folder)
        (folder / "checkpoint.pt").touch()
        return lambda spikes: torch.zeros(len(spikes), dtype=torch.long)

    monkeypatch.setattr("spikeenv._compare.agents.job.train", stand_in)
    return folders


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ({}, 1),
        ({"preprocess": ["auto", spikeenv.preprocess.Population(3)]}, 1),
        ({"preprocess": ["auto", lambda frame: frame, spikeenv.preprocess.Rescale(0, 1)]}, 2),
        ({"encoders": Halved(4)}, 2),
        ({"envs": lambda: gymnasium.make("CartPole-v1")}, 2),
        ({"envs": "Mine-v0"}, 2),
    ],
)
def test_only_plain_data_is_taken_as_unchanged(tmp_path, monkeypatch, trainings, arguments, count):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", Copy))
    usual = {"envs": "CartPole-v1", "encoders": REGULAR, "train": None, "seeds": 1, "games": 1}
    for _ in range(2):
        quick(tmp_path, **usual | arguments)
    assert len(set(trainings)) == len(trainings) == count


def test_an_id_that_is_registered_anew_is_another_env(tmp_path, monkeypatch, trainings):
    for limit in (3, 5, 3):
        spec = EnvSpec(
            "Mine-v0", gymnasium.spec("CartPole-v1").entry_point, max_episode_steps=limit
        )
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
        (row,) = quick(tmp_path, REGULAR, envs="Mine-v0", train=None, seeds=1, games=1)
        assert row["score"] == limit
    assert len(trainings) == 2


def test_runs_of_the_old_default_input_are_not_mixed_with_new_ones(tmp_path):
    calls = []

    def learner(env, encoder, *, steps, seed, **options):
        calls.append(env)
        return lambda spikes: torch.zeros(len(spikes), dtype=torch.long)

    usual = {"envs": ["CartPole-v1", "LunarLander-v3"], "seeds": 1, "games": 1, "train": learner}
    old = quick(tmp_path, REGULAR, **usual)
    for setup in tmp_path.rglob("setup.json"):  # which f52a766 did not write
        setup.unlink()
    calls.clear()
    same = quick(tmp_path, REGULAR, assume_unchanged=True, preprocess="auto", **usual)
    assert repr(same.runs) == repr(old.runs) and not calls
    quick(tmp_path, REGULAR, assume_unchanged=True, **usual)
    assert calls == ["LunarLander-v3"]


def test_nor_are_the_reference_agents_on_a_still_atari_frame(tmp_path, trainings, monkeypatch):
    monkeypatch.setattr(Evaluation, "of", lambda *arguments: STORED["figures"])
    usual = {"envs": "ALE/Pong-v5", "seeds": 1, "train": None}
    quick(tmp_path, REGULAR, **usual)
    next(tmp_path.rglob("setup.json")).unlink()
    (run,) = quick(tmp_path, REGULAR, preprocess="auto", assume_unchanged=True, **usual).runs
    assert run["folder"] == str(*trainings)
    quick(tmp_path, REGULAR, **usual)
    assert len(set(trainings)) == 2


@pytest.mark.parametrize(("env", "runs"), [("Hopper-v5", 1), ("MinAtar/Breakout-v1", 2)])
def test_nor_those_that_had_other_settings(env, runs, tmp_path, trainings, monkeypatch):
    monkeypatch.setattr(Evaluation, "of", lambda *arguments: STORED["figures"])
    usual = {"envs": env, "seeds": 1, "train": None}
    quick(tmp_path, REGULAR, **usual)
    next(tmp_path.rglob("setup.json")).unlink()
    for trusted in True, False:
        quick(tmp_path, REGULAR, assume_unchanged=trusted, **usual)
    assert len(trainings) == runs


def test_workers_know_every_id_and_can_start_workers_of_their_own(tmp_path, monkeypatch):
    def learner(env, encoder, *, steps, seed):
        spikeenv.BatchedEnvironment(env, 2, encoder, parallel=1).close()
        gymnasium.make_vec("Mine-v0", 1, "async").close()
        return lambda spikes: spikes[:, 0, 0].gt(0).long()

    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", Copy))
    with pytest.warns(UserWarning, match="latest versioned"):
        (row,) = quick(tmp_path, REGULAR, envs="Mine", train=learner, seeds=1, workers=2)
    assert row["score"] == 10


ENDLESS = """
import os, threading, spikeenv

def learner(env, encoder, *, steps, seed):
    print(os.getpid(), flush=True)
    threading.Event().wait()

spikeenv.compare_agents("CartPole-v1", [None], steps=1, seeds=1, folder=".", train=learner)
"""


def test_workers_end_with_the_process_that_started_them(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", ENDLESS], cwd=tmp_path, **pipes) as study:
        worker = int(study.stdout.readline())
        study.terminate()
        try:
            study.communicate(timeout=60)  # the output ends once no process holds it open
        except subprocess.TimeoutExpired:
            os.kill(worker, signal.SIGTERM)
            raise


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"envs": Copy()}, "a function that makes an env"),
        ({"envs": lambda: gymnasium.wrappers.NormalizeObservation(Copy())}, "statistics anew"),
        ({"encoders": []}, "encoders is empty"),
        ({"encoders": e.RegularEncoder}, "must be an instance"),
        ({"encoders": "poisson"}, "must be an Encoder"),
        ({"steps": {"Other": 5}}, "steps must name each"),
        ({"seeds": 0}, "seeds must be"),
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"train": lambda env: None}, "train must be a function of"),
        ({"ray": "somewhere"}, "The Ray address must be"),
        ({"ray": "local", "workers": 2}, "Leave workers out"),
        ({"budget": [10, 0]}, "budget must be"),
        ({"drop": [0.5, 2]}, "drop must be"),
        ({"jitter": []}, "jitter is empty"),
        ({"pipelines": {"a": {}, "b": {"encoder": LATENCY}}}, "Did you mean 'encoders'"),
        ({"pipelines": {"a": {"encoders": LATENCY}}}, "unused. .* in one of the pipelines"),
        ({"pipelines": {"a": {}, "b": {"budget": 10}}}, "Give budget= outside them"),
        ({"pipelines": ["auto", "grey84"]}, "Did you mean 'gray84'"),
        ({"pipelines": {"a": {}, "b": {"temporal": "delta"}}}, "temporal must"),
        ({"pipelines": {"a": {}, "b": {"carry": "no"}}}, "carry must be True or False"),
        ({"pipelines": {"a": {}, "b": {"carry": True, "encoders": LATENCY}}}, "counts time"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, message, tmp_path):
    usual = {"envs": "CartPole-v1", "encoders": REGULAR, "steps": 10, "folder": tmp_path}
    with pytest.raises((ValueError, TypeError), match=message):
        spikeenv.compare_agents(**usual | arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_the_command_prints_and_writes(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = (
        "compare-agents CartPole-v1 CartPole-v0 --encoders poisson --steps 1 --seeds 1 --games 2"
    )
    assert main(f"{words} --workers 1 --json t.json --plot t.png".split()) == 0
    assert "CartPole-v0 after 1 steps" in capsys.readouterr().out
    data = json.loads((tmp_path / "t.json").read_text())
    assert [row["input_spikes"] > 10 for row in data["rows"]] == [True, True]
    assert Image.open("t.png").size == (960, 300)
    assert len(list(tmp_path.glob("runs/compare/*/seed-0/result.json"))) == 2


def test_the_command_takes_pipelines_budgets_and_lists(tmp_path, monkeypatch):
    calls = []

    def stand_in(env, encoder, *, steps, folder, resume, progress, seed, fields, gif, **options):
        calls.append((type(encoder), encoder.time, options))
        env_options = {"encoder": encoder, **options}
        return SimpleNamespace(policy=lambda spikes: [0] * len(spikes), env_options=env_options)

    monkeypatch.setattr("spikeenv._compare.agents.job.train", stand_in)
    monkeypatch.chdir(tmp_path)
    words = "CartPole-v1 --encoders latency --seeds 1 --games 1 --workers 1 --budget 1 --csv t.csv"
    words += " --drop 0.5 0.1 --plot t.png --against drop --pipelines auto"
    own = ["short=--carry --time 1 --encoders regular", "on=--difference on"]
    for _ in range(2):
        assert main(["compare-agents", *words.split(), *own]) == 0
    assert calls == [
        (e.LatencyEncoder, 8, {"preprocess": "auto"}),
        *[(e.RegularEncoder, 1, {"carry": True})] * 2,  # the pilot too
        (e.LatencyEncoder, 8, {"temporal": spikeenv.temporal.FrameDifference(channels="on")}),
    ]
    rows = {r["pipeline"]: r for r in csv.DictReader(Path("t.csv").read_text().splitlines())}
    assert (rows["auto"]["input_spikes"], rows["auto"]["reached"]) == ("4.0", "False")
    assert {"score_dropped(0.1)", "score_dropped(0.5)", "score_jittered"} < rows["short"].keys()


@pytest.mark.parametrize("command", ["compare", "compare-agents"])
def test_two_budgets_with_a_comma_are_not_read_as_one(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "CartPole-v1", "--budget", "20,100", "--steps", "0"])
    assert "--budget: 20,100 may be one number or several" in capsys.readouterr().err


class Dim(Copy):
    """Shows 100 values, which the action 1 dims from 0.8 to 0.2."""

    observation_space = spaces.Box(0, 1, (100,))

    def deal(self):
        self.bit = 1
        return np.full(100, 0.2, np.float32)

    def step(self, action):
        observation, *rest = super().step(action)
        return observation * (1 if action else 4), *rest


def dims(env, encoder, *, steps, seed, **options):
    return lambda spikes: torch.ones(len(spikes), dtype=torch.long)


def test_a_budget_holds_in_the_agents_own_play_or_the_row_says_so(tmp_path):
    calls = []

    def learner(env, encoder, *, steps, seed):
        calls.append(encoder)
        return dims(env, encoder, steps=steps, seed=seed)

    given = {"envs": Dim, "train": learner, "budget": [400, 100, 40], "assume_unchanged": True}
    table = quick(tmp_path, [e.PoissonEncoder(10), LATENCY], seeds=1, **given)
    # 100 neurons at 0.2 of max_rate, for 10 ms. Random play would be over twice as bright.
    for budget, rate, reached in [(40, 200, True), (100, 500, True), (400, 1000, False)]:
        row = table["Poisson", budget]
        assert (row["setting"], row["reached"]) == (f"max_rate={rate}", reached)
        assert row["input_spikes"] == pytest.approx(0.2 * rate, rel=0.05)
    assert [table["Latency", b]["reached"] for b in (40, 100, 400)] == [False, True, False]
    assert calls.count(LATENCY) == 1
    assert "Latency at 40 * has none 250%" in " ".join(str(table).split())
    lines = [bar.lines[0].get_xdata().tolist() for bar in table.plot(x="input_spikes").containers]
    assert lines == [[table["Poisson", b]["input_spikes"] for b in (40, 100, 400)], [100] * 3]
    calls.clear()
    quick(tmp_path, e.PoissonEncoder(10), seeds=1, **given | {"budget": 40, "drop": 0.5})
    assert calls == [e.PoissonEncoder(10, max_rate=200)]  # with no second pilot


def test_pipelines_have_their_own_options_and_encoders(tmp_path):
    def scaled(gain):
        return [lambda frame: gain[0] * frame, spikeenv.preprocess.Rescale(0, 1)]

    pipelines = {
        "plain": {},
        "short": {"carry": True, "encoders": e.RegularEncoder(1)},
        "twice": scaled([2]),
        "thrice": scaled([3]),
    }
    given = {"envs": Dim, "train": dims, "seeds": 1, "assume_unchanged": True}
    table = quick(tmp_path, e.RegularEncoder(10), pipelines=pipelines, **given)
    spikes = {name: table[name, "Regular"]["input_spikes"] for name in pipelines}
    assert spikes == pytest.approx({"plain": 200, "short": 20, "twice": 400, "thrice": 600}, 0.11)
    (alone,) = quick(tmp_path, e.RegularEncoder(10), **given).runs
    assert alone["folder"] == table.runs[0]["folder"] and "pipeline" not in alone


def test_lists_of_noise_give_curves(tmp_path):
    table = quick(tmp_path, LATENCY, games=200, seeds=1, drop=[0.8, 0.4], jitter=[1])
    curve = table.plot(x="drop").containers[0].lines[0].get_xydata()
    assert curve == pytest.approx(np.array([[0, 10], [0.4, 8], [0.8, 6]]), rel=0.04)
    leaves_step_0 = 0.5 * math.erfc(0.5 / math.sqrt(2))
    assert table["Latency"]["score_jittered(1)"] == pytest.approx(10 - 5 * leaves_step_0, abs=0.3)
    assert "Dropped: 40%, 80% of" in str(table)


def test_the_reference_agent_meets_a_budget_and_is_only_scored_anew(tmp_path, monkeypatch):
    given = {"envs": "CartPole-v1", "train": None, "steps": 1600, "seeds": 1, "games": 4}
    (first,) = quick(tmp_path, e.RegularEncoder(8), budget=20, **given)
    assert first["input_spikes"] == pytest.approx(20, rel=0.15)
    monkeypatch.setattr("spikeenv.training._train._learn", None)
    (again,) = quick(tmp_path, e.RegularEncoder(8), budget=20, drop=[0, 0.2], **given)
    assert again["score_dropped(0)"] == first["score"]
    assert again["score_dropped(0.2)"] == first["score_dropped"]


def test_a_run_kept_in_format_1_is_found_and_not_repeated(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED, tmp_path / "runs")
    monkeypatch.setattr("spikeenv._compare.agents.job.train", None)
    arguments = {"steps": 60_000, "seeds": 1, "jitter": 1, "workers": 1}
    (row,) = compare_agents("CartPole-v1", e.RegularEncoder(8), folder=folder, **arguments)
    stored = STORED["figures"]
    assert all(row[column] == stored[column] for column in stored.keys() - {"curve"})


@pytest.mark.parametrize(
    "make",
    [
        lambda word: {"hook": lambda: word},
        lambda word: {"config": SimpleNamespace(layers=[word])},
        lambda word: {"file": Path(word)},
        lambda word: {"hook": functools.partial(print, end=word)},
        lambda word: {"hook": MethodType(reads_the_first_step, SimpleNamespace(word=word))},
    ],
)
def test_a_sweep_that_is_vouched_for_keeps_its_runs_apart(tmp_path, make):
    def learner(env, encoder, *, steps, seed, **options):
        return lambda spikes: [0]

    usual = {"train": learner, "seeds": 1, "games": 1, "assume_unchanged": True}
    one, again, other = (quick(tmp_path, REGULAR, **usual, **make(word)) for word in "aab")
    assert one.runs[0]["folder"] == again.runs[0]["folder"] != other.runs[0]["folder"]


def test_a_learner_is_scored_in_the_env_that_it_trained_in(tmp_path):
    class NoLayers(torch.nn.Module):
        def forward(self, spikes):
            assert (spikes.shape, spikes.dtype) == ((4, 3, 1), torch.bool)
            return spikes[0, :, 0].long()

    def learner(env, encoder, *, steps, seed, **options):
        spikeenv.BatchedEnvironment(env, 1, encoder, **options).close()
        return NoLayers()

    options = {"time_first": True, "dtype": torch.bool, "games": 3, "seeds": 1}
    (row,) = quick(tmp_path, REGULAR, train=learner, **options)
    assert row["score"] == 10 and math.isnan(row["energy"])


def test_a_network_with_its_own_spikes_gets_frames_and_the_noise(tmp_path):
    class Network(torch.nn.Module):
        def __init__(self, encoder):
            super().__init__()
            self.spikes = spikeenv.nn.Spikes(encoder, time_first=True)

        def forward(self, frames):
            return self.spikes(frames).any(0)[:, 0].long()

    def learner(env, encoder, *, steps, seed):
        return Network(encoder)

    regular, null = quick(tmp_path, [REGULAR, None], train=learner, seeds=1, drop=1)
    assert regular["score"] == 10 > 7 > regular["score_dropped"]
    assert regular["input_spikes"] == 4 * null["input_spikes"]


def test_a_model_in_a_file_of_the_users_is_trained_anew(tmp_path):
    model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml"
    own = {"xml_file": str(shutil.copy(model, tmp_path))}
    training = Training("env", "InvertedPendulum-v5", "code", REGULAR, 1, None, {"env_kwargs": own})
    first, second = (folders_for(tmp_path, {0: training}, False, False) for _ in range(2))
    assert first != second == folders_for(tmp_path, {0: training}, True, False)


def test_one_time_step_has_no_jittered_score(tmp_path):
    (row,) = quick(tmp_path, e.BernoulliEncoder(1), seeds=1, games=1)
    assert row["score"] == 10 and math.isnan(row["score_jittered"])


def test_scores_are_in_the_tasks_own_rewards_under_normalize_reward(tmp_path):
    (row,) = quick(tmp_path, REGULAR, envs=lambda: gymnasium.wrappers.NormalizeReward(Copy()))
    assert row["score"] == 10
