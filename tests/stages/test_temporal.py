from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium import spaces
from omegaconf import OmegaConf

import spikeenv
from spikeenv.temporal import (
    DeltaHistory,
    EventCamera,
    FrameDifference,
    FramePool,
    FrameStack,
    TemporalStage,
    Trail,
)
from tests.fakes import Noise


@dataclass(frozen=True)
class Peak(TemporalStage):
    """A user's stage, which changes its state in place."""

    def start(self, frame):
        return frame, {"peak": frame.copy()}

    def step(self, frame, state):
        return np.maximum(state["peak"], frame, out=state["peak"]), state


# The built-in ones are in test_temporal_contract.py.
STAGES = [FramePool(3, lambda stack: np.median(stack, axis=0)), Peak()]


def pixel(stage, values):
    return stage(np.float32(values)[:, None])


def test_delta_history_of_one_pixel():
    reset_frame, steps = [0.7], [0.1, 0.9, 0.2, 0.9, 0.5, 0.9, 0, 0.9, 0.9]
    expected = [0.7, 0.1, 0.9, 0.2, 0.9, 0.2, 0.2, 0, 0.4, 0.4]
    assert pixel(DeltaHistory(2, 2), reset_frame + steps).ravel() == pytest.approx(expected)


def test_a_history_of_one_frame():
    assert pixel(DeltaHistory(1), [0.5, 0.25, 0.75, 0.5]).ravel().tolist() == [0.5, 0.25, 0.5, 0]


def test_stack_begins_full_of_the_first_frame():
    assert pixel(FrameStack(3), [5, 6]).tolist() == [[5, 5, 5], [5, 5, 6]]
    two_channels = [[1, 2], [3, 4]]
    assert FrameStack(2)(two_channels)[1].tolist() == [1, 2, 3, 4]
    assert FrameStack(2, "new")(two_channels)[1].tolist() == [[1, 2], [3, 4]]


def test_pool():
    assert pixel(FramePool(2), [4, 2, 1, 3]).ravel().tolist() == [4, 4, 2, 3]
    assert pixel(FramePool(2, "mean"), [4, 2, 1]).ravel().tolist() == [4, 3, 1.5]
    assert pixel(FramePool(2, lambda stack: stack[0]), [4, 2, 1]).ravel().tolist() == [4, 4, 2]


def test_difference():
    assert pixel(FrameDifference(), [2, 5, 1]).tolist() == [[0, 0], [3, 0], [0, 4]]
    lagged = pixel(FrameDifference(2, ("off", "frame")), [5, 4, 3, 1])
    assert lagged.tolist() == [[0, 5], [1, 4], [2, 3], [3, 1]]
    assert FrameDifference(channels="on").channels == ("on",)


def test_trail_fades_and_clamps():
    assert pixel(Trail(), [0, 1, 0, 0, 0, 0]).ravel().tolist() == [0, 1, 0.75, 0.5, 0.25, 0]
    assert pixel(Trail(), [0, 1, 0, 1]).ravel().tolist() == [0, 1, 0.75, 1]


def test_slow_drift_fires_each_time_it_passes_a_threshold():
    camera = EventCamera(0.25, off_threshold=0.45, epsilon=1e-9)
    rising = pixel(camera, 0.1 * np.exp(0.07 * np.arange(16)))
    assert np.flatnonzero(rising[:, 0]).tolist() == [4, 8, 11, 15]
    assert not rising[:, 1].any()
    falling = pixel(camera, np.exp(-0.07 * np.arange(16)))
    assert np.flatnonzero(falling[:, 1]).tolist() == [7, 13]
    assert not falling[:, 0].any()


def test_no_events_at_reset_or_while_the_scene_is_still():
    dark, bright = np.random.default_rng(0).random((2, 500)) * [[0.1], [0.3]] + [[0], [0.7]]
    events = EventCamera(0.1)([dark, dark, bright, bright, dark, dark, dark])
    assert events.sum(1).tolist() == [0, 0, 500, 0, 500, 0, 0]


@pytest.mark.parametrize("stage", [*STAGES, [FrameDifference(), FrameStack(2)]])
def test_live_equals_stored_and_nothing_crosses_a_reset(stage):
    env, twin = (spikeenv.GymEnvironment(Noise(length=7), temporal=stage) for _ in range(2))
    twin.reset(seed=1)
    for episode in range(3):
        infos = [env.reset(seed=None if episode else 0)[1]]
        for _ in range(7):
            infos.append(env.step(1)[-1])
            twin.reset()  # it shares the stage object, and must not share its state
        expected = np.stack([info["gym_obs"] for info in infos])
        for part in stage if isinstance(stage, list) else [stage]:
            expected = part(expected)
        assert np.array_equal([info["delta_obs"] for info in infos], expected)
        assert all(env.frame_space.contains(frame) for frame in expected)


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: type(stage).__name__)
def test_stored_frames_restart_where_first_says(stage):
    frames = np.random.default_rng(0).random((12, 2, 3, 3), np.float32)
    before = frames.copy()
    separately = np.concatenate([stage(frames[:7]), stage(frames[7:])])
    assert np.array_equal(stage(frames, first=np.arange(12) == 7), separately)
    assert np.array_equal(frames, before)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: FrameStack(0), "n must be at least 1"),
        (lambda: FrameStack(2, "channels"), "Did you mean 'channel'"),
        (lambda: FrameDifference(channels=[]), "at least one"),
        (lambda: Trail(4), "list of numbers"),
        (lambda: EventCamera(0), "threshold must be a finite number above 0"),
        (lambda: pixel(EventCamera(), [-1]), "log of intensity"),
        (lambda: pixel(DeltaHistory(1), [0, 255]), r"\[0, 255\].*Rescale"),
        (lambda: pixel(FramePool(2, np.median), [0]), "Reduce axis 0 only"),
        (lambda: Trail()([[0.0]], first=[True, False]), "first must have shape"),
        (
            lambda: FrameStack(10**6).output_space(spaces.Box(0, 1, (1, 80, 80))),
            "23.8 GiB.*largest factor is stored frames.*SPIKEENV_MAX_GIB",
        ),
    ],
)
def test_wrong_use_is_refused_by_name(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize("stage", [FrameDifference(), FrameStack(4), EventCamera()])
@pytest.mark.parametrize(("shape", "fix"), [((5, 8, 8), "None"), ((5, 21, 16, 3), "transpose")])
def test_stored_images_with_no_channel_axis_in_front_are_refused(stage, shape, fix):
    with pytest.raises(ValueError, match=fix):
        stage(np.zeros(shape))


def test_stages_that_go_pixel_by_pixel_take_images_with_no_channel_axis():
    frames = np.eye(3)[:, None].repeat(2, 1)
    assert np.array_equal(FramePool(2)(frames)[2], [[0, 1, 1]] * 2)
    assert FrameStack(2, axis="new")(frames).shape == (3, 2, 2, 3)


def test_a_trail_refuses_frames_that_would_saturate_it():
    with pytest.raises(ValueError, match=r"Trail needs.*\[0, 199\].*Rescale"):
        Trail()([[0], [199]])


def test_lists_from_yaml():
    config = OmegaConf.create("{both: [frame, on, off], one: off, weights: [0.5, 1]}")
    assert FrameDifference(channels=config.both) == FrameDifference(1, ("frame", "on", "off"))
    assert FrameDifference(channels=config.one) == FrameDifference(channels="off")
    assert Trail(config.weights) == Trail((0.5, 1.0))
    with pytest.raises(ValueError, match="channels must be one of"):
        FrameDifference(channels=[1, 0])


def as_hydra_passes(stages):
    return OmegaConf.create(stages, flags={"allow_objects": True})


@pytest.mark.parametrize("sequence", [as_hydra_passes, deque])
def test_any_sequence_of_stages_is_a_list(sequence):
    stages = [FramePool(2), Trail(), FrameDifference(), EventCamera(), Peak()]
    env, twin = (spikeenv.GymEnvironment(Noise(), temporal=t) for t in (stages, sequence(stages)))
    env.reset(seed=0)
    twin.load_state_dict(env.state_dict())
    assert env.step(1)[0].equal(twin.step(1)[0])
