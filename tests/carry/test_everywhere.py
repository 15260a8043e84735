"""`carry=True`, and encoders and temporal stages by part, wherever an env's options go."""

import dataclasses
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import spikeenv
from spikeenv import BatchedEnvironment, GymEnvironment, Recording
from spikeenv.encoders import (
    BernoulliEncoder,
    LatencyEncoder,
    LIFEncoder,
    PoissonEncoder,
    RegularEncoder,
    RepeatEncoder,
)
from spikeenv.preprocess import Population, Subsample
from spikeenv.temporal import EventCamera, FrameDifference, FrameStack, StepForward
from tests.envs.test_checkpoints import through_a_file
from tests.fakes import Sampled

ROBOT = spaces.Dict(camera=spaces.Box(0, 255, (6, 5, 3), np.uint8), joints=spaces.Box(-1, 1, (2,)))
BY_PART = {
    "preprocess": {"camera": "auto", "joints": Population(4)},
    "temporal": {"camera": EventCamera(0.5, max_events=4)},
    "encoder": {
        "camera": RegularEncoder(4),
        "joints": PoissonEncoder(4, max_rate=300, refractory=2),
    },
}


def robot():
    return gymnasium.wrappers.TimeLimit(Sampled(ROBOT), 7)


pole = partial(gymnasium.make, "CartPole-v1")
CASES = {
    "regular": (pole, {"encoder": RegularEncoder(1), "carry": True}),
    "lif": (pole, {"encoder": LIFEncoder(11, refractory=3), "carry": True, "max_prob": 0.5}),
    "poisson": (
        pole,
        {"encoder": PoissonEncoder(3, refractory=4), "carry": True, "temporal": FrameStack(2)},
    ),
    "parts": (robot, BY_PART),
    "carried parts": (robot, {**BY_PART, "carry": True}),
}
every_case = pytest.mark.parametrize(("make", "options"), CASES.values(), ids=CASES)


def play(env, seed=0, count=30):
    """The spikes and infos of an env that always takes action 0."""
    results, over = [env.reset(seed=seed)], False
    for _ in range(count - 1):
        results.append(env.reset() if over else env.step(0))
        over = any(results[-1][2:4])
    return torch.cat([result[0] for result in results]), [result[-1] for result in results]


@every_case
def test_stored_frames_and_observations_give_the_very_spikes(make, options):
    env = GymEnvironment(make(), keep_raw=True, **options)
    spikes, infos = play(env)
    frames, keys, raw, first = (
        [info[key] for info in infos] for key in ("delta_obs", "spike_key", "raw_obs", "first")
    )
    assert spikes.any() and sum(first) > 1 and spikes[:1].numpy() in env.observation_space
    codec = pickle.loads(pickle.dumps(env.codec))
    assert codec.encode(codec.unpack(codec.pack(frames)), keys).equal(spikes)
    assert np.array_equal(env.process(raw, first=first, keys=keys), frames)
    stop = env.encoder.steps
    turned = dataclasses.replace(codec, time_first=True, dtype=torch.bool)
    stretch = turned.encode(torch.tensor(np.array(frames)), keys, start=stop // 2, stop=stop)
    assert stretch.is_contiguous() and stretch.equal(spikes[:, stop // 2 :].transpose(0, 1) > 0)


@every_case
@pytest.mark.parametrize("host", ["next_step", "same_step", "workers", "ready"])
def test_a_sub_environment_equals_a_single_env(make, options, host):
    singles = [play(GymEnvironment(make(), **options), 3 + row, 60)[0] for row in range(3)]
    source = gymnasium.vector.SyncVectorEnv([make] * 3) if host == "ready" else [make] * 3
    batch = {"parallel": 2} if host == "workers" else {} if host == "ready" else {"autoreset": host}
    with BatchedEnvironment(source, **batch, **options) as envs:
        trains = [[train] for train in envs.reset(seed=3)[0]]
        for _ in range(25):
            spikes, *_, info = envs.step([0] * 3)
            for row, final in enumerate(info.get("final_obs", [None] * 3)):
                trains[row] += [spikes[row]] if final is None else [final, spikes[row]]
    for own, single in zip(trains, singles, strict=True):
        assert torch.stack(own).equal(single[: len(own)])


@every_case
def test_a_checkpoint_holds_the_neurons(make, options):
    for new, action in (
        (lambda: GymEnvironment(make(), **options), 0),
        (lambda: BatchedEnvironment(make, 2, **options), [0, 1]),
    ):
        env, resumed = new(), new()
        env.reset(seed=0), env.step(action)
        last = env.step(action)[0]
        assert resumed.load_state_dict(through_a_file(env.state_dict()))[0].equal(last)
        assert all(resumed.step(action)[0].equal(env.step(action)[0]) for _ in range(4))


def test_a_checkpoint_without_carry_is_refused_with_it():
    env = GymEnvironment("CartPole-v1", RegularEncoder(8))
    env.reset()
    with pytest.raises(ValueError, match="carry was None and is True"):
        GymEnvironment("CartPole-v1", RegularEncoder(8), carry=True).load_state_dict(
            env.state_dict()
        )


@every_case
def test_a_recording_gives_the_very_spikes(make, options, tmp_path):
    recording = spikeenv.record(make, tmp_path / "a.h5", episodes=1, policy=lambda _: 0, **options)
    stored = torch.stack([step["spikes"] for step in Recording(recording.path)])
    seed = int(recording.episode_seeds[0])
    assert stored.equal(play(GymEnvironment(make(), **options), seed, len(stored))[0])
    if options.get("carry"):
        with pytest.raises(ValueError, match="made under carry=True"):
            Recording(recording.path, BernoulliEncoder(8))


@pytest.mark.parametrize(("steps", "size"), [(1, 5), (8, 40), (9, 80), (100, 520)])
def test_a_stored_step_costs_a_bit_or_a_byte_for_each_eight_time_steps(steps, size):
    fields = ["auto", Population(10)]
    env = GymEnvironment("CartPole-v1", RegularEncoder(steps), preprocess=fields, carry=True)
    assert (env.codec.record_size, env.reset()[0].shape) == (size, (1, steps, 40))


def test_each_part_gets_what_its_own_stage_and_encoder_give():
    env = GymEnvironment(robot(), keep_raw=True, **BY_PART)
    spikes, infos = play(env, count=7)
    parts, keys = env.split(spikes), np.array([info["spike_key"] for info in infos])
    pictures = np.float32([info["raw_obs"]["camera"] for info in infos]).transpose(0, 3, 1, 2) / 255
    events = EventCamera(0.5, max_events=4)(pictures)
    assert parts["camera"].equal(RegularEncoder(4).encode(events, keys))
    fields = np.array([Population(4, -1, 1)(info["raw_obs"]["joints"]) for info in infos])
    # Recordings depend on this number.
    joints = BY_PART["encoder"]["joints"].encode(fields, keys ^ 0x1E3779B97F4A7C15)
    assert parts["joints"].equal(joints)
    assert np.array_equal(env.split(infos[3]["delta_obs"])["camera"], events[3])
    assert np.array_equal(env.split(infos[3]["gym_obs"])["camera"], pictures[3])


def test_parts_need_no_preprocess_and_binary_ones_pack_into_bits():
    temporal = {"camera": EventCamera(), "joints": StepForward(0.1)}
    env = GymEnvironment(robot(), RegularEncoder(1), temporal=temporal)
    shapes = {name: part.shape[2:] for name, part in env.split(env.reset()[0]).items()}
    assert (shapes, env.codec.record_size) == ({"camera": (6, 6, 5), "joints": (4,)}, 23)


def test_an_analog_part_may_have_any_range_beside_a_spiking_one():
    encoder = {"camera": BernoulliEncoder(3), "joints": RepeatEncoder(3)}
    preprocess = {"camera": "auto", "joints": None}
    for options in ({"preprocess": preprocess}, {"temporal": FrameStack(2)}):
        env = GymEnvironment(robot(), encoder, **options)
        spikes, info = env.reset(seed=0)
        joints = env.split(info["delta_obs"])["joints"]
        assert np.array_equal(env.split(spikes)["joints"][0, 2], joints)
        assert np.allclose(env.split(env.encoder.decode(spikes))["joints"][0], joints)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": {"camera": RegularEncoder(4)}}, r"none for observation\['joints'\]"),
        ({"encoder": {"camra": RegularEncoder(4)}}, r"'camra'.*\['camera', 'joints'\]"),
        ({"encoder": {"camera": RegularEncoder(4), "joints": RegularEncoder(5)}}, "share T and dt"),
        ({"temporal": {"joint": FrameDifference()}}, "temporal names the part 'joint'"),
        (
            {"temporal": {"joints": EventCamera()}, "preprocess": {"joints": None}},
            r"preprocess\['joints'\] gives \[-1, 1\]",
        ),
        ({"temporal": {"joints": Subsample(2)}}, r"temporal stage of observation\['joints'\]"),
        (
            {
                "encoder": {"camera": RepeatEncoder(4), "joints": RegularEncoder(4)},
                "preprocess": {"camera": None, "joints": None},
            },
            r"preprocess\['joints'\] gives \[-1, 1\]",
        ),
        ({**BY_PART, "encoder": RegularEncoder(2)}, r"In observation\['camera'\].*would be lost"),
        (
            {"encoder": {"camera": LatencyEncoder(4), "joints": RegularEncoder(4)}, "carry": True},
            "counts time from the start",
        ),
    ],
)
def test_parts_that_do_not_fit_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        GymEnvironment(robot(), **options)


@pytest.mark.parametrize("option", [{"encoder": {"x": None}}, {"temporal": {"x": FrameStack(2)}}])
def test_an_env_without_parts_refuses_a_dict(option):
    with pytest.raises(ValueError, match="no separate parts"):
        GymEnvironment("CartPole-v1", **option)


def test_a_loaded_env_draws_the_inputs_that_the_saved_one_had():
    make, options = CASES["poisson"]
    env, resumed = (GymEnvironment(make(), **options) for _ in range(2))
    play(env, count=3)
    resumed.load_state_dict(through_a_file(env.state_dict()))
    heights = [
        [
            bars.get_data().values.tolist()
            for panel in spikeenv.plot.stages(own)
            for bars in panel.patches
        ]
        for own in (env, resumed)
    ]
    assert heights[0] and heights[0] == heights[1]


def test_a_part_with_stages_after_its_own_parts_is_given_whole_to_its_temporal_stage():
    space = spaces.Dict(arm=spaces.Dict(x=spaces.Box(0, 1, (2,))), goal=spaces.Box(0, 1, (1,)))
    stages = {"arm": [{"x": "auto"}, Population(3)], "goal": "auto"}
    env = GymEnvironment(Sampled(space), preprocess=stages, temporal={"arm": FrameStack(2)})
    info = env.reset(seed=0)[1]
    arm, goal = info["gym_obs"][:6], info["gym_obs"][6:]
    assert np.array_equal(info["delta_obs"], np.r_[arm, arm, goal])
