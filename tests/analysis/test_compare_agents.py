"""`compare_agents`, mostly with learners that take no time and whose scores are known."""

import csv
import functools
import json
import math
import os
import shutil
from pathlib import Path
from types import MethodType, SimpleNamespace
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import spikeenv
from spikeenv import AgentComparison, compare_agents
from spikeenv import encoders as e
from spikeenv._cli import main
from spikeenv._compare.agents.identity import identity
from spikeenv.training import train

REGULAR, LATENCY = e.RegularEncoder(4), e.LatencyEncoder(4)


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
    return compare_agents(Copy, encoders, folder=folder, progress=False, **defaults | arguments)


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
    pytest.importorskip("snntorch")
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
    second = quick(tmp_path, [LATENCY, REGULAR], train=learner, seeds=3)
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
        quick(tmp_path, **{"encoders": REGULAR, "seeds": 1, "train": learner, **changed})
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
    assert set(figures(here)) < set(figures(spread)) and here["Regular"]["score_low"] < 7
    assert sorted(path.read_text() for path in tmp_path.glob("spread/*/*/weights")) == [*"001"]


def test_runs_on_several_cores_are_the_same_and_outlive_a_dead_worker(tmp_path):
    assert_spread_runs_equal_those_made_here(tmp_path, workers=2)


def table_of(**scores):
    columns = ("score", "area", "score_dropped", "score_jittered", "random_score", "input_spikes")
    unknown = dict.fromkeys(("accumulates", "multiply_accumulates", "energy"), math.nan)
    runs = [
        {"env": "<i>$\\x$", "encoder": name, "seed": seed, "curve": [0, score], **unknown}
        | dict.fromkeys(columns, score)
        for name, each in scores.items()
        for seed, score in enumerate(each)
    ]
    seeds = sorted({run["seed"] for run in runs})
    settings = {"steps": {"<i>$\\x$": 10}, "seeds": seeds, "games": 1, "drop": 0, "jitter": 0}
    return AgentComparison(runs, settings | {"encoders": scores})


@pytest.fixture(scope="module")
def table():
    return table_of(low=[1, 2, 3, 4, 5], lucky=[1, 2, 3, 7, 900], **{"=top": [6, 7, 8, 9, 10]})


def test_rows_are_interquartile_means_with_bootstrap_intervals(table):
    assert [(row["encoder"], row["score"]) for row in table] == [
        ("=top", 8),
        ("lucky", 4),
        ("low", 3),
    ]
    # Every one of the 5**5 resamples, where SciPy draws some.
    resamples = np.sort(np.indices([5] * 5).reshape(5, -1) + 1, 0)[1:4].mean(0)
    ends = [table["low"]["score_low"], table["low"]["score_high"]]
    assert ends == pytest.approx(np.percentile(resamples, [2.5, 97.5]))


def test_it_says_which_rows_cannot_be_told_apart(table):
    assert table.told_apart("low", "=top") and not table.told_apart("lucky", "=top")
    assert "By final score, =top beats low. The other pairs cannot be told apart." in str(table)
    assert "these rows cannot be told apart" in str(table_of(a=[1, 2, 3, 4], b=[2, 3, 4, 5]))
    few = table_of(a=[1, 2], b=[8, 9])
    assert not few.told_apart("a", "b") and "With fewer than 4 seeds" in str(few)


def test_it_exports_and_plots_with_names_as_text(table):
    rows = list(csv.DictReader(table.to_csv().splitlines()))
    assert (rows[0]["encoder"], rows[0]["score"], rows[0]["energy"]) == ("'=top", "8.0", "")
    assert len(json.loads(table.to_json(), parse_constant=pytest.fail)["runs"]) == 15
    assert "i" not in {
        element.tag for element in ElementTree.fromstring(table._repr_html_()).iter()
    }
    ax = table.plot()
    assert ax.containers[0].lines[0].get_xydata().tolist() == [[2, 8]]
    ax.figure.canvas.draw()
    assert table.plot("curve").lines[0].get_xydata().tolist() == [[5, 0], [10, 8]]
    assert table.plot(x="input_spikes").containers[1].lines[0].get_xydata().tolist() == [[4, 4]]
    with pytest.raises(ValueError, match="No row has figures"):
        table.plot("energy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"envs": Copy()}, "a function that makes an env"),
        ({"encoders": []}, "encoders is empty"),
        ({"encoders": e.RegularEncoder}, "must be an instance"),
        ({"encoders": "poisson"}, "must be an Encoder"),
        ({"steps": {"Other": 5}}, "steps must name each"),
        ({"seeds": 0}, "seeds must be"),
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"train": lambda env: None}, "train must be a function of"),
        ({"ray": "somewhere"}, "The Ray address must be"),
        ({"ray": "local", "workers": 2}, "Leave workers out"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, message, tmp_path):
    usual = {"envs": "CartPole-v1", "encoders": REGULAR, "steps": 10, "folder": tmp_path}
    with pytest.raises((ValueError, TypeError), match=message):
        spikeenv.compare_agents(**usual | arguments)
    assert not list(tmp_path.iterdir())


def test_the_command_prints_and_writes(capsys, tmp_path, monkeypatch):
    pytest.importorskip("snntorch")
    monkeypatch.chdir(tmp_path)
    words = (
        "compare-agents CartPole-v1 Pendulum-v1 --encoders poisson --steps 1 --seeds 1 --games 2"
    )
    assert main(f"{words} --workers 1 --json t.json --plot t.png".split()) == 0
    assert "Pendulum-v1 after 1 steps" in capsys.readouterr().out
    data = json.loads((tmp_path / "t.json").read_text())
    assert [row["input_spikes"] > 10 for row in data["rows"]] == [True, True]
    assert Image.open("t.png").size == (960, 300)
    assert len(list(tmp_path.glob("runs/compare/*/seed-0/result.json"))) == 2


def test_a_run_kept_in_format_1_is_found_and_not_repeated(tmp_path, monkeypatch):
    pytest.importorskip("snntorch")
    folder = shutil.copytree(Path(__file__).with_name("agents_v1"), tmp_path / "runs")
    monkeypatch.setattr("spikeenv._compare.agents.job.train", None)
    arguments = {"steps": 60_000, "seeds": 1, "jitter": 1, "workers": 1}
    (row,) = compare_agents("CartPole-v1", e.RegularEncoder(8), folder=folder, **arguments)
    stored = json.loads(next(folder.rglob("result.json")).read_text())["figures"]
    assert all(row[column] == stored[column] for column in stored.keys() - {"curve"})


@pytest.mark.parametrize(
    "make",
    [
        lambda word: lambda: word,
        lambda word: {"config": SimpleNamespace(layers=[word])},
        lambda word: {"file": Path(word)},
        lambda word: functools.partial(print, end=word),
        lambda word: MethodType(reads_the_first_step, SimpleNamespace(word=word)),
        lambda word: {"a": lambda: Copy("a"), "b": lambda: Copy("b")}[word],
    ],
)
def test_what_a_function_or_an_option_holds_tells_runs_apart(make):
    one, again, other = (json.dumps(identity(make(word))) for word in "aab")
    assert one == again != other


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
