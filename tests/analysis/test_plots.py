import io
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image, ImageSequence

import spikeenv
from spikeenv import plot
from spikeenv.encoders import PoissonEncoder, RegularEncoder, RepeatEncoder
from spikeenv.plot._animation import Animation, animation_of
from spikeenv.plot._frame_panel import FIRING, HAS_FIRED
from spikeenv.preprocess import Population, SplitSign
from spikeenv.temporal import FrameDifference, FrameStack
from tests.fakes import Scripted

PLOTS = [plot.raster, plot.rate_map, plot.population_rate, plot.interval_histogram]
# B = T = 4, so no shape tells the layout. Row 1: neuron 0 at steps 0, 1, 3 and neuron 5 at step 1.
SPIKES = torch.zeros(4, 4, 1, 2, 3)
SPIKES[1, [0, 1, 3], 0, 0, 0] = SPIKES[1, 1, 0, 1, 2] = 1


def pictures(animation):
    gif = Image.open(io.BytesIO(animation.gif))
    return [np.array(picture.convert("RGB")) for picture in ImageSequence.Iterator(gif)]


@pytest.mark.parametrize(
    ("spikes", "layout", "row"),
    [(SPIKES, "BT", 1), (SPIKES.transpose(0, 1), "TB", 1), (SPIKES[1].numpy(), "T", 0)],
)
def test_what_is_drawn_in_each_layout(spikes, layout, row):
    raster, rates, population, gaps = (draw(spikes, layout, row=row, dt=0.5) for draw in PLOTS)
    assert raster.lines[0].get_xydata().tolist() == [[0, 0], [0.5, 0], [0.5, 5], [1.5, 0]]
    assert rates.images[0].get_array().tolist() == [[1500, 0, 0], [0, 0, 500]]
    np.testing.assert_allclose(population.lines[0].get_ydata(), np.array([1, 2, 0, 1]) * 2000 / 6)
    counts, edges, _ = gaps.patches[0].get_data()
    assert (counts.tolist(), edges.tolist()) == ([1, 1], [0.25, 0.75, 1.25])
    assert (raster.get_xlabel(), gaps.get_xlabel()) == ("time (ms)", "interval (ms)")
    assert "(Hz)" in population.get_ylabel() and "(Hz)" in rates.child_axes[0].get_ylabel()


@pytest.mark.parametrize("draw", PLOTS)
@pytest.mark.parametrize("shape", [(1,), (5, 4), (5, 2, 3, 8, 8)])
def test_silence_of_any_shape_is_drawn_on_the_given_axes(draw, shape):
    ax = Figure(figsize=(2, 2)).add_subplot()
    assert draw(np.zeros(shape), "T", ax=ax) is ax and not pyplot.get_fignums()
    assert ax.get_xlabel()
    if draw is not plot.raster and not ax.images:  # the others have a rate or a count going up
        assert ax.get_ylim()[0] == 0 < ax.get_ylim()[1]


@pytest.mark.parametrize("draw", PLOTS)
def test_the_layout_is_never_guessed(draw):
    with pytest.raises(TypeError, match="layout"):
        draw(SPIKES)
    with pytest.raises(ValueError, match="there are 4 rows"):
        draw(SPIKES, "BT", row=4)


def test_a_region_shows_its_neurons_alone_and_says_where_they_are():
    ax = plot.raster(SPIKES, "BT", row=1, region=(1, None, 1, 3))
    assert ax.lines[0].get_xydata().tolist() == [[1, 1]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["(1, 1)", "(1, 2)"]
    ax = plot.raster(SPIKES[1].flatten(1), "T", region=[0, 1])
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [1, 0], [3, 0]]


@pytest.mark.parametrize("region", [(0, 1), (1, 1, 0, 3), (0, 3, 0, 3), (-1, 2, 0, 3), "0123"])
def test_a_wrong_region_is_refused_before_a_figure_is_made(region):
    with pytest.raises(ValueError, match="region"):
        plot.raster(SPIKES, "BT", region=region)
    assert not pyplot.get_fignums()


def test_a_window_lights_each_neuron_in_its_place_at_its_time():
    shown = pictures(plot.window(SPIKES.transpose(0, 1), "TB", row=1, dt=0.5))
    colours = {"fires": FIRING, "fired": HAS_FIRED, "dark": (0, 0, 0)}

    def state(pixel):
        return min(colours, key=lambda name: np.abs(pixel.astype(int) - colours[name]).sum())

    first, last = (80, 60), (170, 245)  # the middles of neurons 0 and 5
    assert [state(picture[first]) for picture in shown] == ["fires", "fires", "fired", "fires"]
    assert [state(picture[last]) for picture in shown] == ["dark", "fires", "fired", "fired"]


def test_a_lone_spike_among_many_neurons_is_a_black_mark():
    spikes = np.zeros((2, 80, 80), bool)
    spikes[1, 40, 0] = True
    raster = pictures(plot.window(spikes, "T"))[0][36:272, 420:738]
    assert set(np.nonzero(raster.max(-1) < 32)[0] + 2) == {120, 121}


def test_a_window_refuses_what_it_cannot_draw():
    with pytest.raises(ValueError, match="at most 2000 time steps"):
        plot.window(np.zeros((2001, 1)), "T")
    with pytest.raises(ValueError, match="NaN"):
        plot.window(np.full((2, 1), np.nan), "T")


def test_a_million_spikes_become_a_small_image_of_their_rates():
    spikes = np.zeros((200, 10_240), bool)
    spikes[:, :5120] = True
    spikes[7, -1] = True
    ax = plot.raster(spikes, "T")
    shade = ax.images[0].get_array()
    rows = len(shade)
    ax.figure.draw_without_rendering()
    assert not ax.lines and shade.shape[1] == 200 and 100 < rows <= ax.bbox.height
    assert shade[: rows // 2].min() == 1
    assert shade[rows // 2 + 1 :].sum() == shade[-1, 7] == pytest.approx(rows / 10_240, rel=0.02)


def test_analog_values_are_shaded_and_not_counted():
    values = RepeatEncoder(3)(torch.tensor([-1.0, 0.5]))
    assert plot.raster(values, "T").images[0].get_array().tolist() == [[-1] * 3, [0.5] * 3]
    with pytest.raises(ValueError, match="spikes != 0"):
        plot.rate_map(values, "T")


def test_stages_run_from_the_screen_to_the_spikes_that_the_env_gave():
    options = {"temporal": FrameDifference(), "time_first": True, "dtype": torch.bfloat16}
    env = spikeenv.GymEnvironment("ALE/Breakout-v5", PoissonEncoder(30), keep_raw=True, **options)
    env.reset(seed=0)
    for _ in range(8):
        spikes, *_, info = env.step(1)
    first, *_, temporal, last = plot.stages(env)
    assert (first.images[0].get_array() == info["raw_obs"]).all()
    assert temporal.get_title() == "FrameDifference\n2x80x80"
    assert last.lines[0].get_xydata().tolist() == spikes.reshape(30, -1).nonzero().tolist() != []


def test_a_faint_stage_is_drawn_faint_with_its_scale_and_its_channels_names():
    frames = [np.full((1, 4, 4), value, np.float32) for value in (0, 0.14)]
    game = Scripted(Box(0, 1, (1, 4, 4)), frames)
    env = spikeenv.GymEnvironment(game, RegularEncoder(8), temporal=FrameDifference())
    env.reset(seed=0)
    env.step(0)
    panel = plot.stages(env)[-2]
    assert panel.images[0].get_array()[0, [0, -1], 0].tolist() == [round(0.14 * 255), 0]
    assert panel.get_xlabel() == "ON | OFF\nrange 0 to 1, peak 0.14"


def test_a_part_that_is_a_picture_is_drawn_as_one():
    view = np.eye(4, dtype=np.float32)[None]
    space = Dict(speed=Box(0, 1, (1,)), view=Box(0, 1, view.shape))
    game = Scripted(space, [{"speed": np.zeros(1, np.float32), "view": view}] * 2)
    env = spikeenv.GymEnvironment(game, RegularEncoder(2), preprocess=dict.fromkeys(space, "auto"))
    (picture,) = pictures(plot.episode(env, 1))
    assert ((picture[58:268:60, 42:252:60, 0] > 128) == view[0]).all()
    assert (plot.stages(env)[-2].images[0].get_array()[..., 0] == 255 * view[0]).all()


def test_no_label_is_cut_off():
    env = spikeenv.GymEnvironment(
        "CartPole-v1", RegularEncoder(8), preprocess=["auto", Population(3), SplitSign()]
    )
    env.reset(seed=0)
    crowded = torch.ones(1, 9, 2, 40, 40)
    drawn = [plot.stages(env)[0], plot.raster(crowded, "BT", region=(0, 30, 0, 30))]
    for ax in [*drawn, *(draw(crowded, "BT") for draw in PLOTS)]:
        ax.figure.draw_without_rendering()
        used = ax.figure.get_tightbbox()
        assert (used.min >= 0).all() and (used.max <= ax.figure.get_size_inches()).all()


@pytest.mark.parametrize("game", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_other_kinds_of_observation(game):
    env = spikeenv.SpikeObservation(game, RegularEncoder(4), temporal=FrameStack(2, axis="new"))
    assert pictures(plot.episode(env, 1))
    figure = Figure()
    kept, given = figure.subplots(2)
    panels = plot.stages(env, ax=given)
    assert figure.axes == [kept, *panels] and len(panels) >= 3


@pytest.mark.parametrize("fps", [0.3, 15, 35, 49.9, 50])
def test_a_gif_keeps_to_the_asked_rate(fps):
    shades = (Image.new("RGB", (1, 1), (255 * (i % 2), 0, 0)) for i in range(70))
    gif = io.BytesIO(animation_of(shades, fps).gif)
    delays = [picture.info["duration"] for picture in ImageSequence.Iterator(Image.open(gif))]
    np.testing.assert_allclose(np.cumsum(delays), np.arange(1, 71) * 1000 / fps, rtol=0, atol=5)
    assert min(delays) >= 20  # browsers slow a shorter delay down


def test_an_episode_plays_inline_and_saves(tmp_path):
    env, actions = spikeenv.GymEnvironment("CartPole-v1", RegularEncoder(8)), []
    animation = plot.episode(env, 14, policy=lambda spikes: actions.append(1) or 1, fps=20)
    shown = pictures(animation)
    assert len(shown) == 14 and len(actions) == 12  # one reset came between
    later = pictures(plot.episode(env, 1, start=5, policy=lambda spikes: 1))
    assert np.abs(later[0].astype(int) - shown[5]).mean() < 0.2
    animation.save(str(tmp_path / "play.gif"))
    assert Image.open(tmp_path / "play.gif").info["duration"] == 50
    assert 'src="data:image/gif;base64,R0lGOD' in animation._repr_html_()
    with pytest.raises(ValueError, match=r"must end in \.gif"):
        animation.save(tmp_path / "play.mp4")
    with pytest.raises(TypeError, match="GymEnvironment"):
        plot.episode("CartPole-v1")


def test_an_animation_replaces_a_gif_and_no_other_file(tmp_path):
    path = tmp_path / "play.gif"
    for content in (b"GIF89a, first", b"GIF89a, second"):
        Animation(content).save(path)
        assert path.read_bytes() == content
    path.write_text("my notes")
    with pytest.raises(FileExistsError, match="another name"):
        Animation(content).save(path)
    assert path.read_text() == "my notes"


def test_a_recording_looks_like_the_game_that_it_holds(tmp_path):
    pytest.importorskip("h5py")
    env = spikeenv.GymEnvironment("CartPole-v1", PoissonEncoder(20))
    live = plot.episode(env, 4, policy=lambda spikes: 0)
    recording = spikeenv.record(env, tmp_path / "r.h5", episodes=1, policy=lambda spikes: 0)
    spikes = np.s_[:, -270:]  # a recording does not know the values' names
    for one, other in zip(pictures(plot.episode(recording, 4)), pictures(live), strict=True):
        assert ((one[spikes] < 128) == (other[spikes] < 128))[:270].all()
    with pytest.raises(ValueError, match="the recording has"):
        plot.episode(recording, start=500)


def test_the_other_plots_say_what_to_give_in_place_of_a_recording():
    pytest.importorskip("h5py")
    recording = spikeenv.Recording(Path(__file__).parents[1] / "recording/stored/floats.h5")
    calls = [partial(draw, given, "T") for draw in PLOTS for given in (recording, recording[0])]
    for call in calls:
        with pytest.raises(TypeError, match=r"recording\[i\]\['spikes'\]"):
            call()
