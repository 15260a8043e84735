"""Temporal stages against `temporal_f52a766.pt`, which that release wrote with `to_store`."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch

from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.temporal import (
    DeltaHistory,
    EventCamera,
    FrameDifference,
    FramePool,
    FrameStack,
    SigmaDelta,
    StepForward,
    Trail,
)

STAGES = [
    FramePool(2, "mean"),
    FrameStack(2),
    FrameDifference(2, ("frame", "on", "off")),
    EventCamera(0.1, max_events=4),
    DeltaHistory(2, 2),
    Trail(),
    StepForward(0.2, max_events=2),
    SigmaDelta(3),
]
ALONE = [*STAGES, FramePool(3), FrameStack(3, "new"), EventCamera(), SigmaDelta(1000)]


def digest(stage):
    """Of the outputs for two episodes of images."""
    frames = np.float32(np.arange(200 * 24) ** 2 % 251 / 250).reshape(200, 2, 3, 4) ** 2
    return hashlib.sha256(stage(frames, first=np.arange(200) == 150).tobytes()).hexdigest()


def make(kind):
    options = {"preprocess": "auto", "temporal": STAGES}
    if kind == "single":
        return GymEnvironment("CartPole-v1", **options)
    return BatchedEnvironment("CartPole-v1", 2, **options)


def play(env, steps):
    each = (env.step(np.full(env.action_space.shape, (t + 1) // 2 % 2)) for t in steps)
    return torch.stack([torch.as_tensor(info["delta_obs"]) for *_, info in each])


def to_store():
    stored = {repr(stage): digest(stage) for stage in ALONE}
    for kind in "single", "batch":
        env = make(kind)
        env.reset(seed=0)
        play(env, range(7))
        stored[kind] = env.state_dict(), play(env, range(7, 19))
    return stored


@pytest.fixture(scope="module")
def stored():
    return torch.load(Path(__file__).with_name("temporal_f52a766.pt"), weights_only=True)


@pytest.mark.parametrize("stage", ALONE, ids=repr)
def test_a_stage_gives_the_released_frames(stage, stored):
    assert digest(stage) == stored[repr(stage)]


@pytest.mark.parametrize("kind", ["single", "batch"])
def test_a_released_checkpoint_goes_on_in_mid_episode(kind, stored):
    (state, frames), env = stored[kind], make(kind)
    env.load_state_dict(state)
    assert frames.flatten(1).any(1).all()
    assert play(env, range(7, 19)).equal(frames)
