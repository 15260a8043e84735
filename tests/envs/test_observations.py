"""Observations as third-party envs really give them: in parts, misdeclared, or in another API."""

import re
import sys
import types
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import spikeenv
from spikeenv import BatchedEnvironment, EpisodeRules, GymEnvironment, SpikeWarning, record
from spikeenv.encoders import PoissonEncoder, RegularEncoder
from spikeenv.preprocess import Axes, Grayscale, OneHot, Population, Rescale
from spikeenv.temporal import FrameDifference, FrameStack
from tests.fakes import Sampled, Scripted

REGULAR = RegularEncoder(8)
PICTURE, GOAL = spaces.Box(0, 255, (6, 5, 3), np.uint8), spaces.Box(-2, 2, (2,))


class Custom(spaces.Space):
    def contains(self, x):
        return True


NESTED = spaces.Dict(
    image=PICTURE,
    more=spaces.Tuple([GOAL, spaces.Discrete(3), spaces.Text(5)]),
    unused=spaces.Discrete(9),
)
BY_PART = {"more": {1: "auto", 0: Population(3)}, "image": [Grayscale(), Rescale()]}


def first_frame(space, observation, **options):
    return GymEnvironment(Scripted(space, [observation]), **options).reset()[1]["delta_obs"]


def test_each_part_gets_its_own_stages_and_comes_back_in_its_own_shape():
    env = GymEnvironment(Sampled(NESTED), REGULAR, preprocess=BY_PART, keep_raw=True)
    spikes, info = env.reset(seed=0)
    frames, trains, raw = env.split(info["delta_obs"]), env.split(spikes), info["raw_obs"]
    assert env.frame_space.shape == (30 + 6 + 3,)
    assert np.array_equal(frames["image"], Rescale()(Grayscale()(raw["image"].transpose(2, 0, 1))))
    assert np.array_equal(frames["more"][0], Population(3, -2, 2)(raw["more"][0]))
    assert frames["more"][1].tolist() == np.eye(3)[raw["more"][1]].tolist()
    assert trains["image"].equal(REGULAR(frames["image"])[None])
    trains["more"][1].fill_(7)
    assert (spikes == 7).sum() == 8 * 3  # they are views


def test_split_follows_auto_later_stages_and_stacks():
    space = spaces.Dict(goal=GOAL, image=PICTURE)
    env = GymEnvironment(Sampled(space), keep_raw=True, temporal=FrameStack(2))
    info = env.reset(seed=0)[1]
    assert env.split(info["gym_obs"])["image"] == pytest.approx(info["raw_obs"]["image"] / 255)
    assert env.split(info["delta_obs"])["image"].shape == (2, 6, 5, 3)
    env = GymEnvironment(Sampled(space), preprocess=["auto", Population(4)], keep_raw=True)
    info = env.reset(seed=0)[1]
    expected = Population(4, -2, 2)(info["raw_obs"]["goal"])
    assert env.split(info["delta_obs"])["goal"] == pytest.approx(expected, abs=1e-5)


def test_parts_of_0_and_1_pack_into_bits():
    space = spaces.Dict(a=spaces.MultiBinary((4, 5)), b=spaces.Discrete(4))
    env = GymEnvironment(Sampled(space), preprocess={"a": None, "b": OneHot()})
    frames = env.reset(seed=0)[1]["delta_obs"][None]
    assert env.codec.record_size == 3
    assert np.array_equal(env.unpack(env.pack(frames)), frames)


@pytest.mark.parametrize("parallel", [False, 2])
def test_parts_in_batches_checkpoints_and_recordings(parallel, tmp_path):
    options = {"encoder": PoissonEncoder(4), "preprocess": BY_PART}
    single = GymEnvironment(Sampled(NESTED), **options)
    with BatchedEnvironment(partial(Sampled, NESTED), 2, parallel=parallel, **options) as envs:
        assert envs.reset(seed=3)[0][1:].equal(single.reset(seed=4)[0])
        state, expected = envs.state_dict(), single.step(0)[0]
        assert envs.step([0, 0])[0][1:].equal(expected)
        envs.load_state_dict(state)
        assert envs.step([0, 0])[0][1:].equal(expected)
    recording = record(single, tmp_path / "parts.h5", episodes=1, seed=4, max_steps=2)
    assert recording[1]["spikes"].equal(expected[0])


def test_custom_and_text_parts_never_crash():
    space = spaces.Dict(odd=Custom(), text=spaces.Text(3, charset="ab"), x=GOAL)
    observation = {"odd": object(), "text": "b?aaa", "x": np.float32([0, 2])}
    with pytest.warns(SpikeWarning, match=r"observation\['text'\] is 'b\?aaa'"):
        assert first_frame(space, observation, preprocess="auto").tolist() == [0.5, 1, 0, 0.5, 1]
    assert first_frame(space, observation, preprocess=lambda o: o["x"]).tolist() == [0, 2]
    with pytest.raises(ValueError, match=r"no fixed size\. Give preprocess a function"):
        first_frame(Custom(), None)


@pytest.mark.parametrize(
    ("order", "shape", "to_chw"),
    [
        ("HWC", (8, 8, 20), lambda x: x.transpose(2, 0, 1)),
        ("chw", (20, 8, 8), lambda x: x),
        ("SHWC", (2, 4, 5, 3), lambda x: np.concatenate([f.transpose(2, 0, 1) for f in x])),
        (
            "HWCS",
            (4, 5, 3, 2),
            lambda x: np.concatenate([x[..., s].transpose(2, 0, 1) for s in (0, 1)]),
        ),
        ("WH", (4, 5), lambda x: x.T[None]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_axes_replace_the_guess(order, shape, to_chw):
    board = np.random.default_rng(0).random(shape, np.float32)
    frame = first_frame(spaces.Box(0, 1, shape), board, preprocess=[Axes(order), "auto"])
    assert np.array_equal(frame, to_chw(board))


def test_a_list_is_read_as_an_array():
    assert first_frame(GOAL, [-1, 2.0]).tolist() == [0.25, 1]
    assert first_frame(GOAL, [0, 2], preprocess=Population(2)).max() == 1


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("in_dict", [False, True])
def test_a_narrow_range_far_from_zero_keeps_its_detail(dtype, in_dict):
    space = spaces.Box(1_700_000_000, 1_700_000_060, (3,), dtype)
    times = np.array([0, 15, 60], dtype) + 1_700_000_000
    frame = first_frame(*((spaces.Dict(t=space), {"t": times}) if in_dict else (space, times)))
    assert frame.tolist() == [0, 0.25, 1]


GOOD = {"goal": np.zeros(2, np.float32), "cell": 1}


@pytest.mark.parametrize("preprocess", ["auto", {"goal": "auto", "cell": "auto"}], ids=str)
@pytest.mark.parametrize("rows", [None, 3])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({**GOOD, "cell": -1}, r"observation\['cell'\] is -1, which is not in Discrete\(4\)"),
        ({**GOOD, "cell": 4}, r"observation\['cell'\] is 4"),
        ({**GOOD, "goal": np.zeros(3)}, r"observation\['goal'\] has shape \(3,\), but \(2,\)"),
        ({**GOOD, "goal": None}, r"observation\['goal'\] is None"),
        ({**GOOD, "goal": [0, np.nan]}, r"In observation\['goal'\].*got NaN"),
        ({"cell": 1}, r"observation\['goal'\] is missing"),
    ],
)
@pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")
def test_the_first_bad_observation_is_refused_by_its_part(bad, message, rows, preprocess):
    space = spaces.Dict(goal=GOAL, cell=spaces.Discrete(4))
    make = partial(Scripted, space, [GOOD] * 110 + [bad])
    options = {"encoder": REGULAR, "preprocess": preprocess}
    env = BatchedEnvironment(make, rows, **options) if rows else GymEnvironment(make(), **options)
    env.reset()
    for _ in range(109):  # beyond the checks of the first 100
        env.step([0] * rows if rows else 0)
    with pytest.raises(ValueError, match=message):
        env.step([0] * rows if rows else 0)
    assert env.reset()[0].any()


@pytest.mark.parametrize(
    ("space", "preprocess", "message"),
    [
        (NESTED, {"imag": "auto"}, "no part 'imag'.*Did you mean 'image'"),
        (NESTED, {}, "would drop every part"),
        (NESTED, {"more": {0: None}}, r"preprocess\['more'\].*preprocess\[0\] gives \[-2, 2\]"),
        (NESTED, {"more": {0: Grayscale()}}, r"In preprocess\['more'\].*needs an image"),
        (GOAL, {"x": "auto"}, "picks the parts of a Dict or Tuple"),
        (GOAL, Axes("HWC"), r"names 3 axes, but the observation has shape \(2,\)"),
        (PICTURE, ["auto", Axes("HWC")], "Put it first"),
        (GOAL, "fit", "spikeenv.fit_stages"),
    ],
)
def test_a_wrong_preprocess_is_refused_by_name(space, preprocess, message):
    with pytest.raises(ValueError, match=message):
        GymEnvironment(Sampled(space), REGULAR, preprocess=preprocess)


@pytest.mark.parametrize("reward", [np.array([2.5]), torch.tensor([2.5]), [2.5], np.float32(2.5)])
def test_a_reward_in_any_wrapping_is_its_number(reward):
    env = GymEnvironment(Scripted(GOAL, [[0, 0]], reward), episode=EpisodeRules(frameskip=2))
    env.reset()
    assert env.step(0)[1] == 5


def test_several_rewards_are_refused():
    env = GymEnvironment(Scripted(GOAL, [[0, 0]], np.ones(2)))
    env.reset()
    with pytest.raises(ValueError, match="one number is needed"):
        env.step(0)


class FourValues(Scripted):
    def step(self, action):
        return [0, 0], 0.0, False, {}


class BareReset(Scripted):
    def reset(self):
        return np.zeros(2)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda e: gymnasium.wrappers.TimeLimit(e, 5)])
@pytest.mark.parametrize("kind", [FourValues, BareReset])
def test_the_old_api_is_named_with_its_converter(kind, wrap):
    env = GymEnvironment(wrap(kind(GOAL, [[0, 0]])))
    with pytest.raises(TypeError, match=r"old gym package.*shimmy"):
        env.reset()
        env.step(0)


def test_an_env_of_the_old_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym.core", types.ModuleType("gym.core"))
    old = type("Mine", (type("Env", (), {"__module__": "gym.core"}),), {})()
    with pytest.raises(TypeError, match=r"old gym package.*shimmy"):
        GymEnvironment(old)


def test_an_envs_own_unpacking_error_is_not_blamed_on_the_old_api():
    class Slips(Scripted):
        def step(self, action):
            _, _ = [action]

    env = GymEnvironment(Slips(GOAL, [[0, 0]]))
    env.reset()
    with pytest.raises(ValueError, match="not enough values"):
        env.step(0)


@pytest.mark.parametrize("in_dict", [False, True])
def test_max_pool_sees_a_pixel_that_is_drawn_on_odd_frames(in_dict):
    space, screens = spaces.Box(0, 1, (2, 2)), [np.zeros((2, 2), "f"), np.eye(2, dtype="f")]
    if in_dict:  # only pictures are pooled
        space = spaces.Dict(screen=space, x=spaces.Box(0, 1, (1,)))
        screens = [{"screen": screen, "x": screen[0, :1]} for screen in screens]
    seen = {}
    for max_pool in (False, True):
        make = partial(GymEnvironment, episode=EpisodeRules(frameskip=4, max_pool=max_pool))
        env = make(Scripted(space, screens))
        env.reset()
        spikes = env.step(0)[0]
        assert make(Scripted(space, screens)).load_state_dict(env.state_dict())[0].equal(spikes)
        seen[max_pool] = spikes.sum()
    assert seen == {False: 0, True: 2}


def test_max_pool_is_refused_where_it_would_do_nothing():
    with pytest.raises(ValueError, match="Give frameskip=2 or more"):
        EpisodeRules(max_pool=True)
    with pytest.raises(ValueError, match="other than Atari"):
        GymEnvironment("ALE/Pong-v5", episode=EpisodeRules(frameskip=4, max_pool=True))


def warnings_of(env, steps=100):
    """The SpikeWarnings of a reset and that many random steps."""
    with warnings.catch_warnings(record=True, action="always", category=SpikeWarning) as caught:
        env.reset(seed=0)
        for _ in range(steps):
            result = env.step(env.action_space.sample())
            if isinstance(env, GymEnvironment) and any(result[2:4]):
                env.reset()
    return [warning for warning in caught if warning.category is SpikeWarning]


RAMP = np.linspace(0, 1, 7, dtype=np.float32)[:, None]


@pytest.mark.parametrize("host", ["single", "serial", "workers", "ready"])
@pytest.mark.parametrize(
    ("space", "observations", "message"),
    [
        (PICTURE, [np.full((6, 5, 3), 0.5)], "holds fractions, from 0.5 to 0.5, but uint8"),
        (GOAL, [[0, 0], [0, 9]], "holds 9, where -2 to 2 is declared"),
        (spaces.Box(-100, 100, (1,)), RAMP, "0 to 1, which is 0.5% of the declared range"),
        (spaces.Box(np.float32([-999, 0]), 999), RAMP.repeat(2, 1), "0.1% of the declared range"),
        (spaces.Box(0, 10, (1,)), RAMP, "changes, but none of its neurons has fired"),
        (spaces.Box(0, 1, (8, 8, 20)), [np.ones((8, 8, 20))], "Axes('HWC')"),
        (spaces.Box(0, 1, (20, 8, 8)), [np.ones((20, 8, 8))], "Axes('CHW')"),
        (spaces.Box(0, 1, (9, 9, 3, 4)), [np.ones((9, 9, 3, 4))], "Axes('HWCS')"),
    ],
    ids=["stale", "beyond", "sliver", "slivers", "silent", "hwc", "chw", "hwcs"],
)
def test_an_env_warns_once_within_100_steps(space, observations, message, host):
    make = partial(Scripted, space, observations)
    if host == "ready" and "fractions" in message:
        pytest.skip("SyncVectorEnv refuses to cast these itself")
    with hosted(host, [make] * 2, preprocess="auto") as env:
        (warning,) = warnings_of(env)
        assert message in str(warning.message)
        assert warning.filename == __file__
        assert warnings_of(env, 110) == []
    if "of the declared range" not in message:  # the fault is certain
        with pytest.raises(ValueError, match=re.escape(message)), hosted(host, [make] * 2) as env:
            warnings_of(env)


def hosted(host, makers, **options):
    if host == "single":
        return GymEnvironment(makers[-1](), REGULAR, **options)
    source = gymnasium.vector.SyncVectorEnv(makers) if host == "ready" else makers
    return BatchedEnvironment(source, None, REGULAR, parallel=2 * (host == "workers"), **options)


@pytest.mark.parametrize("host", ["serial", "workers", "ready"])
@pytest.mark.parametrize(
    ("faulty", "message"),
    [(RAMP, "3 changes, but none"), (RAMP * 90, "3, observation holds")],
)
def test_a_fault_in_the_fourth_env_alone_is_found_and_the_batch_plays_on(host, faulty, message):
    makers = [partial(Scripted, spaces.Box(0, 10, (1,)), x) for x in [RAMP * 10] * 3 + [faulty]]
    with hosted(host, makers) as envs:
        with pytest.raises(ValueError, match=message + r"(.|\n)*preprocess=spikeenv.fit_stages"):
            warnings_of(envs)
        assert envs.step([0] * 4)[0].shape == (4, REGULAR.steps, 1)


def test_symbols_in_a_box_of_bytes_are_refused_with_a_fix_that_works():
    make = partial(Scripted, spaces.Box(0, 255, (3,), np.uint8), np.uint8([[0, 5, 2], [1, 3, 4]]))
    with pytest.raises(ValueError, match=r"preprocess=spikeenv\.fit_stages\(env\)"):
        warnings_of(env := GymEnvironment(make(), REGULAR))
    fitted = GymEnvironment(make(), REGULAR, preprocess=spikeenv.fit_stages(env, steps=20))
    assert warnings_of(fitted) == []
    assert fitted.reset()[0].sum() == 3 * REGULAR.steps


def test_a_rate_code_that_is_silent_by_chance_is_no_error():
    # Half a spike is expected in 100 steps, and 8 in as many windows of the highest value.
    make = partial(Scripted, spaces.Box(0, 1, (1,)), np.float32([[0.1], *[[0], [1e-4]] * 8]))
    envs = BatchedEnvironment(make, 32, spikeenv.encoders.PoissonEncoder(8))
    (warning,) = warnings_of(envs)
    assert "none of its neurons has fired" in str(warning.message)


def test_a_silent_part_is_named_though_others_fire():
    space = spaces.Dict(dim=spaces.Box(0, 10, (1,)), lit=spaces.Discrete(2))
    env = GymEnvironment(Scripted(space, [{"dim": x, "lit": 1} for x in RAMP]), REGULAR)
    with pytest.raises(ValueError, match=r"observation\['dim'\] changes, but none"):
        warnings_of(env)


def test_a_sliver_is_no_fault_once_the_stages_have_their_own_range():
    env = GymEnvironment(
        Scripted(spaces.Box(-100, 100, (1,)), RAMP), REGULAR, preprocess=Rescale(0, 1)
    )
    assert warnings_of(env) == []


def gymnasiums_own():
    """The latest version of each env that needs no more than we install."""
    families = ("classic_control", "box2d", "toy_text", "mujoco")
    specs = [
        s
        for s in gymnasium.registry.values()
        if str(s.entry_point).split(".")[2:3] in [[f] for f in families]
    ]
    return sorted({s.name: s.id for s in sorted(specs, key=lambda s: s.version)}.values())


@pytest.mark.parametrize("name", gymnasiums_own())
def test_no_false_alarm_on_gymnasiums_own_envs(name):
    with GymEnvironment(name, REGULAR) as env:
        assert [str(warning.message) for warning in warnings_of(env)] == []


@pytest.mark.parametrize("preprocess", ["auto", None])
def test_an_empty_part_is_harmless(preprocess):
    space = spaces.Dict(a=GOAL, empty=spaces.Box(0, 1, (0,)))
    env = GymEnvironment(Sampled(space), preprocess=preprocess)
    assert (warnings_of(env), env.frame_space.shape) == ([], (2,))


def test_split_is_refused_after_a_temporal_list_that_moves_values():
    env = GymEnvironment(
        Sampled(spaces.Dict(a=GOAL, b=GOAL)), temporal=[Population(3), FrameStack(1)]
    )
    with pytest.raises(ValueError, match="no separate parts"):
        env.split(env.reset()[0])


def test_a_change_at_a_reset_is_not_one_that_a_change_code_must_send():
    env = GymEnvironment("Blackjack-v1", RegularEncoder(1), temporal=FrameDifference())
    assert warnings_of(env) == []


@pytest.mark.parametrize(
    ("space", "observations"),
    [
        (spaces.Box(0, 255, (2,), np.uint8), np.uint8([[0, 5], [3, 1]])),
        (spaces.Box(-1e6, 1e6, (2,)), np.random.default_rng(0).normal(size=(50, 2))),
    ],
)
def test_values_too_faint_to_tell_apart_are_refused_though_neurons_fire(space, observations):
    encoder = spikeenv.encoders.BernoulliEncoder(8)
    with pytest.raises(ValueError, match=r"of the declared range.*fit_stages"):
        warnings_of(GymEnvironment(Scripted(space, observations), encoder))
    assert len(warnings_of(GymEnvironment(Scripted(space, observations)))) == 1  # it loses nothing


def test_a_clock_that_has_not_fired_yet_is_no_error():
    clock = Scripted(spaces.Box(0, 1000, (1,)), np.arange(1000, dtype="f")[:, None])
    assert len(warnings_of(GymEnvironment(clock, REGULAR))) == 1
