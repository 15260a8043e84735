"""Stateless stages and functions in a `temporal` list."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv

from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.encoders import BernoulliEncoder, PoissonEncoder
from spikeenv.preprocess import Crop, Population, Rescale, SplitSign, Subsample
from spikeenv.temporal import DeltaHistory, FrameDifference, FrameStack, SigmaDelta
from tests.envs.test_checkpoints import through_a_file
from tests.fakes import Noise, Scripted


def played(env, steps=5):
    infos = [env.reset(seed=0)[1], *(env.step(1)[-1] for _ in range(steps))]
    return (np.stack([info[key] for info in infos]) for key in ("gym_obs", "delta_obs"))


def background(frame):
    return np.maximum(frame, 0.05, out=frame)


@pytest.mark.parametrize("floor", [background, Rescale(-1 / 19, 1)], ids=["function", "stage"])
def test_a_background_rate_after_the_delta_history(floor):
    encoder = PoissonEncoder(100, max_rate=200)
    still = Scripted(Box(0, 1, (1, 80, 80), np.uint8), [np.eye(80, dtype=np.uint8)[None]])
    env = GymEnvironment(still, encoder, temporal=[DeltaHistory(1), floor])
    frames, outputs = played(env)
    assert np.allclose(outputs, DeltaHistory(1)(frames).clip(0.05, 1))
    assert 1000 * env.step(0)[0].mean() == pytest.approx(10, abs=0.5)  # the standard error is 0.12
    assert env.codec.record_size == (6400 if isinstance(floor, Rescale) else 4 * 6400)


def test_a_stage_takes_its_defaults_from_the_space_at_its_place():
    temporal = [FrameDifference(), Rescale(), Population(3)]
    env = GymEnvironment("Pendulum-v1", BernoulliEncoder(2), preprocess=None, temporal=temporal)
    infos = [env.reset(seed=0)[1], env.step([2.0])[-1]]
    change = FrameDifference()([info["gym_obs"] for info in infos])[1]
    assert np.allclose(infos[1]["delta_obs"], Population(3, 0, 1)(change / 16))


@pytest.mark.parametrize(
    ("temporal", "expected"),
    [
        (Crop(2), lambda x: x[:, :, 2:]),
        ([np.negative, SplitSign()], lambda x: np.concatenate([0 * x, x], 1)),
        ([lambda x: x.max(0)], lambda x: x.max(1, keepdims=True)),
        ([np.max], lambda x: x.max((1, 2, 3))[:, None]),
        ([FrameStack(2, "new"), np.square], lambda x: FrameStack(2, "new")(x) ** 2),
        ([np.square, [None, DeltaHistory(1)]], lambda x: DeltaHistory(1)(x**2)),
        ([lambda x: x > 0.5, SigmaDelta(3)], lambda x: x > 0.5),
    ],
)
def test_lists_give_what_their_parts_do(temporal, expected):
    frames, outputs = played(GymEnvironment(Noise(length=9), temporal=temporal))
    assert np.array_equal(outputs, expected(frames))


def test_a_function_cannot_change_the_frames_that_a_stage_keeps():
    frames, _ = played(GymEnvironment(Noise(length=9)))
    env = GymEnvironment(Noise(length=9), temporal=[DeltaHistory(2), background])
    own_frames, outputs = played(env)
    assert np.array_equal(own_frames, frames)
    assert np.array_equal(outputs, DeltaHistory(2)(frames).clip(np.float32(0.05)))


def test_a_functions_range_is_checked_only_where_it_matters():
    def double(frame):
        return 2 * frame

    assert GymEnvironment(Noise(), temporal=[double]).reset(seed=0)[0].max() > 1
    GymEnvironment(Noise(), PoissonEncoder(2), temporal=[double, Rescale(0, 1)]).reset()
    for encoder, temporal in [(PoissonEncoder(2), [double]), (None, [double, DeltaHistory(1)])]:
        env = GymEnvironment(Noise(), encoder, temporal=temporal)
        with pytest.raises(
            ValueError, match=r"temporal list gave values.*Rescale\(low, high\) after"
        ):
            env.reset(seed=0)


def test_lists_run_in_workers_and_ready_envs_and_resume():
    options = {"encoder": BernoulliEncoder(3)}
    options["temporal"] = [FrameDifference(), Subsample(2), lambda x: x / 2, DeltaHistory(1)]
    serial = BatchedEnvironment(Noise, 2, **options)
    ready = BatchedEnvironment(SyncVectorEnv([Noise] * 2), **options)
    for envs in (serial, ready):
        envs.reset(seed=0)
        envs.step([0, 1])
    with BatchedEnvironment(Noise, 2, parallel=1, **options) as in_worker:
        in_worker.load_state_dict(through_a_file(serial.state_dict()))
        first, *others = (
            np.stack([envs.step([1, 2])[0] for _ in range(8)])
            for envs in (serial, ready, in_worker)
        )
    assert first.any()
    assert all(np.array_equal(first, other) for other in others)


def test_a_checkpoint_knows_the_stateless_stages():
    env, other = (GymEnvironment(Noise(), temporal=[FrameStack(2), Rescale(0, h)]) for h in (1, 2))
    env.reset()
    with pytest.raises(ValueError, match=r"temporal.stages\[1\].high was 1.0 and is 2.0"):
        other.load_state_dict(env.state_dict())


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("gray84", "A preset goes in preprocess="),
        (Rescale, "must be an instance"),
        (PoissonEncoder(2), "encoder="),
        (lambda x: None, "must return an array of numbers"),
        (lambda x: x[x > 0.5], "must always give the same"),
        (Crop(input_shape=(3, 6, 5)), r"got \(6, 6, 5\)"),
    ],
)
def test_wrong_items_are_refused_by_name(item, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(played(GymEnvironment(Noise(length=9), temporal=[FrameStack(2), item])))
