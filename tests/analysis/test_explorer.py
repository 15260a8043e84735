import itertools
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

import spikeenv
from spikeenv import plot
from spikeenv._measure.fidelity import fidelity
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import Encoder, LatencyEncoder, PoissonEncoder, RegularEncoder, RepeatEncoder
from spikeenv.plot._explorer.outputs import still
from spikeenv.plot._explorer.scene import CHARTS, Trial
from spikeenv.plot._frame_panel import FIRING, HAS_FIRED, PICKED
from spikeenv.plot._sheet import Area, Sheet
from spikeenv.preprocess import Population
from spikeenv.temporal import FrameDifference, FramePool, FrameStack, StepForward
from tests.analysis.explorer_user import FRAME_A, FRAME_B, INPUT, Ball, User, plain
from tests.fakes import Sampled

NOISY = PoissonEncoder(10, max_rate=400)


@dataclass(frozen=True)
class AboveEncoder(Encoder):
    level: float = 0.0

    def fire(self, frames, keys, steps):
        if self.level == 13:
            raise KeyError("<i>unlucky")
        return (frames > self.level)[:, None].expand(-1, len(steps), *frames.shape[1:])


def explore(env, encoder=None, steps=12):
    return User(plot.explorer(env, encoder, steps=steps))


@pytest.fixture
def written(monkeypatch):
    """The lines of text that have been put into pictures."""
    lines, write = [], Sheet.write

    def noted(sheet, at, text, *arguments, **options):
        lines.append(text)
        write(sheet, at, text, *arguments, **options)

    monkeypatch.setattr(Sheet, "write", noted)
    return lines


@pytest.fixture
def unmeasured(monkeypatch):
    """Leaves out the R² and the findings, which take most of the time of a change."""
    monkeypatch.setattr(Trial, "measure", lambda trial: setattr(trial, "findings", []))


def ball_spikes(encoder, step):
    """`(T, H, W)`, as an env gives them."""
    env = spikeenv.GymEnvironment(Ball(), encoder)
    env.reset(seed=0)
    return [env.step(0)[0] for _ in range(step)][-1][0, :, 0].numpy() > 0


def assert_the_code_makes_the_spikes(user, *, draw=False, **variables):
    assert "spikeenv-error" not in user.markup and "will differ" not in user.code, user.text
    assert "not measured" not in user.text, user.text
    lines = [line for line in user.code.split("\n") if draw or not line.startswith("plot.")]
    exec("\n".join(lines), variables)
    made = [variables[name] for name in ("spikes", "spikes_a", "spikes_b") if name in variables]
    for spikes, response in zip(made, user.panel._scene.responses, strict=True):
        assert np.array_equal(spikes.reshape(response.train.shape), response.train), user.code


def test_a_drag_picks_the_ball_for_both_encoders(written, unmeasured):
    user = explore(Ball(), [NOISY, LatencyEncoder(10)])
    user["step"] = 5
    written.clear()
    x, y = FRAME_B
    user.drag((x + 65, y + 45), (x + 55, y + 35))  # backwards, over rows 3-4 and columns 5-6
    assert "Picked 4 neurons: rows 3 to 4, columns 5 to 6." in user.text
    places = [line for line in written if re.fullmatch(r"\(\d+, \d+\)", line)]
    assert places == ["(3, 5)", "(3, 6)", "(4, 5)", "(4, 6)"]
    spikes = ball_spikes(NOISY, 5)
    counts = re.findall(r"(\d+) spikes.*?(\d+) from those picked", user.image.words)
    assert counts == [(str(spikes.sum()), str(spikes[:, 4, 5].sum())), ("4", "1")]
    for x, y in (INPUT, FRAME_A, FRAME_B):
        assert tuple(user.pixels[y + 29, x + 49]) == tuple(user.pixels[y + 50, x + 70]) == PICKED

    # Of the raster's four rows, the third has a mark at each of the ball's spikes.
    marks = user.pixels[286 + 16 : 416 : 32, 336 + 13 : 596 : 26].max(-1) == 0
    assert (marks == spikes[:, 3:5, 5:7].reshape(10, 4).T).all() and marks.any()
    user["Show all neurons"].click()
    assert "picked" not in user.image.words and not (user.pixels == PICKED).all(-1).any()


def test_a_vectors_neurons_are_grouped_by_their_value_and_named_in_its_units(written):
    env = spikeenv.GymEnvironment("CartPole-v1", NOISY, preprocess=["auto", Population(3)])
    user = explore(env)
    written.clear()
    user.drag((300, 90 + 100))
    assert "Picked 3 neurons: pole angle [2]." in user.text
    assert {f"pole angle [2] ≈ {angle}" for angle in (-0.21, 0, 0.21)} <= set(written)


def test_the_time_steps_light_the_spikes_up_on_the_frame(unmeasured):
    user, spikes = explore(Ball(), NOISY), ball_spikes(NOISY, 6)
    user["step"] = 6
    assert user["time step"].max == 9
    for tick in (3, 9):
        user["time step"] = tick
        assert (user.lit(FRAME_A, FIRING) == spikes[tick]).all()
        assert (user.lit(FRAME_A, HAS_FIRED) == spikes[:tick].any(0) & ~spikes[tick]).all()


def test_each_encoder_has_its_r2_and_diagnoses_findings():
    encoders, stage = [RegularEncoder(5), PoissonEncoder(5)], StepForward(0.05, max_events=5)
    user = explore("CartPole-v1", encoders, steps=60)
    env = spikeenv.GymEnvironment("CartPole-v1", encoders[0])
    findings = spikeenv.diagnose(env, steps=61, progress=False)
    assert findings and all(f"A: RegularEncoder: {finding}" in user.text for finding in findings)

    user["temporal"] = "StepForward"
    frames, first = user.panel._scene.clip.preprocessed.values, user.panel._scene.clip.first
    assert first.sum() > 1
    r2 = [
        fidelity(e, stage(frames, first=first), signal=frames, first=first).r2[0] for e in encoders
    ]
    assert re.findall(r"input R² ([\d.]+)", user.image.words) == [f"{x:.2f}" for x in r2]
    assert r2[0] > 0.8 > r2[1] and "fires at random, so it loses events" in user.text


def test_settings_are_kept_and_a_new_encoder_takes_over_the_window(unmeasured):
    user = explore(Ball(), RegularEncoder(20, max_prob=0.5))
    user["time"] = "30"
    user["encoder A"] = "Poisson"
    assert repr(PoissonEncoder(30)) in user.code
    user["time"], user["max_rate"] = "12", "250"
    user["encoder A"] = "Regular"
    assert repr(RegularEncoder(30, max_prob=0.5)) in user.code
    user["encoder A"] = "Poisson"
    assert repr(PoissonEncoder(12, max_rate=250)) in user.code


def test_all_that_is_offered_works_and_its_code_makes_the_same_spikes(unmeasured):
    # A window of three is too short for Phase, and for the change codes' usual counts.
    user = explore("CartPole-v1", RegularEncoder(3), steps=25)
    user["step"] = 24  # in the second episode
    assert user["preprocess"].options == ("tuned", "auto", "fit")
    assert user["encoder A"].options == tuple(ENCODERS_BY_NAME)
    assert {"DeltaHistory", "EventCamera", "SigmaDelta"} <= set(user["temporal"].options)
    for menu in ("temporal", "encoder B", "preprocess"):
        for option in user[menu].options[1:]:
            user[menu] = option
            assert_the_code_makes_the_spikes(user)
        user[menu].index = 0


@pytest.mark.parametrize("game", ["LunarLander-v3", "minigrid:MiniGrid-Empty-5x5-v0"])
def test_it_opens_on_the_input_that_an_env_gives_by_default(game, unmeasured):
    pytest.importorskip("minigrid" if ":" in game else "Box2D")
    user, env = explore(game, NOISY, steps=4), spikeenv.GymEnvironment(game, NOISY)
    user["step"] = 0
    train = user.panel._scene.responses[0].train
    assert np.array_equal(env.reset(seed=0)[0].reshape(train.shape), train)
    assert f"{game.rpartition(':')[2]}, preprocess: tuned" in user.image.words
    user["step"] = 3
    assert "preprocess" not in user.code
    assert_the_code_makes_the_spikes(user)
    user["encoder A"] = "Repeat"  # an env with this encoder would have other frames
    assert user.panel._scene.responses[0].train.shape == train.shape
    assert_the_code_makes_the_spikes(user)


def test_it_shows_a_fault_that_the_env_would_refuse():
    symbols = TransformObservation(Ball(), lambda x: 5 * x[0, 4], Box(0, 255, (16,)))
    env, twin = (spikeenv.GymEnvironment(symbols, RegularEncoder(8)) for _ in range(2))
    user = explore(env, steps=110)
    assert user.has_picture and "A: RegularEncoder: silent" in user.text
    with pytest.raises(ValueError, match="none of its neurons has fired"):
        plot.episode(twin, 110)


def test_an_env_with_an_analog_encoder_keeps_its_untuned_input():
    pytest.importorskip("Box2D")
    env = spikeenv.GymEnvironment("LunarLander-v3", RepeatEncoder(2))
    user = explore(env, steps=4)
    assert user.panel._scene.responses[0].train.shape == (2, 8)
    assert_the_code_makes_the_spikes(user, env=env)


@pytest.mark.parametrize(
    "wrap",
    [
        gymnasium.wrappers.NormalizeObservation,
        lambda env: TransformObservation(env, lambda x: x * np.random.random(), None),
    ],
)
def test_the_code_says_so_if_an_env_does_not_replay(wrap, unmeasured):
    assert "does not replay" in explore(wrap(Ball()), RepeatEncoder(2)).code
    assert (
        "does not replay" in explore(spikeenv.GymEnvironment(wrap(Ball()), RepeatEncoder(2))).code
    )


def test_the_code_says_so_if_an_encoder_ignores_its_key():
    class Counting(Encoder):
        calls = itertools.count()

        def fire(self, frames, keys, steps):
            return torch.full((len(frames), len(steps), *frames.shape[1:]), next(self.calls) % 2)

    assert "draws without its key" in explore(Ball(), Counting(2)).code


@pytest.mark.parametrize("chart", ["population rate", "intervals"])
def test_two_encoders_charts_share_their_scales(chart, monkeypatch, unmeasured):
    user, axes, draw = explore(Ball(), [NOISY, RegularEncoder(20)]), [], CHARTS[chart]
    monkeypatch.setitem(
        CHARTS, chart, lambda *given, **options: axes.append(draw(*given, **options))
    )
    user["chart"] = chart
    a, b = axes
    assert (a.get_xlim(), a.get_ylim()) == (b.get_xlim(), b.get_ylim())
    assert all(ax.dataLim.x1 <= a.get_xlim()[1] and ax.dataLim.y1 <= a.get_ylim()[1] for ax in axes)


def test_an_encoder_with_no_literal_is_reached_through_its_variable():
    @dataclass(frozen=True)
    class Holding(AboveEncoder):
        table: object = None

    notebook = {"plot": plot, "mine": Holding(3, table=np.ones(2))}
    user = User(eval("plot.explorer('CartPole-v1', mine, steps=3)", notebook))
    user["level"] = "0.5"
    assert "dataclasses.replace(mine, level=0.5)" in user.code
    assert_the_code_makes_the_spikes(user, **notebook)


def test_the_signed_presets_work_on_atari_and_the_users_env_is_unharmed():
    env, twin = (spikeenv.GymEnvironment("ALE/Pong-v5", RegularEncoder(2)) for _ in range(2))
    user = explore(env, steps=3)
    assert {"rgb80", "ram"} < set(user["preprocess"].options)
    assert "bindsnet" not in user["preprocess"].options
    user["preprocess"] = "ram"
    for one in (env, twin):
        one.reset(seed=1)
    assert all(torch.equal(env.step(2)[0], twin.step(2)[0]) for _ in range(20))
    assert_the_code_makes_the_spikes(user, env=env)


def test_encoders_that_cannot_take_the_frames_are_held_back_with_the_reason():
    game = Sampled(Box(-np.inf, np.inf, (2,)))
    user = explore(game, NOISY)
    assert user["preprocess"].value == "fit"
    user["preprocess"] = "auto"
    assert user["encoder A"].options == ("Repeat",) and user.has_picture
    assert "Poisson needs frames in [0, 1], so this is Repeat." in user.text
    user["preprocess"] = "fit"
    assert user["encoder A"].value == "Poisson"


def test_an_env_opens_with_its_own_options_under_the_notebooks_name_for_it():
    options = {"history_length": 1, "max_prob": 0.5, "time_first": True}
    notebook = {"plot": plot, "mine": spikeenv.GymEnvironment(Ball(), NOISY, **options)}
    user = User(eval("plot.explorer(mine, steps=14)", notebook))
    user["step"] = 13
    assert "mine.reset(seed=0)" in user.code and user.lit(INPUT, 128).sum() == 1
    for stage in ("its own", "none", "Trail"):
        user["temporal"] = stage
        assert_the_code_makes_the_spikes(user, **notebook)
    user.drag((INPUT[0] + 45, INPUT[1] + 45))
    for chart in user["chart"].options[:2]:
        user["chart"] = chart
        assert_the_code_makes_the_spikes(user, draw=True, **notebook)


def test_a_recording_opens_at_any_episode(tmp_path):
    pytest.importorskip("h5py")
    path = tmp_path / 'a "<b>".h5'
    user = explore(spikeenv.record(Ball(), path, NOISY, episodes=3, history_length=1))
    user["from episode"] = 1
    user["step"] = 10
    assert user.image.words.startswith("step 10, episode 2") and "<b>" not in user.markup
    assert "This frame is blank" in user.text
    user["step"], user["temporal"] = 5, "FrameStack"
    assert_the_code_makes_the_spikes(user)


def test_it_opens_on_motion_marks_episodes_and_explains_a_blank_frame(unmeasured):
    user = explore(Ball(), NOISY, steps=11)
    assert 3 <= user["step"].value <= 8
    user["step"] = 4
    is_red = (user.pixels[10, 336:868] == (200, 30, 30)).all(-1)
    assert set((np.flatnonzero(is_red) + 1) * 12 // 532) == {0, 9}
    user.drag((336 + 532 * 9.5 / 12, 15))
    assert user.image.words.startswith("step 9, episode 1 begins")
    user["temporal"] = "DeltaHistory"
    assert "blank" not in user.text
    user["step"] = 2
    assert "This frame is blank" in user.text


def test_a_users_encoder_gets_controls_and_its_errors_replace_the_picture():
    user = explore("CartPole-v1", AboveEncoder(10), steps=1)
    assert "; 40 spikes" in user.image.words and "spikeenv-error" not in user.markup
    user["level"] = "13"
    assert re.search(r"KeyError: '<i>unlucky'\nRaised in AboveEncoder.fire, line \d+", user.text)
    assert "<i>" not in user.markup and "spikeenv-code" not in user.markup
    assert not user.has_picture and user["Save picture"].disabled
    user["level"] = "1"
    assert user.has_picture and "; 0 spikes" in user.image.words
    assert_the_code_makes_the_spikes(user)


def test_a_wrong_setting_is_shown_as_text_and_can_be_corrected(unmeasured):
    user = explore(Ball(), NOISY)
    user["max_rate"] = "<i>"
    assert user.text.strip() == "TypeError: max_rate must be a number, got '<i>'."
    assert "<i>" not in user.markup and not user.has_picture
    user["max_rate"] = ""
    assert repr(PoissonEncoder(10)) in user.code and user.has_picture


def test_long_work_says_so_and_dims_the_old_picture():
    user, said = explore("CartPole-v1", NOISY), []
    user.places[0].observe(lambda change: said.append(change.new), "value")
    user["game"] = "MountainCar-v0"
    dimmed = [plain(markup).strip() for markup in said if "spikeenv-stale" in markup]
    assert dimmed[:2] == ["Opening…", "Playing…"]
    assert "Measuring A: PoissonEncoder…" in said[-2] and "spikeenv-working" not in said[-1]


def test_saving_the_picture_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("explorer-1.png").write_text("mine")
    user = explore(Ball(), NOISY)
    user["Save picture"].click()
    assert Path("explorer-1.png").read_text() == "mine"
    assert Path("explorer-2.png").read_bytes() == user.image.png and "explorer-2.png" in user.text


def test_the_words_that_a_notebook_keeps_stay_text():
    assert "&quot;&gt;&lt;b&gt;" in still(b"png", '"><b>')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": 3}, "env must be an id"),
        ({"env": "CartPol-v1"}, "CartPole"),
        ({"encoder": "Poisson"}, "encoder must be an Encoder"),
        ({"encoder": [NOISY] * 3}, "or a list of two"),
        ({"steps": 2001}, "at most 2000"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError, gymnasium.error.Error), match=message):
        plot.explorer(**arguments)


@pytest.mark.parametrize("package", ["ipywidgets", "anywidget"])
def test_without_the_extra_the_error_says_what_to_install(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"{package}.*pip install .\.\[notebooks\]"):
        plot.explorer()


def test_a_click_picks_all_the_rows_that_its_pixel_pools():
    area = Area(0, 0, 10, 200)
    assert area.cells_between((0, 3), (0, 3), "rows", 6400) == (96, 128)
    assert area.cells_between((0, 199), (0, 500), "rows", 6400) == (6368, 6400)
    assert area.cells_between((0, 49), (0, 49), "rows", 4) == (0, 1)


def test_a_recorded_stack_of_three_is_no_colour_picture_and_claims_no_all_clear(tmp_path):
    pytest.importorskip("h5py")
    user = explore(spikeenv.record(Ball(), tmp_path / "r.h5", episodes=1, temporal=FrameStack(3)))
    assert not user.panel._scene.clip.frames.neurons.is_colour
    assert "nothing is diagnosed" in user.text and "nothing is silent" not in user.text


def test_the_code_spells_a_temporal_list_and_an_infinite_setting():
    stages = [FramePool(2), FrameDifference()]
    env = spikeenv.GymEnvironment("CartPole-v1", AboveEncoder(3), temporal=stages)
    user = explore(env)
    user["preprocess"], user["level"] = "auto", "-inf"
    assert f"temporal={stages}" in user.code
    assert_the_code_makes_the_spikes(user, env=env)


def test_a_threshold_is_one_number_or_one_for_each_element(unmeasured):
    stage = StepForward([0.01, 0.02, 0.03, 0.04])
    user = explore(spikeenv.GymEnvironment("CartPole-v1", RegularEncoder(2), temporal=stage))
    user["threshold"] = "0.1"
    assert user.panel._scene.clip.temporal == StepForward(0.1)
    user["temporal"] = "StepForward"
    user["threshold"] = "0.1, 0.2, 0.1, 0.2"
    assert user.panel._scene.clip.temporal.threshold == (0.1, 0.2, 0.1, 0.2)


def test_an_encoder_that_cannot_be_remade_has_no_controls():
    class Fixed(AboveEncoder):
        def __init__(self, gain):
            super().__init__(4, level=gain)

    user = explore(Ball(), Fixed(0.5))
    assert "spikeenv-error" not in user.markup and not user.panel._encoders[0].shown.controls
