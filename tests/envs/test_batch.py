"""Sub-environment i of a batch equals a single env seeded s + i."""

import time
from functools import partial

import gymnasium
import gymnasium.envs.classic_control
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from spikeenv import BatchedEnvironment, EpisodeRules, GymEnvironment
from spikeenv.encoders import BernoulliEncoder, PoissonEncoder
from spikeenv.temporal import (
    EventCamera,
    FrameDifference,
    FramePool,
    FrameStack,
    TemporalStage,
    Trail,
)
from tests.fakes import Noise, Sampled

MODES = ["next_step", "same_step", "disabled", "hold"]
LIFE_RULES = ["ignore", "continue", "restart"]
TEMPORAL = [
    {"history_length": 2, "delta": 2},
    *({"temporal": s} for s in (FrameStack(3), FramePool(2), FrameDifference(), Trail())),
    {"temporal": [EventCamera(), FrameStack(2, "new")]},
]
ENCODER = BernoulliEncoder(3, max_prob=0.6)


def assert_rows_equal_singles(source, mode, parallel, rows=3, **options):
    singles = [
        GymEnvironment(source if isinstance(source, str) else source(), ENCODER, **options)
        for _ in range(rows)
    ]
    episodes, ended, flags = np.zeros(rows), np.zeros(rows, bool), [None] * rows
    latest = [single.reset(seed=7 + row) for row, single in enumerate(singles)]

    def compare(spikes, info):
        assert spikes.equal(torch.cat([own for own, _ in latest]))
        assert batch.encode(info["delta_obs"], info["spike_key"]).equal(spikes)
        for row, (_, own) in enumerate(latest):
            for key in own.keys() & {"gym_obs", "delta_obs", "spike_key", "first"}:
                assert np.array_equal(info[key][row], own[key])

    with BatchedEnvironment(
        source, rows, ENCODER, parallel=parallel, autoreset=mode, **options
    ) as batch:
        compare(*batch.reset(seed=7))
        while episodes.min() < 3:
            actions = batch.action_space.sample()
            spikes, rewards, terminated, truncated, info = batch.step(actions)
            for row, single in enumerate(singles):
                reward, game = 0, None
                if ended[row] and mode == "hold":
                    latest[row] = torch.zeros_like(latest[row][0]), {"first": False}
                elif ended[row]:
                    latest[row], flags[row], ended[row] = single.reset(), [False, False], False
                    game = latest[row][1].get("game")
                else:
                    own_spikes, reward, *flags[row], own = single.step(actions[row])
                    latest[row], ended[row], game = (
                        (own_spikes, own),
                        any(flags[row]),
                        own.get("game"),
                    )
                    episodes[row] += ended[row]
                if ended[row] and mode == "same_step":
                    assert info["final_obs"][row].equal(own_spikes[0])
                    assert info["final_info"]["spike_key"][row] == own["spike_key"]
                    latest[row], ended[row] = single.reset(), False
                    game = game or latest[row][1].get("game")
                assert (rewards[row], [terminated[row], truncated[row]]) == (
                    np.float32(reward),
                    flags[row],
                )
                assert ("game" in info and info["_game"][row]) == (game is not None)
                assert game is None or info["game"]["score"][row] == game["score"]
            compare(spikes, info)
            if (mode == "disabled" and ended.any()) or (mode == "hold" and ended.sum() > 1):
                for row in np.flatnonzero(ended):
                    latest[row], ended[row] = singles[row].reset(), False
                compare(*batch.reset(options={"reset_mask": terminated | truncated}))


@pytest.mark.parametrize("temporal", range(len(TEMPORAL)))
@pytest.mark.parametrize("mode", range(len(MODES)), ids=MODES)
def test_rows_equal_singles_on_a_fake_game(mode, temporal):
    """Each mode meets each life rule, and each mode and stage runs serial and parallel."""
    rules = EpisodeRules(2, LIFE_RULES[temporal % 3], fire=True, unstick_after=2)
    parallel = 2 * ((mode + temporal) % 2)
    assert_rows_equal_singles(Noise, MODES[mode], parallel, episode=rules, **TEMPORAL[temporal])


@pytest.mark.parametrize(
    ("mode", "life_loss", "parallel"), [("same_step", "continue", 2), ("hold", "restart", False)]
)
def test_rows_equal_singles_on_breakout(mode, life_loss, parallel):
    options = {"episode": EpisodeRules(3, life_loss, fire=True), "history_length": 2}
    options["env_kwargs"] = {"max_num_frames_per_episode": 160}
    assert_rows_equal_singles("ALE/Breakout-v5", mode, parallel, rows=2, **options)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_take_ids_and_functions_defined_on_the_spot(start_method, monkeypatch):
    class Mine(gymnasium.envs.classic_control.CartPoleEnv):
        pass

    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", Mine))
    make = partial(BatchedEnvironment, ["Mine-v0", lambda: Mine()], preprocess=lambda x: 2 * x)
    serial = make()
    with make(parallel=1, start_method=start_method) as env:
        assert env.reset(seed=0)[0].equal(serial.reset(seed=0)[0])
        assert env.step([0, 1])[0].equal(serial.step([0, 1])[0])


@pytest.mark.parametrize("mode", MODES)
def test_episodes_keep_their_lengths_and_no_difference_spans_two(mode):
    makers = [partial(Noise, length=2), partial(Noise, length=3)]
    env = BatchedEnvironment(makers, autoreset=mode, temporal=FrameDifference())
    env.reset(seed=0)
    lengths, steps = [[], []], np.zeros(2, int)
    while len(lengths[1]) < 3:
        spikes, rewards, terminated, _, info = env.step([0, 0])
        steps += rewards.numpy() != 0
        assert not spikes[info["first"]].any()
        for row in np.flatnonzero(terminated.numpy() & (steps > 0)):
            assert (info["final_obs"] if mode == "same_step" else spikes)[row].any()
            lengths[row].append(steps[row])
            steps[row] = 0
        if mode == "disabled" or (mode == "hold" and terminated.all()):
            spikes, info = env.reset(options={"reset_mask": terminated})
            assert not spikes[terminated].any()
    assert (lengths[0][:3], lengths[1]) == ([2] * 3, [3] * 3)


def test_layouts_types_and_spaces():
    env = BatchedEnvironment(
        partial(Noise, length=1), 2, ENCODER, time_first=True, autoreset="same_step"
    )
    env.reset(seed=np.array([4, 9]))
    spikes, rewards, terminated, truncated, info = env.step([0, 0])
    assert spikes.shape == env.observation_space.shape == (3, 2, 3, 6, 5)
    assert spikes.is_contiguous()
    assert info["final_obs"][1].shape == env.single_observation_space.shape == (3, 3, 6, 5)
    kinds = [tensor.dtype for tensor in (rewards, terminated, truncated, info["first"])]
    assert kinds == [torch.float32, torch.bool, torch.bool, torch.bool]
    assert info["spike_key"].dtype == np.int64
    assert env.frame_space.contains(info["delta_obs"])
    assert env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    single = GymEnvironment(Noise(length=1), ENCODER)
    single.reset(seed=9)
    assert single.step(0)[0][0].equal(info["final_obs"][1])


def test_info_columns_hold_every_rows_value():
    class Reports(Noise):
        def __init__(self, report):
            super().__init__()
            self.report = report

        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], self.report

    reports = [{"x": 0, "name": "a"}, {"x": 0.7, "deep": {"y": np.ones(2)}}]
    info = BatchedEnvironment([partial(Reports, report) for report in reports]).reset()[1]
    assert (info["x"].tolist(), info["name"].tolist()) == ([0, 0.7], ["a", None])
    assert (info["deep"]["y"].tolist(), info["_deep"].tolist()) == ([[0, 0], [1, 1]], [False, True])


def test_masks_leave_the_callers_options_and_may_be_empty():
    env = BatchedEnvironment(partial(Noise, length=1), 2, ENCODER, autoreset="disabled")
    with pytest.raises(ResetNeeded, match="no reset_mask"):
        env.reset(options={"reset_mask": [True, False]})
    spikes, _ = env.reset(seed=0)
    options = {"reset_mask": [False, False]}
    assert env.reset(options=options)[0].equal(spikes)
    assert "reset_mask" in options
    env.step([0, 0])
    with pytest.raises(ResetNeeded, match=r"\[0, 1\] have ended"):
        env.step([0, 0])
    with pytest.raises(ValueError, match="2 booleans"):
        env.reset(options={"reset_mask": [0, 1]})
    with pytest.raises(ValueError, match="3 seeds for 2 envs"):
        env.reset(seed=[1, 2, 3])
    assert env.reset(seed=0, options={"reset_mask": [False, True]})[0][1].equal(spikes[1])
    env.close()
    with pytest.raises(ClosedEnvironmentError):
        env.step([0, 0])


def test_a_batch_may_mix_games_and_render_them():
    games, full = ["ALE/Pong-v5", "ALE/Pacman-v5"], {"env_kwargs": {"full_action_space": True}}
    with pytest.raises(ValueError, match=r"environment 1 has the actions.*full_action_space"):
        BatchedEnvironment(games)
    with pytest.raises(ValueError, match="environment 1 has the frames"):
        BatchedEnvironment(games, preprocess=None, **full)
    with BatchedEnvironment(games, parallel=True, render_mode="rgb_array", **full) as env:
        spikes, _ = env.reset(seed=0)
        assert [screen.shape for screen in env.render()] == [(210, 160, 3), (250, 160, 3)]
    assert spikes[1:].equal(GymEnvironment(games[1], **full).reset(seed=1)[0])


def test_on_frame_may_watch_one_row():
    frames = []
    env = BatchedEnvironment(Noise, 2, on_frame=[None, frames.append], keep_raw=True)
    assert np.array_equal([env.reset(seed=0)[1]["raw_obs"][1]], frames)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_ready_vector_env_equals_our_own_batch(mode, kind):
    options = {"encoder": ENCODER, "history_length": 1}
    vector = kind([partial(gymnasium.make, "CartPole-v1")] * 2, autoreset_mode=mode)
    own = BatchedEnvironment("CartPole-v1", 2, autoreset=mode, **options)
    with BatchedEnvironment(vector, **options) as ready:
        assert ready.reset(seed=[3, 8])[0].equal(own.reset(seed=[3, 8])[0])
        for _ in range(40):
            (*got, info), (*expected, own_info) = ready.step([0, 1]), own.step([0, 1])
            assert all(map(torch.equal, got, expected))
            for row in np.flatnonzero(own_info.get("_final_obs", [])):
                assert info["final_obs"][row].equal(own_info["final_obs"][row])
            if mode is AutoresetMode.DISABLED:
                mask = {"reset_mask": got[2]}
                assert ready.reset(options=mask)[0].equal(own.reset(options=mask)[0])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_ales_own_vector_env_gets_spikes(mode):
    make = partial(
        gymnasium.make_vec, "ALE/Breakout-v5", 3, max_num_frames_per_episode=60, autoreset_mode=mode
    )
    env, bare = BatchedEnvironment(make(), encoder=PoissonEncoder(4)), make()
    assert (
        BatchedEnvironment(gymnasium.make_vec("CartPole-v1", 2), encoder=ENCODER)
        .reset(seed=0)[0]
        .any()
    )
    env.reset(seed=[5, 1, 2]), bare.reset(seed=np.array([5, 1, 2]))
    with pytest.raises(ValueError, match="9 for sub-environment 1"):  # ALE's would hang
        env.step([0, 9, 0])
    starts = 0
    for _ in range(40):
        spikes, _, terminated, truncated, info = env.step([1, 2, 3])
        frames, _, *flags, bare_info = bare.step(np.array([1, 2, 3]))
        assert np.array_equal(info["gym_obs"], frames / np.float32(255))
        assert np.array_equal([terminated, truncated], flags)
        for row in np.flatnonzero(info.get("_final_obs", [])):
            final = bare_info["final_obs"][row] / np.float32(255)
            assert np.array_equal(info["final_info"]["gym_obs"][row], final)
        starts += info["first"].sum()
    assert (spikes.shape, starts >= 6) == ((3, 4, 4, 84, 84), True)
    mask = np.array([False, True, False])
    frames, _ = bare.reset(seed=np.array([5]), options={"reset_mask": mask})
    again, info = env.reset(seed=4, options={"reset_mask": mask})
    assert np.array_equal(info["gym_obs"][1], frames[1] / np.float32(255))
    assert again[0].equal(spikes[0])


SHARED = Noise()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Noise, {}, "Give num_envs"),
        (Noise, {"num_envs": ENCODER}, "encoder="),
        (Noise, {"num_envs": 0}, "num_envs must be at least 1"),
        ([Noise], {"num_envs": 2}, "lists 1 envs"),
        (SHARED, {"num_envs": 2}, "give a function"),
        (lambda: SHARED, {"num_envs": 2}, "the same env"),
        ([Noise], {"autoreset": "samestep"}, "Did you mean 'same_step'"),
        ([Noise], {"autoreset": False}, "autoreset must be one of"),
        ([Noise], {"paralel": 2}, "Did you mean 'parallel'"),
        ([Noise], {"parallel": -1}, "parallel must be at least 0"),
        ([Noise], {"timeout": 0}, "timeout must be"),
        ([Noise], {"parallel": 1, "on_frame": print}, "in a worker"),
        (["ALE/Pongg-v5"], {"parallel": 1}, "Did you mean 'ALE/Pong-v5'"),
        ("ALE/Pong-v5", {"num_envs": 1000, "encoder": PoissonEncoder(100)}, "factor is neurons"),
        (SyncVectorEnv([Noise]), {"autoreset": "hold"}, "cannot change a ready vector env"),
        (SyncVectorEnv([Noise]), {"episode": EpisodeRules()}, "cannot reach inside"),
        ([Noise, partial(Sampled, spaces.Discrete(2), spaces.Discrete(3))], {}, "the frames"),
    ],
)
def test_wrong_arguments_fail_at_construction_by_name(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BatchedEnvironment(env, **options)


def test_a_users_stage_that_returns_its_input_space_is_not_taken_for_binary():
    class Halve(TemporalStage):
        def start(self, frame):
            return frame / 2, None

        def step(self, frame, state):
            return self.start(frame)

        def output_space(self, space):
            return space

    for temporal in (Halve(), [Halve(), FrameStack(2)]):
        with BatchedEnvironment("FrozenLake-v1", 1, temporal=temporal, parallel=1) as env:
            frames = env.reset()[1]["delta_obs"]
        assert env.unpack(env.pack(frames)).max() == 0.5


@pytest.mark.parametrize("mode", ["next_step", "same_step", "hold"])
def test_raw_reward_is_always_there_and_flags_mask_a_batch_of_one(mode):
    env = BatchedEnvironment(partial(Noise, length=2), 1, autoreset=mode, timeout=None)
    env.reset(seed=0)
    for _ in range(4):
        _, rewards, terminated, truncated, info = env.step([0])
        assert info["raw_reward"] == pytest.approx(np.sum(rewards))
        assert len(np.ones(1)[terminated | truncated]) == np.any(terminated)


def test_a_mask_is_refused_for_a_vector_env_that_may_ignore_it():
    env = BatchedEnvironment(gymnasium.make_vec("CartPole-v1", 2))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="may ignore reset_mask"):
        env.reset(options={"reset_mask": [True, False]})
    assert env.step([0, 0])[1].tolist() == [1, 1]


@pytest.mark.parametrize("parallel", [False, 2])
def test_memory_is_used_again_only_when_nothing_of_a_result_is_held(parallel):
    with BatchedEnvironment(partial(Noise, 99), 4, PoissonEncoder(50), parallel=parallel) as env:
        env.reset(seed=0)
        held, copies = [], []
        for part in (lambda s: s, lambda s: s[1, 3:], lambda s: s.numpy()[2], torch.Tensor.detach):
            held.append(part(env.step([0] * 4)[0]))
            copies.append(torch.tensor(held[-1].tolist()))
        addresses = set()
        for _ in range(5):
            spikes, *_, info = env.step([1] * 4)
            assert spikes.equal(env.encode(info["delta_obs"], info["spike_key"]))
            addresses.add(spikes.data_ptr())
            spikes.fill_(7)
    assert len(addresses) == 2
    assert all(copy.equal(torch.as_tensor(kept)) for kept, copy in zip(held, copies, strict=True))


def test_a_value_out_of_range_in_one_worker_leaves_the_workers_running():
    class Glitch(Sampled):
        def __init__(self, delay):
            super().__init__(spaces.Box(0, 1, (3,)))
            self.delay = delay

        def step(self, action):
            time.sleep(self.delay)
            return np.full(3, np.nan if action else 0.5, "f"), 0.0, False, False, {}

    rows = [partial(Glitch, 0), partial(Glitch, 0.1)]
    with BatchedEnvironment(rows, encoder=PoissonEncoder(4), parallel=2, preprocess=None) as env:
        env.reset(seed=0)
        with pytest.raises(ValueError, match="NaN"):
            env.step([1, 0])
        spikes, *_, info = env.step([0, 0])
        assert spikes.equal(env.encode(np.full((2, 3), 0.5), info["spike_key"]))


def test_rows_must_agree_before_the_temporal_stage_too():
    class Mean(TemporalStage):
        def start(self, frame):
            return frame.mean(keepdims=True), None

        def step(self, frame, state):
            return self.start(frame)

        def output_space(self, space):
            return spaces.Box(0, 1, (1,))

    rows = [partial(Sampled, spaces.Box(0, 1, (size,))) for size in (1, 3)]
    with pytest.raises(ValueError, match="environment 1 has other frames"):
        BatchedEnvironment(rows, temporal=Mean())


class Constant(Sampled):
    """Observes `value`, whatever its space says."""

    def __init__(self, space, value):
        super().__init__(space)
        self.value = np.array(value, space.dtype)

    def reset(self, *, seed=None, options=None):
        return self.value, {}


def as_batch(make, **options):
    return BatchedEnvironment(make, 2, **options)


def as_single(make, **options):
    return GymEnvironment(make(), **options)


@pytest.mark.parametrize("kind", [as_single, as_batch])
@pytest.mark.parametrize("size", [1, 9000])
def test_a_frame_of_an_undeclared_shape_is_refused(kind, size):
    make = partial(Constant, spaces.Box(0, 1, (4,)), [1] * size)
    with pytest.raises(ValueError, match=rf"shape \({size},\), but \(4,\) is declared"):
        kind(make, encoder=PoissonEncoder(16), preprocess=None).reset()


@pytest.mark.parametrize("kind", [as_single, as_batch])
def test_values_outside_a_binary_space_are_not_hidden(kind):
    make = partial(Constant, spaces.Box(0, 1, (4,), np.uint8), [0, 1, 2, 255])
    with pytest.raises(ValueError, match=r"from 0\.0 to 255"):
        kind(make, encoder=PoissonEncoder(4)).reset()


class Halving(TemporalStage):
    """Halves the frame, into the one buffer that it has or else into a new array."""

    def __init__(self, buffer):
        self.buffer = buffer

    def start(self, frame):
        return np.divide(frame, 2, out=self.buffer), None

    def step(self, frame, state):
        return self.start(frame)


@pytest.mark.parametrize("then", [[], [FrameDifference()], [FrameStack(2)]])
def test_a_temporal_stage_may_use_its_output_buffer_again(then):
    frames = []
    for buffer in (np.empty(4, np.float32), None):
        env = BatchedEnvironment("CartPole-v1", 3, temporal=[Halving(buffer), *then])
        env.reset(seed=0)
        frames.append([env.step([0, 1, 0])[4]["delta_obs"] for _ in range(3)])
    assert np.array_equal(*frames)


def test_a_final_frame_is_preprocessed_once():
    calls = []

    def counted(frame):
        calls.append(frame)
        return frame / 255

    env = BatchedEnvironment(partial(Noise, 1), 1, preprocess=counted, autoreset="same_step")
    env.reset(seed=0)
    calls.clear()
    assert env.step([0])[4]["_final_obs"].all()
    assert len(calls) == 2  # the last frame, and the next episode's first
