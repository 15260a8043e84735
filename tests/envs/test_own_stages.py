"""Stages that users write, with the slips that they make."""

import enum
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytest
import torch
from gymnasium import spaces

from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.preprocess import Grayscale, Population, Rescale, Stage, Subsample
from spikeenv.temporal import TemporalStage
from tests.fakes import Sampled


def pictures():
    return Sampled(spaces.Box(0, 255, (8, 8, 3), np.uint8))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
@pytest.mark.parametrize("between", [[], [Grayscale(), Subsample(4)]], ids=["ints", "floats"])
@pytest.mark.parametrize("scaling", [Rescale(), Population(3)], ids=["rescale", "population"])
def test_the_ends_of_a_wide_integer_are_no_range_to_scale_by(dtype, between, scaling):
    with pytest.raises(ValueError, match="declares no finite range"):
        GymEnvironment(pictures(), preprocess=[lambda f: f.astype(dtype), *between, scaling])


def test_auto_scales_bounded_integers_and_leaves_unbounded_ones():
    ends = np.iinfo(np.int32)
    space = spaces.Box(
        np.array([0, 0, ends.min]), np.array([4, ends.max, ends.max]), dtype=np.int32
    )
    _, info = GymEnvironment(Sampled(space), keep_raw=True).reset(seed=1)
    assert np.array_equal(info["gym_obs"], np.float32(info["raw_obs"] / [4, 1, 1]))


@dataclass(frozen=True)
class Shrink(Stage):
    by: Any
    type: Any = None

    def apply(self, frame):
        return frame // self.by

    def output_space(self, space):
        return space


def test_floats_are_refused_from_a_stage_that_declares_whole_numbers():
    with pytest.raises(ValueError, match=r"Shrink.*gave float64, but its output_space"):
        GymEnvironment(pictures(), preprocess=[Shrink(2.5), Rescale()]).reset()
    env = GymEnvironment(pictures(), preprocess=Shrink(2), keep_raw=True)
    _, info = env.reset(seed=0)
    assert np.array_equal(info["gym_obs"], info["raw_obs"].transpose(2, 0, 1) // 2)


Mode = enum.Enum("Mode", "NEAR FAR")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("near", "far"),
        (Mode.NEAR, Mode.FAR),
        (torch.ones(2), torch.zeros(2)),
        (partial(np.roll, shift=1), partial(np.roll, shift=2)),
    ],
    ids=["text", "enum", "tensor", "partial"],
)
def test_a_checkpoint_knows_a_stages_fields(one, other):
    env, same, different = (
        GymEnvironment(pictures(), preprocess=Shrink(2, value)) for value in (one, one, other)
    )
    spikes, _ = env.reset(seed=0)
    assert same.load_state_dict(env.state_dict())[0].equal(spikes)
    with pytest.raises(ValueError, match=r"another configuration: preprocess\[0\].type_"):
        different.load_state_dict(env.state_dict())


class Previous(TemporalStage):
    def __init__(self):
        self.seen = []

    def start(self, frame):
        return self.step(frame, None)

    def step(self, frame, state):
        self.seen.append(frame)
        return self.seen[-2:][0], None


def test_a_temporal_stage_that_keeps_frames_on_itself_mixes_no_rows():
    envs = BatchedEnvironment("CartPole-v1", 2, temporal=Previous())
    first = envs.reset(seed=0)[1]["gym_obs"]
    assert np.array_equal(envs.step([0, 1])[4]["delta_obs"], first)
