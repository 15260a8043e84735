"""Cheap envs and stored observations go through the stages together, and equal single envs."""

import copy
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import spikeenv
from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.encoders import BernoulliEncoder, RegularEncoder
from spikeenv.preprocess import (
    Axes,
    CenterSurround,
    Grayscale,
    Population,
    Rescale,
    Subsample,
)
from spikeenv.temporal import FrameDifference, FrameStack
from tests.envs.test_observations import BY_PART, GOAL, NESTED, PICTURE
from tests.fakes import Noise, Sampled

ENCODER = BernoulliEncoder(4)
FIELDS = ["auto", Population(5)]
CASES = {
    "fields": (
        partial(gymnasium.make, "CartPole-v1"),
        {"preprocess": FIELDS, "clip_rewards": True},
    ),
    "tuple": (partial(gymnasium.make, "Blackjack-v1"), {}),
    "picture": (
        Noise,
        {"preprocess": [Grayscale(), Subsample(3), Rescale()], "clip_rewards": True},
    ),
    "function": (Noise, {"preprocess": lambda frame: frame / 255, "temporal": FrameDifference()}),
}


def single_steps(env, seed, actions, mode):
    """What a row must give at each step: spikes, reward, flags, `first`, and any final spikes."""
    env.reset(seed=seed)
    over = False
    for action in actions:
        if over:
            over = False
            yield env.reset()[0][0], 0, False, False, True, None
            continue
        spikes, reward, terminated, truncated, _ = env.step(action)
        if mode == "next_step" or not (terminated or truncated):
            over = terminated or truncated
            yield spikes[0], reward, terminated, truncated, False, None
        else:
            yield env.reset()[0][0], reward, terminated, truncated, True, spikes[0]


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize("host", ["ready", "own"])
@pytest.mark.parametrize("case", CASES)
def test_a_row_equals_the_single_env(case, host, mode):
    make, options = CASES[case]
    if host == "ready":
        # SyncVectorEnv keeps the last observation while `Noise` draws the next one into it.
        copying = lambda: gymnasium.wrappers.TransformObservation(make(), copy.copy, None)  # noqa: E731
        vector = SyncVectorEnv([copying] * 3, autoreset_mode=AutoresetMode[mode.upper()])
        envs = BatchedEnvironment(vector, encoder=ENCODER, **options)
    else:
        envs = BatchedEnvironment(make, 3, ENCODER, autoreset=mode, **options)
    actions = np.random.default_rng(0).integers(2, size=(30, 3))
    singles = [
        single_steps(GymEnvironment(make(), ENCODER, **options), 5 + r, actions[:, r], mode)
        for r in range(3)
    ]
    envs.reset(seed=5)
    for step in actions:
        spikes, rewards, terminated, truncated, info = envs.step(step)
        first, finals = info["first"], info.get("final_obs", [None] * 3)
        if mode == "disabled" and (ended := terminated | truncated).any():
            finals = [train if over else None for train, over in zip(spikes, ended, strict=True)]
            spikes, info = envs.reset(options={"reset_mask": ended})
            first = ended
        for row, (train, *outcome, final) in enumerate(map(next, singles)):
            assert spikes[row].equal(train)
            assert [
                x[row].item() for x in (rewards, terminated, truncated, first)
            ] == pytest.approx(outcome)
            assert final is finals[row] or final.equal(finals[row])


def test_rows_that_step_together_can_be_held_and_saved():
    make = partial(
        BatchedEnvironment, "CartPole-v1", 4, ENCODER, autoreset="hold", preprocess=FIELDS
    )
    envs, resumed = make(), make()
    envs.reset(seed=0)
    while not (result := envs.step([1] * 4))[2].any():
        pass
    assert resumed.load_state_dict(envs.state_dict())[0].equal(result[0])
    held = envs.step([1] * 4)[0]
    assert resumed.step([1] * 4)[0].equal(held)
    assert not held[result[2]].any()


def test_rows_whose_bounds_differ_slightly_each_keep_their_own():
    makers = [partial(Sampled, spaces.Box(0, high, (3,))) for high in (1, 1.000005)]
    envs, single = BatchedEnvironment(makers), GymEnvironment(makers[1]())
    envs.reset(seed=0), single.reset(seed=1)
    assert all(envs.step([0, 0])[0][1:].equal(single.step(0)[0]) for _ in range(5))


class Native(VectorEnv):
    """A vector env with no Python a row, in NumPy or on a torch device."""

    def __init__(self, rows, space, device=None):
        self.num_envs, self.metadata, self.device = rows, {}, device
        self.single_observation_space, self.observation_space = space, batch_space(space, rows)
        self.single_action_space, self.action_space = GOAL, batch_space(GOAL, rows)
        self.observation_space.seed(0)
        self.batch = self.observation_space.sample()

    def given(self, array):
        return array if self.device is None else torch.tensor(array, device=self.device)

    def reset(self, *, seed=None, options=None):
        return self.given(self.batch), {}

    def step(self, actions):
        self.actions, ones = actions, np.ones(self.num_envs)
        info = {"x": self.given(ones), "log": {"mean": 0.5}}
        return self.given(self.batch), *map(self.given, (ones, ones < 0, ones < 0)), info


def python_calls(envs, actions):
    envs.reset(seed=0)
    for _ in range(101):
        envs.step(actions)
    # The garbage collector may run other tests' finalizers in any one step.
    return min(traced_step(envs, actions) for _ in range(5))


def traced_step(envs, actions):
    events = []
    sys.settrace(lambda *_: events.append(1) or sys.gettrace())
    try:
        envs.step(actions)
    finally:
        sys.settrace(None)
    return len(events)


@pytest.mark.parametrize(
    ("space", "preprocess"),
    [
        (GOAL, FIELDS),
        (PICTURE, [Grayscale(), Subsample(3), Rescale(), CenterSurround()]),
        (spaces.Dict(a=PICTURE, b=spaces.Discrete(3)), "auto"),
        (spaces.Dict(a=PICTURE, b=spaces.Discrete(3)), {"a": [Axes("HWC"), "auto"], "b": "auto"}),
    ],
    ids=["vector", "picture", "dict", "parts"],
)
@pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")
def test_no_line_of_python_runs_once_a_row(space, preprocess):
    counts = [
        python_calls(
            BatchedEnvironment(Native(rows, space), encoder=ENCODER, preprocess=preprocess),
            torch.zeros(rows, 2),
        )
        for rows in (10, 110)
    ]
    assert abs(counts[1] - counts[0]) < 30  # a larger output may be allocated in another way


def test_envs_that_give_tensors_work_on_the_cpu_and_get_tensors():
    vector = Native(3, GOAL, "cpu")
    plain, tensors = (BatchedEnvironment(v, encoder=ENCODER) for v in (Native(3, GOAL), vector))
    assert tensors.reset(seed=0)[0].equal(plain.reset(seed=0)[0])
    (*got, info), expected = tensors.step(np.ones((3, 2))), plain.step(np.ones((3, 2)))
    assert all(map(torch.equal, got, expected))
    assert (info["x"].tolist(), info["log"]["mean"]) == ([1, 1, 1], 0.5)
    assert vector.actions.equal(torch.ones(3, 2))


class InTensors(Sampled):
    def __init__(self, device):
        super().__init__(spaces.Dict(x=GOAL), GOAL)
        self.device = device

    def reset(self, **kwargs):
        return {"x": torch.tensor([0.0, 2.0], device=self.device, requires_grad=True)}, {}

    def step(self, action):
        return {"x": action.flip(0)}, action.sum(), torch.tensor(False), torch.tensor(False), {}


def test_a_single_env_that_gives_tensors_works_and_can_be_saved():
    env = GymEnvironment(InTensors("cpu"))
    assert env.reset()[0].flatten().tolist() == [0.5, 1]
    spikes, *outcome, _ = env.step([2, -1])
    assert (spikes.flatten().tolist(), outcome) == ([0.25, 1], [1, False, False])
    assert env.load_state_dict(env.state_dict())[0].equal(spikes)


def test_tensors_on_another_device_point_to_the_modules():
    for env in (GymEnvironment(InTensors("meta")), BatchedEnvironment(Native(2, GOAL, "meta"))):
        with pytest.raises(ValueError, match=r"tensors on meta.*spikeenv\.nn"):
            env.reset()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (partial(gymnasium.make, "CartPole-v1"), {"preprocess": FIELDS, "temporal": FrameStack(2)}),
        (Noise, {"preprocess": lambda frame: frame / 255, "history_length": 2}),
        (partial(Sampled, NESTED), {"preprocess": BY_PART}),
        (
            partial(gymnasium.make, "ale_py:ALE/Pong-v5"),
            {"preprocess": "crop42", "history_length": 1},
        ),
    ],
    ids=["vector", "function", "parts", "atari"],
)
def test_process_gives_the_frames_that_the_env_gave_and_moves_nothing(make, options):
    env, twin = (GymEnvironment(make(), keep_raw=True, **options) for _ in range(2))
    infos, over = [env.reset(seed=0)[1]], False
    twin.reset(seed=0)
    for _ in range(40):
        for each in (twin, env):
            result = each.reset() if over else each.step(1)
        over = any(result[2:4])
        infos.append(result[-1])
    raw, first = ([info[key] for info in infos] for key in ("raw_obs", "first"))
    expected = [info["delta_obs"] for info in infos]
    assert np.array_equal(env.process(raw, first=first), expected)
    assert np.array_equal(
        BatchedEnvironment(make, 2, **options).process(raw, first=first), expected
    )
    assert over or env.step(0)[0].equal(twin.step(0)[0])


def test_process_takes_parts_as_arrays_and_long_runs_in_pieces(monkeypatch):
    monkeypatch.setattr("spikeenv._frames.stored._VALUES_AT_ONCE", 7)
    space = spaces.Dict(goal=GOAL, unused=PICTURE)
    env = GymEnvironment(Sampled(space), preprocess={"goal": "auto"}, temporal=FrameStack(2))
    goals = torch.linspace(-2, 2, 20).view(10, 2)
    scaled = goals.numpy() / 4 + 0.5
    assert env.process({"goal": goals})[1:] == pytest.approx(
        np.c_[scaled[:-1], scaled[1:]], abs=1e-6
    )


@pytest.mark.parametrize(
    ("name", "observations", "options", "message"),
    [
        ("CartPole-v1", np.zeros(4), {}, r"must be stored as \(N, 4\)"),
        ("CartPole-v1", np.zeros((3, 4)), {"first": [0, 2, 0]}, "first must be 3 booleans"),
        (
            "FrozenLake-v1",
            [0, 1, 16],
            {},
            r"is 16, which is not in Discrete\(16\)(.|\n)*observation 2",
        ),
        ("ALE/Pong-v5", np.zeros((1, 210, 160, 3), np.uint8), {}, "join the last two screens"),
    ],
)
def test_process_refuses_by_name(name, observations, options, message):
    with pytest.raises(ValueError, match=message):
        GymEnvironment(name).process(observations, **options)


def test_compare_preprocesses_a_video_and_a_signal():
    compare = partial(spikeenv.compare, encoders=[RegularEncoder(4)], seeds=1)
    video = np.random.default_rng(0).integers(256, size=(6, 10, 12, 3), dtype=np.uint8)
    frames = video.transpose(0, 3, 1, 2) / np.float32(255)
    assert all(
        compare(video).rows[0][c] == compare(frames).rows[0][c] for c in ("spikes", "rmse", "ssim")
    )
    gray = np.array([Rescale()(Grayscale()(f)) for f in video.transpose(0, 3, 1, 2)])
    table = compare(
        video,
        pipelines={"gray": [Grayscale(), Rescale()], "moving": {"temporal": FrameDifference()}},
    )
    assert [row["spikes"] for row in table] == [
        compare(x).rows[0]["spikes"] for x in (gray, FrameDifference()(frames))
    ]

    signal = np.tile([-3.0, 1.0], 10)  # as 0 and 1, with 4 spikes at each change within an episode
    assert compare(signal).rows[0]["spikes"] == 2
    changes = compare(signal, temporal=FrameDifference(), episode_ids=np.arange(20) // 10)
    assert changes.rows[0]["spikes"] == pytest.approx(4 * 18 / 20)


@pytest.mark.parametrize(
    ("name", "seed", "message"),
    [("CartPole-v1", [3, 8], "takes one seed"), ("ALE/Pong-v5", 2**31 - 1, r"below 2\*\*31")],
)
def test_seeds_that_a_ready_env_cannot_take_are_refused_and_it_plays_on(name, seed, message):
    with BatchedEnvironment(gymnasium.make_vec(name, 2)) as envs:
        envs.reset(seed=[3, 4])
        with pytest.raises(ValueError, match=message):
            envs.reset(seed=seed)
        assert len(envs.step([0, 0])[0]) == 2


def test_process_reads_a_tuples_parts_from_the_columns_of_one_array():
    env, hands = GymEnvironment("Blackjack-v1", preprocess=None), np.arange(15).reshape(5, 3)
    assert np.array_equal(env.process(hands), hands)
    with pytest.raises(ValueError, match="hold each part"):
        env.process(hands.T)


def test_a_ready_envs_listed_info_keeps_its_values():
    class Listing(Native):
        def reset(self, **kwargs):
            return self.batch, {
                "legal": [[0, 1], [1]],
                "end": ["win", 3],
                "deep": [{"x": 1}, {"x": 2}],
            }

    info = BatchedEnvironment(Listing(2, GOAL)).reset()[1]
    columns = info["legal"], info["end"], info["deep"]["x"]
    assert [column.tolist() for column in columns] == [[[0, 1], [1]], ["win", 3], [1, 2]]


def test_an_env_beneath_a_wrapper_that_makes_tensors_gets_arrays():
    env = GymEnvironment(
        gymnasium.wrappers.TransformObservation(Sampled(GOAL, GOAL), torch.from_numpy, None)
    )
    env.reset()
    env.step(torch.ones(2))
    assert type(env.unwrapped.action) is np.ndarray
