"""The stages that count events, against rules written out one event at a time, and a peer."""

import math
import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from omegaconf import OmegaConf

import spikeenv
from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv._core.describe import describe
from spikeenv.encoders import (
    BernoulliEncoder,
    LatencyEncoder,
    LIFEncoder,
    PhaseEncoder,
    PoissonEncoder,
    RankOrderEncoder,
    RegularEncoder,
    RepeatEncoder,
)
from spikeenv.preprocess import Binarize, Crop, Subsample
from spikeenv.temporal import EventCamera, FrameStack, SigmaDelta, StepForward
from tests import peers
from tests.fakes import Noise, Sampled


def play(env, steps):
    """One episode's frames `(N, ...)` and numbers of spikes `(N, ...)`."""
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps)
    seen = [env.reset(seed=0), *(env.step(action) for action in actions)]
    return np.stack([s[-1]["gym_obs"] for s in seen]), torch.cat([s[0].sum(1) for s in seen])


def events_one_by_one(values, up, down, most):
    """`(N, 2)` rises and falls of one signal, whose reference takes one step for each."""
    reference, counts = values[0], []
    for value in values:
        ups = downs = 0
        while ups < most and value - reference > up - 1e-10:
            reference, ups = reference + up, ups + 1
        while downs < most and reference - value > down - 1e-10:
            reference, downs = reference - down, downs + 1
        counts.append((ups, downs))
    return counts


def random_walk(steps, size):
    return np.random.default_rng(0).normal(0, 0.1, (steps, size)).cumsum(0).astype(np.float32)


@pytest.mark.parametrize(("off_threshold", "most"), [(0.2, 32), (0.3, 4)])
def test_the_camera_sends_the_count_rules_events(off_threshold, most):
    camera = EventCamera(0.2, off_threshold=off_threshold, max_events=most)
    env = GymEnvironment(
        Sampled(spaces.Box(0, 255, (8, 8), np.uint8)), RegularEncoder(most), temporal=camera
    )
    frames, spikes = play(env, 120)
    expected = np.zeros(spikes.shape)
    for y, x in np.argwhere(np.ptp(frames[:, 0], axis=0)):
        logs = [math.log(value + 0.01) for value in frames[:, 0, y, x].tolist()]
        expected[:, :, y, x] = events_one_by_one(logs, 0.2, off_threshold, most)
    assert expected.sum() > 10_000
    assert (expected.max() == most) == (most == 4)  # one has a backlog, and one has none
    assert np.array_equal(spikes, expected)

    decoded = camera.decode(spikes / most, frames[0])
    error = np.log(frames + 0.01) - np.log(decoded + 0.01)
    caught_up = expected.max(1, keepdims=True) < most
    assert -off_threshold - 1e-5 < error[caught_up].min() < error[caught_up].max() < 0.2 + 1e-5
    if most == 32:
        assert np.array_equal(EventCamera(0.2)(frames), expected > 0)


def test_the_mask_camera_is_stored_as_it_was_released():
    released = {"threshold": 0.2, "off_threshold": None, "epsilon": 0.01, "type": "EventCamera"}
    assert describe(EventCamera()) == released
    assert describe(EventCamera(max_events=4)) == {**released, "max_events": 4}


def test_events_beyond_the_limit_follow_later():
    counts = 3 * StepForward(1, max_events=3)([[0], [7.5], [7.5], [7.5], [7.5], [2], [2]])
    assert counts.T.tolist() == [[0, 3, 3, 1, 0, 0, 0], [0, 0, 0, 0, 0, 3, 2]]


def test_a_change_of_whole_thresholds_counts_in_spite_of_rounding():
    counts = 8 * StepForward(0.1, max_events=8)([[0], [0.7], [0], [-0.3]])
    assert counts.tolist() == [[0, 0], [7, 0], [0, 7], [0, 3]]


@pytest.mark.parametrize("threshold", [0.15, [0.05, 0.1, 0.2, 0.4]])
def test_step_forward_equals_the_published_package(threshold):
    signal = random_walk(500, 4)
    peer = peers.load("spike_encoding.step_forward_converter").StepForwardConverter(threshold)
    theirs = peer.encode(torch.from_numpy(signal.T))  # (UP and DOWN, L, N), with DOWN as -1
    ours = StepForward(threshold)(signal)
    assert ours.sum() > 400
    assert np.array_equal(ours, theirs.abs().flatten(0, 1).T)
    estimate = peer.decode(theirs, torch.from_numpy(signal[0])).T
    assert np.allclose(StepForward(threshold).decode(ours, signal[0]), estimate, atol=1e-4)


@pytest.mark.parametrize("shape", [(), (2,), (2, 2, 5)])
def test_step_forward_decodes_to_within_each_elements_threshold(shape):
    signal = random_walk(300, 20).reshape(300, 2, 2, 5)
    thresholds = np.random.default_rng(1).uniform(0.03, 0.1, shape)
    stage = StepForward(thresholds, max_events=3)
    outputs = stage(signal)
    each = np.broadcast_to(thresholds.T, (5, 2, 2)).T
    for c, y, x in np.ndindex(2, 2, 5):
        expected = events_one_by_one(signal[:, c, y, x].tolist(), *[each[c, y, x]] * 2, 3)
        assert np.array_equal(3 * outputs[:, [c, 2 + c], y, x], expected)
    caught_up = np.maximum(outputs[:, :2], outputs[:, 2:]) < 1
    is_near = np.abs(stage.decode(outputs, signal[0]) - signal) < each + 1e-6
    assert is_near[caught_up].all()
    assert not is_near.all()


def test_thresholds_come_in_any_kind_of_list():
    given = [OmegaConf.create([1, 0.5]), np.float32([1, 0.5]), torch.tensor([1, 0.5]), (1, 0.5)]
    assert {StepForward(thresholds).threshold for thresholds in given} == {(1.0, 0.5)}


@pytest.mark.parametrize("steps", [1, 3, 7, 20, 49, 100, 255, 1000])
def test_regular_spikes_are_exactly_the_count(steps):
    counts = np.arange(steps + 1)
    outputs = StepForward(1, max_events=steps)([0 * counts, counts])[1, : steps + 1]
    assert np.array_equal(RegularEncoder(steps)(outputs).sum(0), counts)
    assert np.array_equal(SigmaDelta(steps)([outputs] * 50), [outputs] * 50)


def test_sigma_delta_keeps_a_faint_rate():
    space = spaces.Box(np.float32([0.04, 0, 0.001, 0.37, 1]), np.float32([0.04, 0, 0.001, 0.37, 1]))

    def hertz(**options):
        env = GymEnvironment(Sampled(space), RegularEncoder(20), preprocess=None, **options)
        return play(env, 49)[1].sum(0).tolist()  # 50 windows are a second

    assert hertz() == [0, 0, 0, 350, 1000]
    assert hertz(temporal=SigmaDelta(20)) == [40, 0, 1, 370, 1000]


@pytest.mark.parametrize("levels", [1, 20, 300])
def test_sigma_delta_is_never_a_spike_behind(levels):
    frames = np.random.default_rng(0).random((3000, 8), np.float32) ** np.arange(8, dtype="f")
    outputs = SigmaDelta(levels)(frames)
    spikes = RegularEncoder(levels).encode(outputs, range(3000)).sum(1).numpy()
    behind = levels * frames.cumsum(0, np.float64) - spikes.cumsum(0)
    assert behind.min() > -0.1 and behind.max() < 1
    decoded = SigmaDelta(levels).decode(spikes / levels, frames[0])
    assert np.array_equal(decoded, outputs)
    assert np.abs(decoded - frames).max() < 1 / levels


def test_sigma_delta_stays_within_one_spike_in_a_long_episode():
    frames = np.float32([[0.9, 0.04, 1 / 3, 0.999999]] * 100_000)
    spikes = np.rint(1000 * SigmaDelta(1000)(frames).astype(float))
    assert np.abs(spikes.cumsum(0) - 1000 * frames.cumsum(0, float)).max() < 1


@pytest.mark.parametrize(
    ("stage", "size"),
    [
        (StepForward(0.1), 23),
        (SigmaDelta(1), 12),
        (StepForward(0.1, max_events=5), 180),
        (EventCamera(max_events=255), 180),
        (SigmaDelta(5), 90),
        (SigmaDelta(256), 360),
    ],
    ids=repr,
)
def test_counts_are_recorded_in_a_byte_or_less(stage, size, tmp_path):
    encoder = RegularEncoder(getattr(stage, "max_events", None) or stage.levels)
    env = GymEnvironment(Noise(length=4), encoder, temporal=stage)
    recording = spikeenv.record(env, tmp_path / "counts.h5", episodes=1, policy=lambda *_: 0)
    assert recording.codec.record_size == size
    env.reset(seed=0)
    for step in range(1, 4):
        assert env.step(0)[0][0].equal(recording[step]["spikes"])


COUNTERS = [EventCamera(max_events=16), StepForward(0.1, max_events=16), SigmaDelta(16)]


@pytest.mark.parametrize(
    ("stage", "encoder", "max_prob"),
    [
        (COUNTERS[0], RegularEncoder(8), 1),
        (COUNTERS[1], RegularEncoder(16, max_prob=0.5), 1),
        (COUNTERS[2], RegularEncoder(16), 0.5),
        ([COUNTERS[0], FrameStack(2), Crop(1)], RegularEncoder(8), 1),
    ],
    ids=str,
)
def test_a_window_with_no_room_for_the_events_is_refused(stage, encoder, max_prob):
    message = r"up to 16 events.*up to 8 spikes.*RegularEncoder\(time=16, dt=1\)"
    with pytest.raises(ValueError, match=message):
        GymEnvironment(Noise(), encoder, temporal=stage, max_prob=max_prob)
    with pytest.raises(ValueError, match=message):
        BatchedEnvironment(Noise, 2, encoder, temporal=stage, max_prob=max_prob)


@pytest.mark.parametrize(
    ("stage", "encoder", "message"),
    [
        (COUNTERS[0], RegularEncoder(20), "more spikes than others"),
        (COUNTERS[1], PoissonEncoder(16), "fires at random"),
        (COUNTERS[2], BernoulliEncoder(16), "fires at random"),
        (COUNTERS[0], LatencyEncoder(8), "same spikes for different counts"),
        (COUNTERS[0], RankOrderEncoder(32), "same spikes for different counts"),
        (SigmaDelta(32), LIFEncoder(32), "same spikes for different counts"),
        ([COUNTERS[0], Subsample(2)], RegularEncoder(16), "Give carry=True"),
        ([COUNTERS[0], Subsample(2)], PoissonEncoder(16), "fires at random"),
    ],
    ids=str,
)
def test_other_pairings_that_lose_events_are_named_once(stage, encoder, message):
    for make in (GymEnvironment, lambda env, *a, **k: BatchedEnvironment(Noise, 2, *a, **k)):
        with pytest.warns(spikeenv.SpikeWarning, match=message) as caught:
            make(Noise(), encoder, temporal=stage)
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("stage", "encoder"),
    [
        (COUNTERS[0], None),
        (COUNTERS[0], RepeatEncoder(3)),
        (COUNTERS[0], RegularEncoder(8, dt=0.5)),
        (COUNTERS[0], RegularEncoder(48)),
        (COUNTERS[0], RegularEncoder(32, max_prob=0.5)),
        (COUNTERS[0], LatencyEncoder(17)),
        (COUNTERS[0], PhaseEncoder(8)),
        (StepForward(0.1), BernoulliEncoder(4)),
        (EventCamera(), PoissonEncoder(4)),
        ([COUNTERS[0], Binarize()], RegularEncoder(5)),
        ([EventCamera(max_events=64), Subsample(2), SigmaDelta(16)], RegularEncoder(16)),
    ],
    ids=str,
)
def test_sound_pairings_pass_in_silence(stage, encoder):
    with warnings.catch_warnings(action="error"):
        env = GymEnvironment(Noise(length=5), encoder, temporal=stage)
    assert play(env, 2)[1].any()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: EventCamera(max_events=0), "max_events must be at least 1"),
        (lambda: StepForward(1, max_events=None), "max_events must be an integer"),
        (lambda: StepForward([1, 0]), "threshold must be a finite number above 0"),
        (lambda: StepForward("1e-3"), "threshold must be a number"),
        (lambda: StepForward([[1], [1, 2]]), "one shape"),
        (lambda: StepForward([]), "one shape"),
        (lambda: StepForward([1, 2])(np.zeros((5, 3))), r"shape \(2,\).*3 of them"),
        (lambda: StepForward(1)([0, 1, 2]), r"frames\[:, None\]"),
        (lambda: StepForward(1)([[0], [np.nan]]), "hold NaN"),
        (lambda: StepForward(1)([[0], [np.inf]]), "cannot follow.*inf"),
        (lambda: StepForward(1).step(np.zeros(3), np.zeros(2)), "one shape"),
        (lambda: SigmaDelta(0.5), "levels must be an integer"),
        (lambda: SigmaDelta(4)([[2.0]]), r"SigmaDelta needs frames in \[0, 1\].*Rescale"),
        (lambda: SigmaDelta(4).start(np.float32([np.nan])), "from nan"),
        (lambda: EventCamera().decode([[0, 1]], [0.5]), r"max_events=n"),
        (lambda: StepForward(1).decode(np.zeros((5, 4, 2)), [0]), "mean over T"),
        (lambda: StepForward(1, max_events=4).decode([[3, 0]], [0]), "Divide"),
    ],
)
def test_wrong_use_is_refused_by_name(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()
