"""`fit_stages` and `diagnose`, on the real MiniGrid, MinAtar, MuJoCo and Box2D."""

import functools
import warnings

import gymnasium
import minatar.gym
import minigrid
import numpy as np
import pytest
from gymnasium import spaces

import spikeenv
from spikeenv import GymEnvironment, SpikeWarning, preprocess
from spikeenv._cli import main
from spikeenv.encoders import PoissonEncoder, RegularEncoder
from spikeenv.preprocess import Axes, OneHot, Population, Rescale
from spikeenv.temporal import FrameDifference, FrameStack, StepForward
from tests.analysis.decoding import linear_decoder, played
from tests.envs.test_observations import warnings_of
from tests.fakes import Sampled, Scripted

gymnasium.register_envs(minigrid)
if "MinAtar/Breakout-v1" not in gymnasium.registry:
    minatar.gym.register_envs()

REGULAR = RegularEncoder(8)
DOOR_KEY, LANDER = "MiniGrid-DoorKey-5x5-v0", "LunarLander-v3"
fit_stages = functools.partial(spikeenv.fit_stages, progress=False)
diagnose = functools.partial(spikeenv.diagnose, progress=False)
pytestmark = pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")


def cartpole_with_picture():
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    env.unwrapped.screen_width, env.unwrapped.screen_height = 120, 130
    return gymnasium.wrappers.AddRenderObservation(env, render_only=False)


def make(name):
    return cartpole_with_picture() if name == "picture" else gymnasium.make(name)


@functools.cache
def fitted(name):
    return fit_stages(make(name), steps=1500 if name in (LANDER, "Hopper-v5") else 400)


def fitted_env(name):
    return GymEnvironment(make(name), REGULAR, preprocess=fitted(name), keep_raw=True)


def recovered(pairs):
    """The estimates and the values of the second play, by a decoder fitted on the first."""
    (features, values), (other_features, other_values) = pairs
    return linear_decoder(features, values)(other_features), other_values


def typical_r2(estimates, values):
    varies = values.var(0) > 0
    return np.median(1 - np.square(estimates - values).mean(0)[varies] / values.var(0)[varies])


@pytest.mark.parametrize("name", [LANDER, "Hopper-v5"])
def test_vectors_are_recovered_from_the_spikes_of_other_episodes(name):
    plays = [played(fitted_env(name), 1000, seed) for seed in (1, 2)]
    assert typical_r2(*recovered((counts, np.array(raw)) for counts, raw in plays)) >= 0.95


def test_an_image_and_a_vector_are_both_recovered():
    env = fitted_env("picture")
    plays = [
        (env.split(counts), raw) for counts, raw in (played(env, 250, seed) for seed in (1, 2))
    ]
    states = ((parts["state"], np.array([o["state"] for o in raw])) for parts, raw in plays)
    assert typical_r2(*recovered(states)) >= 0.95
    assert plays[0][0]["pixels"].shape[1:] == (3, 130, 120)
    pixels = [
        (parts["pixels"], np.array([o["pixels"] for o in raw]).transpose(0, 3, 1, 2))
        for parts, raw in plays
    ]
    decode = linear_decoder(pixels[0][0][::10].reshape(-1, 1), pixels[0][1][::10].ravel())
    assert typical_r2(decode(pixels[1][0][..., None]), pixels[1][1]) >= 0.95


def test_minigrids_symbols_are_recovered_exactly():
    env, pairs = fitted_env(DOOR_KEY), []
    for counts, raw in (played(env, 400, seed) for seed in (1, 2)):
        parts, grids = env.split(counts), np.array([o["image"] for o in raw])
        assert parts["direction"].argmax(1).tolist() == [o["direction"] for o in raw]
        units = parts["image"].reshape(400, 3, 16, 7, 7).transpose(0, 3, 4, 1, 2)
        pairs.append((units.reshape(-1, 16), grids.ravel()))
    estimates, symbols = recovered(pairs)
    assert np.array_equal(estimates.round(), symbols)
    assert env.codec.record_size == (3 * 16 * 49 + 4 + 7) // 8


@pytest.mark.parametrize("name", ["MinAtar/Breakout-v1", "MinAtar/Seaquest-v1"])
def test_minatars_planes_are_recovered_exactly(name):
    counts, raw = played(fitted_env(name), 200, 1)
    assert np.array_equal(counts / 8, np.transpose(raw, (0, 3, 1, 2)))


@pytest.mark.parametrize("name", [LANDER, "Hopper-v5", DOOR_KEY, "MinAtar/Breakout-v1", "picture"])
def test_fitted_stages_pass_diagnose_and_the_watch_and_can_be_pasted(name):
    assert diagnose(fitted_env(name), steps=300, seed=7) == []
    assert warnings_of(fitted_env(name)) == []
    pasted = eval(repr(fitted(name)), {n: getattr(preprocess, n) for n in preprocess.__all__})
    assert pasted == fitted(name)


def test_the_seed_and_the_policy_decide_the_stages():
    fit = functools.partial(fit_stages, steps=300)
    assert (
        fit("CartPole-v1")
        == fit(lambda: gymnasium.make("CartPole-v1"))
        == fit(GymEnvironment("CartPole-v1"))
    )
    assert fit("CartPole-v1", seed=1) != fit("CartPole-v1")
    rescale, fields = fit("CartPole-v1", policy=lambda observation: 1, fields=6)
    assert (rescale.low[1] > -0.7, rescale.high[1] > 1.5, fields) == (True, True, Population(6))


def test_a_range_is_that_of_the_quantiles_with_a_margin_and_outliers_are_clipped():
    values = np.r_[np.linspace(0, 100, 1999), 1e6][:, None]
    env = Scripted(spaces.Box(-np.inf, np.inf, (1,), np.float64), values)
    rescale, _ = stages = fit_stages(env, steps=2000)
    assert rescale == Rescale([-25], [125])  # 0.1 to 99.95, and a quarter of that on each side
    assert GymEnvironment(env, preprocess=stages).process([[1e6]])[0, -1] == 1


@pytest.mark.parametrize(
    ("space", "observations", "expected"),
    [
        (spaces.Box(-1, 1, (2,), np.int8), [[-1, 0], [1, 0]], [OneHot(3, low=-1, clip=True)]),
        (spaces.Box(0, 255, (2,)), [[0, 3], [20, 1]], [OneHot(32, clip=True)]),
        (
            spaces.Box(0, 255, (9, 9, 3), np.uint8),
            np.full((2, 9, 9, 3), 0.5) * [[[[0]]], [[[1]]]],
            [Axes("HWC"), Rescale(0, 0.5)],
        ),
        (spaces.Box(0, 1, (8, 8, 20), bool), np.ones((1, 8, 8, 20), bool), [Axes("HWC")]),
        (spaces.Box(-5, 5, (1,)), [[2.0]], [Rescale([-5], [5]), Population(10)]),
        (
            spaces.Box(0, 255, (40, 40), np.uint8),
            np.uint8([[[0] * 40] * 40, [[9] * 40] * 40]),
            [Rescale(0, 9)],
        ),
        (spaces.Box(0.5, 10, (1,)), [[1], [10]], [OneHot(10, low=1, clip=True)]),
    ],
    ids=[
        "board",
        "symbols as floats",
        "stale bytes",
        "planes",
        "constant",
        "dim picture",
        "half bound",
    ],
)
def test_each_kind_of_value_gets_its_stages(space, observations, expected):
    assert fit_stages(Scripted(space, observations), steps=10) == expected


def test_a_symbol_beyond_the_room_lights_the_last_unit():
    assert OneHot(3, low=-1, clip=True)([-1, 7]).tolist() == [1, 0, 0, 0, 0, 1]


def test_atari_screens_keep_their_preset_and_parts_that_are_no_numbers_are_named():
    assert fit_stages("ALE/Pong-v5") == ["binary"]
    with pytest.warns(SpikeWarning, match=r"leaves out.*observation\['mission'\]"):
        assert set(fit_stages(DOOR_KEY, steps=5)) == {"direction", "image"}
    with pytest.raises(ValueError, match="no array of numbers"):
        fit_stages(Sampled(spaces.Text(3)))


def test_both_show_progress(capsys):
    spikeenv.diagnose(
        GymEnvironment("CartPole-v1", preprocess=spikeenv.fit_stages("CartPole-v1", steps=60)),
        steps=50,
    )
    printed = capsys.readouterr().err
    assert "fitting" in printed
    assert "diagnosing" in printed


def test_auto_is_too_coarse_for_lunar_lander_and_the_fix_is_its_row():
    (finding,) = diagnose(GymEnvironment(LANDER, REGULAR, preprocess="auto"))
    assert (finding.kind, finding.inputs[0]) == ("coarse", "observation[0]")
    assert finding.mend == 'preprocess="tuned"'
    assert finding.mend in str(finding)


def test_hoppers_outliers_go_silent_beyond_fixed_fields():
    finding, *_ = diagnose(GymEnvironment("Hopper-v5", REGULAR, preprocess=Population(10, -3, 3)))
    assert finding.kind == "silent"
    assert set(finding.inputs) <= {f"observation[{velocity}]" for velocity in range(5, 11)}


def test_minigrids_grid_is_silent_under_auto_and_the_env_says_so():
    env = GymEnvironment(DOOR_KEY, RegularEncoder(32), preprocess="auto")
    (warning,) = warnings_of(env)
    assert all(word in str(warning.message) for word in ("['image']", "fit_stages", "['mission']"))
    (finding,) = diagnose(env, steps=100)
    assert (finding.kind, finding.inputs, finding.figure) == (
        "silent",
        ("observation['image']",),
        1,
    )


def test_the_figures_equal_values_worked_out_by_hand():
    ramp = (np.arange(400) + 0.5) / 400
    observations = np.float32([ramp, ramp / 4, 1 + ramp, 2 * ramp, 0 * ramp]).T
    env = Scripted(spaces.Box(0, 2, (5,)), observations)
    found = diagnose(GymEnvironment(env, RegularEncoder(2), preprocess=Rescale(0, 1)), steps=400)
    assert [(f.kind, f.inputs, f.figure) for f in found] == [
        ("silent", ("observation[1]",), 1),
        ("saturated", ("observation[2]",), 1),
        ("clipped", ("observation[3]",), 0.5),
        ("coarse", ("observation[0]",), pytest.approx(1 - 1 / 2**2, abs=1e-3)),  # of two levels
    ]


def test_unused_one_hot_units_and_sparse_masks_are_no_fault():
    assert diagnose(GymEnvironment("Taxi-v4", REGULAR), steps=100) == []
    assert (
        diagnose(
            GymEnvironment("ALE/Breakout-v5", PoissonEncoder(100), history_length=2), steps=150
        )
        == []
    )


def test_where_stages_cannot_help_the_mend_is_the_encoder():
    env = GymEnvironment("Pendulum-v1", RegularEncoder(2), temporal=FrameDifference())
    assert {finding.mend for finding in diagnose(env)} == {
        "encoder=spikeenv.encoders.RegularEncoder(time=8)"
    }


def test_the_commands_fit_and_preview_prints_the_findings(tmp_path, capsys):
    preview = ["preview", "MountainCar-v0", "--steps", "200", "-o", str(tmp_path / "a.png")]
    assert main(preview) == 0
    assert "coarse: observation[0]" in capsys.readouterr().out
    assert main([*preview, "--preprocess", "fit"]) == 0
    printed = capsys.readouterr().out
    assert "preprocess=[Rescale(low=" in printed
    assert "nothing is silent" in printed
    with warnings.catch_warnings(action="ignore"):
        assert (
            main(["record", "CartPole-v1", "--preprocess", "fit", "-o", str(tmp_path / "a.h5")])
            == 0
        )
    assert spikeenv.Recording(tmp_path / "a.h5").codec.frame_space.shape == (40,)


@pytest.mark.parametrize(
    ("threshold", "kind", "better"), [(5, "silent", 0.5), (1e-5, "saturated", 1e-4)]
)
def test_a_change_codes_fault_is_mended_by_its_threshold(threshold, kind, better):
    env = GymEnvironment("MountainCar-v0", RegularEncoder(1), temporal=StepForward(threshold))
    (finding,) = diagnose(env, steps=190)
    assert (finding.kind, finding.mend) == (kind, f"temporal={StepForward(better)!r}")


def test_the_fix_names_the_id_only_where_that_gives_the_same_env():
    def fixes(env, **options):
        return {f.mend for f in diagnose(GymEnvironment(env, RegularEncoder(4), **options))}

    car, by_env = "MountainCar-v0", {"preprocess=spikeenv.fit_stages(env)"}
    assert fixes(car, temporal=FrameStack(2)) == {f"preprocess=spikeenv.fit_stages({car!r})"}
    assert fixes(car, env_kwargs={"goal_velocity": 0.01}) == by_env
    for name in car, LANDER:
        halved = gymnasium.wrappers.TransformObservation(make(name), lambda x: x / 2, None)
        assert fixes(halved) == by_env


def test_where_a_row_falls_short_the_fix_is_not_that_row():
    env = GymEnvironment(LANDER, REGULAR, env_kwargs={"gravity": -0.5})
    assert {finding.mend for finding in diagnose(env)} == {"preprocess=spikeenv.fit_stages(env)"}
    found = diagnose(GymEnvironment(LANDER, PoissonEncoder(8)), steps=200)
    assert {finding.mend for finding in found} == {
        "encoder=spikeenv.encoders.RegularEncoder(time=8)"
    }


def test_a_discrete_observation_is_one_value_under_auto_too():
    found = [
        diagnose(GymEnvironment("FrozenLake-v1", PoissonEncoder(16), preprocess=p))
        for p in ("auto", OneHot())
    ]
    assert [(f.kind, f.inputs) for f in found[0]] == [("coarse", ("observation",))]
    assert found[0][0].figure == pytest.approx(found[1][0].figure)


def scripted(observations):
    space = spaces.Box(-np.inf, np.inf, observations.shape[1:], observations.dtype)
    return Scripted(space, observations)


def spoiled(kind, wild):
    """200 observations in [0, 1], and the same with `wild` in one place."""
    random = np.random.default_rng(0)
    usual = random.random((200, 3) if kind in ("vector", "flag") else (200, 16, 16))
    if kind in ("flag", "sprite"):  # mostly 0
        usual = (0.5 + usual / 2) * (random.random(usual.shape) < 0.05)
    spoilt = usual.copy()
    spoilt.reshape(200, -1)[
        slice(None) if kind == "stuck pixel" else 70, slice(None) if kind == "flash" else 1
    ] = wild
    return usual, spoilt


KINDS = ["picture", "sprite", "stuck pixel", "flash", "vector", "flag"]


@pytest.mark.parametrize("wild", [1e6, -1e6, 1e300, np.inf])
@pytest.mark.parametrize("kind", KINDS)
def test_one_wild_value_decides_no_range(kind, wild):
    _, spoilt = spoiled(kind, wild)
    stages = fit_stages(scripted(spoilt), steps=200)
    assert np.min(stages[0].low) >= -0.6 and np.max(stages[0].high) <= 1.6
    assert np.max(stages[0].low) <= 0.01 and np.min(stages[0].high) >= 0.95
    env = GymEnvironment(scripted(spoilt.clip(-1e30, 1e30)), REGULAR, preprocess=stages)
    assert diagnose(env, steps=200) == []


@pytest.mark.parametrize("kind", KINDS)
def test_diagnose_judges_by_the_usual_values(kind):
    usual, spoilt = spoiled(kind, 1e6)
    high = 1e6 if usual.ndim > 2 else [1, 1e6, 1]
    env = GymEnvironment(scripted(spoilt), REGULAR, preprocess=Rescale(0, high))
    assert diagnose(env, steps=200)[0].kind == "silent"


def test_a_small_bright_object_or_a_rare_symbol_is_no_outlier():
    random = np.random.default_rng(0)
    pictures = random.random((100, 32, 32)) / 100
    pictures[np.arange(100), 5, random.integers(32, size=100)] = 1
    assert fit_stages(scripted(pictures), steps=100) == [Rescale(0, 1)]
    symbols = np.r_[np.arange(299) % 2, 25][:, None]
    assert fit_stages(Scripted(spaces.Box(0, 99, (1,), int), symbols), steps=300) == [
        OneHot(39, clip=True)
    ]


@pytest.mark.parametrize("shape", [(2,), (16, 16)], ids=str)
@pytest.mark.parametrize("value", [np.float32(1e30), -1e30, 1e17, 1e-40, np.float16(6e4)], ids=str)
def test_a_constant_of_any_size_gets_stages(value, shape):
    env = scripted(np.full((1, *shape), value))
    spiking = GymEnvironment(env, REGULAR, preprocess=fit_stages(env, steps=10))
    assert diagnose(spiking, steps=50) == []


@pytest.mark.parametrize("shape", [(2,), (16, 16)], ids=str)
@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_a_part_with_no_finite_range_is_refused_by_name(value, shape):
    space = spaces.Dict(depth=spaces.Box(-np.inf, np.inf, shape, np.float64))
    with pytest.raises(ValueError, match=r"observation\['depth'\] has no range"):
        fit_stages(Scripted(space, [{"depth": np.full(shape, value)}]), steps=10)


@pytest.mark.parametrize("kind", ["vector", "picture"])
@pytest.mark.parametrize("size", [1e-30, 1e-13, 1e13, 1e30])
def test_the_unit_of_a_value_changes_no_finding(size, kind):
    env = scripted(spoiled(kind, 0)[0] * size + size / 3)
    stages = fit_stages(env, steps=200)
    assert diagnose(GymEnvironment(env, preprocess=None), steps=200) == []
    assert diagnose(GymEnvironment(env, REGULAR, preprocess=stages), steps=200) == []
    two_levels = GymEnvironment(env, RegularEncoder(2), preprocess=Rescale(size / 3, size * 4 / 3))
    (finding,) = diagnose(two_levels, steps=200)
    assert finding.figure == pytest.approx(0.75, abs=0.04)


def test_a_finding_on_a_large_part_says_how_many_values_it_is_about():
    observations = np.random.default_rng(0).random((100, 50)) * ([0] * 10 + [0.1] * 15 + [1] * 25)
    env = GymEnvironment(scripted(observations), REGULAR, preprocess=Rescale(0, 1))
    (finding,) = diagnose(env, steps=100)
    assert str(finding).startswith("silent: 15 of 40 changing values in observation (the typical")


def test_fitting_gives_the_policy_the_observation_and_seeds_an_env_that_draws_globally():
    seen = []
    env = scripted(np.arange(4.0)[:, None])
    fit_stages(env, steps=4, policy=lambda observation, info: seen.append(observation[0]) or 0)
    assert seen == [0, 1, 2]
    noisy = gymnasium.wrappers.TransformObservation(env, lambda x: x + np.random.rand(), None)
    assert fit_stages(noisy, steps=20) == fit_stages(noisy, steps=20)


def test_an_observation_of_another_shape_is_refused_by_name():
    env = Scripted(spaces.Dict(speed=spaces.Box(0, 1, (2,))), [{"speed": np.zeros(3)}])
    with pytest.raises(ValueError, match=r"observation\['speed'\] has shape \(3,\)"):
        fit_stages(env, steps=4)


def test_a_default_env_that_would_refuse_to_go_on_can_be_diagnosed_and_fitted():
    def faint():
        symbols = np.uint8(np.arange(6)[:, None])
        return GymEnvironment(Scripted(spaces.Box(0, 255, (1,), np.uint8), symbols), REGULAR)

    with pytest.raises(ValueError, match="none of its neurons has fired"):
        played_on = faint()
        played_on.reset()
        for _ in range(100):
            played_on.step(0)
    with pytest.warns(SpikeWarning, match="none of its neurons has fired"):
        assert [finding.kind for finding in diagnose(faint(), steps=150)] == ["silent"]
    assert fit_stages(faint(), steps=150) == [OneHot(16, clip=True)]


def test_a_pictures_channels_in_other_units_get_their_own_ranges():
    colour_and_depth = np.random.default_rng(0).random((20, 16, 16, 2)) * [1, 1000]
    env = Scripted(spaces.Box(0, np.inf, (16, 16, 2), np.float64), colour_and_depth)
    assert fit_stages(env, steps=20) == [Axes("HWC"), Rescale((0, 0), (1, 1000))]


def test_a_silent_channel_is_found_beside_one_in_larger_units():
    pictures = np.random.default_rng(0).random((60, 2, 8, 8)) * [[[1]], [[1000]]]
    game = Scripted(spaces.Box(0, 1000, (2, 8, 8)), pictures.astype("f"))
    env = spikeenv.GymEnvironment(game, spikeenv.encoders.RegularEncoder(8), preprocess="auto")
    assert [found.kind for found in spikeenv.diagnose(env, steps=60, progress=False)] == ["silent"]
