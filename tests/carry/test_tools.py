"""The plots, `diagnose` and the commands, under `carry=True` and with options by part."""

import re

import numpy as np
import pytest
import torch
from gymnasium import spaces
from matplotlib.figure import Figure

import spikeenv
from spikeenv import GymEnvironment, plot
from spikeenv._cli import main
from spikeenv._envs.rollout import play_with_spikes
from spikeenv.encoders import LatencyEncoder, LIFEncoder, PoissonEncoder, RegularEncoder
from spikeenv.plot import _episode, _stages
from spikeenv.preprocess import Population, Rescale
from spikeenv.temporal import EventCamera, StepForward
from tests.analysis.explorer_user import User
from tests.analysis.test_explorer import assert_the_code_makes_the_spikes, explore
from tests.carry.test_everywhere import BY_PART, every_case, robot
from tests.fakes import Sampled

FIELDS = ["auto", Population(10)]


def own_trains(env, count):
    """`(count, T, N)` bool, from random play with seed 0."""
    spikes = torch.cat([spikes for spikes, _ in play_with_spikes(env, count, 0, None)])
    return spikes.flatten(2).numpy() > 0


def shown(user, step):
    user["step"] = step
    assert user.has_picture, user.text
    return [response.train for response in user.panel._scene.responses]


@pytest.fixture
def rasters(monkeypatch):
    """The trains that `plot.episode` draws."""
    trains = []
    monkeypatch.setattr(_episode.RasterPanel, "draw", lambda _, __, t, *a, **k: trains.append(t))
    return trains


@every_case
def test_episode_and_stages_draw_the_envs_own_spikes(make, options, rasters, monkeypatch):
    env = GymEnvironment(make(), **options)
    trains = own_trains(env, 10)
    plot.episode(env, 2, start=8)
    assert trains[8:].any() and np.array_equal(rasters, trains[8:])

    monkeypatch.setattr(_stages, "raster", lambda spikes, *a, **k: rasters.append(spikes))
    plot.stages(env, ax=Figure().add_subplot())
    assert np.array_equal(rasters[-1].flatten(2)[0], trains[-1])


def test_stages_draws_what_carried_neurons_get_and_not_their_bits():
    options = {"encoder": RegularEncoder(12), "temporal": StepForward(0.01, max_events=4)}
    heights = []
    for carry in (False, True):
        env = GymEnvironment("CartPole-v1", carry=carry, **options)
        own_trains(env, 3)
        heights.append(plot.stages(env, ax=Figure().add_subplot())[-2].patches[0].get_data().values)
    assert heights[0].any() and np.array_equal(*heights)


@every_case
def test_a_recording_is_drawn_and_explored_with_its_own_spikes(make, options, rasters, tmp_path):
    recording = spikeenv.record(make, tmp_path / "a.h5", episodes=1, **options)
    trains = [recording[step]["spikes"].flatten(1).numpy() for step in (4, 5)]
    plot.episode(recording, 2, start=4)
    assert np.array_equal(rasters, trains)
    user = explore(recording, steps=5)
    assert np.array_equal(shown(user, 5), trains[1:]) and "nothing is diagnosed" in user.text
    assert user["carry"].disabled and user["carry"].value == ("carry" in options)
    assert_the_code_makes_the_spikes(user)


def test_a_recording_whose_window_an_env_would_refuse_is_still_shown(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        for module in ("_envs.shared", "_recording.dataset"):
            earlier.setattr(f"spikeenv.{module}.refuse_short_window", lambda *_: None)
        recording = spikeenv.record("CartPole-v1", tmp_path / "a.h5", LIFEncoder(1), episodes=1)
    user = explore(recording, steps=3)
    assert np.array_equal(shown(user, 3)[0], recording[3]["spikes"])


@every_case
def test_the_explorer_opens_on_an_envs_own_spikes(make, options):
    notebook = {"plot": plot, "mine": GymEnvironment(make(), **options)}
    user = User(eval("plot.explorer(mine, steps=20)", notebook))
    assert user["carry"].value == ("carry" in options)
    assert np.array_equal(shown(user, 19)[0], own_trains(GymEnvironment(make(), **options), 20)[19])
    is_by_part = any(isinstance(options.get(name), dict) for name in ("encoder", "temporal"))
    assert re.search(r"input R² (unknown|\d)", user.image.words)[1].isalpha() == is_by_part
    assert_the_code_makes_the_spikes(user, **notebook)


def test_the_carry_box_gives_both_encoders_spikes_or_the_envs_refusal():
    encoders = [RegularEncoder(1), PoissonEncoder(3, max_rate=300, refractory=2)]
    user = explore(GymEnvironment("CartPole-v1", RegularEncoder(2), preprocess=FIELDS), encoders)
    assert "Give carry=True" in user.text and not user.has_picture
    user["carry"] = True
    for train, encoder in zip(shown(user, 12), encoders, strict=True):
        env = GymEnvironment("CartPole-v1", encoder, preprocess=FIELDS, carry=True)
        assert train.any() and np.array_equal(train, own_trains(env, 13)[12])
    assert_the_code_makes_the_spikes(user, env=env)
    user["encoder B"] = "Latency"
    assert "counts time from the start of each window" in user.text and not user.has_picture


def test_the_r2_is_that_of_the_carried_spikes():
    # Two time steps hold a spike with chance 2x if carried, and else never. For x uniform below
    # 0.5, that explains var(2x) / var(spike) = (1/12) / (1/4) of x.
    env = GymEnvironment(Sampled(spaces.Box(0, 0.49, (20,))), RegularEncoder(2), preprocess=None)
    user = explore(env, steps=150)
    assert "input R² 0.00" in user.image.words
    user["carry"] = True
    r2 = float(re.search(r"input R² ([\d.]+)", user.image.words)[1])
    assert r2 == pytest.approx(1 / 3, abs=0.05)


def test_parts_keep_their_layout_when_the_explorer_drops_their_temporal_stages():
    temporal = {"camera": EventCamera()}
    env = GymEnvironment(robot(), RegularEncoder(4), temporal=temporal, carry=True)
    user = explore(env, steps=3)
    user["temporal"] = "none"
    assert_the_code_makes_the_spikes(user, env=env)
    user["preprocess"] = "auto"
    assert "its own" not in user["temporal"].options


def kinds(env):
    found = spikeenv.diagnose(env, steps=300, progress=False)
    return {name: finding.kind for finding in found for name in finding.inputs}


@pytest.mark.parametrize("encoder", [RegularEncoder(1), LIFEncoder(1)])
def test_diagnose_reads_carried_spikes_over_several_windows(encoder):
    assert not kinds(GymEnvironment("CartPole-v1", encoder, preprocess=FIELDS, carry=True))


def test_diagnose_finds_what_carried_spikes_lose():
    # The first value is too faint to fire, and the last sits in a sliver of its range.
    ranges = Rescale((-0.5, -2, -0.25, -300), (1e4, 2, 0.25, 300))
    env = GymEnvironment("CartPole-v1", RegularEncoder(1), preprocess=ranges, carry=True)
    found = kinds(env)
    assert (found["observation[0]"], found["observation[3]"]) == ("silent", "coarse")


def test_diagnose_decodes_each_part_by_its_own_encoder():
    space = spaces.Dict(early=spaces.Box(0, 1, (2,)), many=spaces.Box(0, 1, (2,)))
    encoder = {"early": LatencyEncoder(16), "many": RegularEncoder(16)}
    assert not kinds(GymEnvironment(Sampled(space), encoder))
    encoder["many"] = PoissonEncoder(16)
    assert set(kinds(GymEnvironment(Sampled(space), encoder))) == {
        "observation['many'][0]",
        "observation['many'][1]",
    }


@pytest.mark.parametrize("carry", [False, True])
def test_diagnose_follows_each_parts_own_temporal_stage(carry):
    options = {**BY_PART, "encoder": RegularEncoder(16), "carry": carry}
    assert not kinds(GymEnvironment(robot(), **options))
    options["temporal"] = {"joints": StepForward(2.0)}
    (finding,) = spikeenv.diagnose(GymEnvironment(robot(), **options), steps=60, progress=False)
    assert finding.kind == "silent" and "as the entry of observation['joints']" in finding.mend


def test_the_commands_take_carry(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["record", "CartPole-v1", "-o", "a.h5", "--episodes", "1", "--time", "1", "--carry"])
    assert spikeenv.Recording("a.h5").config["carry"]
    main(["demo", "CartPole-v1", "--steps", "2", "--time", "20", "--carry"])
    assert "over 4 neurons" in capsys.readouterr().out
    main(
        ["preview", "CartPole-v1", "--preprocess", "fit", "--time", "1", "--carry", "--steps", "99"]
    )
    assert "carry=True:\n  nothing is silent" in capsys.readouterr().out
