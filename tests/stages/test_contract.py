"""One checklist that every stage passes, on every kind of space."""

import dataclasses
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from spikeenv import GymEnvironment, preprocess
from spikeenv._core.describe import ADDED_LATER, describe, differences
from spikeenv.preprocess import (
    Axes,
    Binarize,
    CenterSurround,
    Crop,
    Foreground,
    Grayscale,
    Mask,
    OneHot,
    Population,
    Rescale,
    SplitSign,
    Subsample,
)
from tests.fakes import Sampled

METHODS = ["area", "bilinear", "bicubic", "nearest", "stride", "max"]
FOR_IMAGES = [
    Axes("HWC"),
    Crop(2, 10, 1, 7),
    Mask(0, 3, value=1),
    *(Grayscale(method) for method in ("rec601", "rec709", "mean")),
    *(Subsample((6, 4), method) for method in METHODS),
    Subsample((30, 17), "bicubic"),
    *(
        Foreground(rule, [0] if rule == "fixed" else [])
        for rule in ("row", "frame", "edges", "fixed")
    ),
    CenterSurround(),
]
FOR_ANY = [Binarize(0.5), Binarize("otsu"), Rescale(), Rescale(0.25, 0.75), SplitSign()]
FOR_ANY += [Population(3), Population(3, -1, 4)]
IMAGES = [
    spaces.Box(0, 255, (3, 12, 8), np.uint8),
    spaces.Box(0, 255, (1, 12, 8), np.uint8),
    spaces.Box(0, 1, (1, 12, 8), np.uint8),
    spaces.Box(0, 1, (3, 12, 8), np.float32),
    spaces.Box(-1, 1, (1, 12, 8), np.float64),
    spaces.Box(-5, 100, (3, 12, 8), np.int64),
]
VECTORS = [
    spaces.Box(np.float32([-1, 0, 0]), np.float32([1, 2, 9])),
    spaces.Box(0, 3, (5,), np.int8),
]
CASES = [
    *((stage, space) for stage in FOR_IMAGES for space in IMAGES),
    *((stage, space) for stage in FOR_ANY for space in IMAGES + VECTORS),
    *((OneHot(), space) for space in IMAGES + VECTORS if space.dtype.kind in "iu"),
    *((OneHot(4), space) for space in (IMAGES[2], VECTORS[1])),
]
every_case = pytest.mark.parametrize(("stage", "space"), CASES, ids=str)


def frames_of(space):
    space.seed(0)
    extremes = np.where(space.sample() > space.sample(), space.high, space.low)
    return [space.sample(), space.low.copy(), space.high.copy(), extremes]


def test_every_public_stage_is_on_the_checklist():
    listed = {type(stage).__name__ for stage, _ in CASES}
    assert listed == {*preprocess.__all__} - {"Stage", "ValueMap"}


@every_case
def test_a_bound_stage_keeps_its_promises(stage, space):
    bound, declared = stage.bind(space), stage.output_space(space)
    assert type(bound) is type(stage)
    assert bound.output_space(space) == declared
    twins = [bound.bind(space), pickle.loads(pickle.dumps(bound))]
    for frame in frames_of(space):
        before, output = frame.copy(), bound.apply(frame)
        assert declared.contains(output)
        assert np.array_equal(frame, before)
        assert all(np.array_equal(twin.apply(frame), output) for twin in twins)
        if getattr(declared, "levels", None) is not None:
            assert np.isin(output, declared.levels).all()

    frames = np.array(frames_of(space))
    each = np.array([bound.apply(frame) for frame in frames])
    assert np.array_equal(bound.apply(frames), each)
    in_pairs = bound.apply(frames.reshape(2, 2, *space.shape))
    assert np.array_equal(in_pairs, each.reshape(2, 2, *each.shape[1:]))


@pytest.mark.parametrize(("stage", "space"), CASES[::5], ids=str)  # each stage, and each space
def test_an_env_gives_what_the_bound_stage_does(stage, space):
    env = GymEnvironment(Sampled(space), preprocess=stage, keep_raw=True)
    info = env.reset(seed=0)[1]
    assert np.array_equal(info["gym_obs"], np.float32(stage.bind(space).apply(info["raw_obs"])))
    assert np.array_equal(env.process([info["raw_obs"]])[0], info["gym_obs"])


@pytest.mark.parametrize("stage", [*FOR_IMAGES, *FOR_ANY, OneHot(4)], ids=repr)
def test_stages_are_values_that_can_check_their_input_shape(stage):
    assert pickle.loads(pickle.dumps(stage)) == stage
    assert hash(dataclasses.replace(stage)) == hash(stage)
    with pytest.raises(dataclasses.FrozenInstanceError):
        stage.input_shape = (1,)
    checking, image = (
        dataclasses.replace(stage, input_shape=[3, 12, 8]),
        frames_of(IMAGES[0])[0] % 4,
    )
    assert np.array_equal(checking(image), stage(image))
    with pytest.raises(ValueError, match=r"expects input of shape \(3, 12, 8\), got \(3, 8, 12\)"):
        checking(image.swapaxes(1, 2))


@pytest.mark.parametrize("stage", [Rescale(0, [2, 4]), Population(3, 0, 4), OneHot(3)], ids=repr)
def test_apply_needs_no_bind_if_every_argument_is_given(stage):
    assert np.array_equal(stage.apply(np.array([2, 1])), stage([2, 1]))


@pytest.mark.parametrize("stage", [Rescale(), Population(3, high=4), OneHot()], ids=repr)
def test_apply_without_bind_names_what_it_lacks(stage):
    with pytest.raises(ValueError, match=r"Call apply on stage.bind\(space\)"):
        stage.apply(np.uint8([2, 1]))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float64])
def test_only_bytes_are_rounded_by_an_unbound_subsample(dtype):
    assert Subsample(1).apply(np.array([[[1, 0], [0, 0]]], dtype)) == 0.25


def test_binding_keeps_a_subclass_and_its_apply():
    class Doubled(Subsample):
        def __init__(self):
            super().__init__(1)

        def apply(self, frame):
            return 2 * super().apply(frame)

    assert Doubled().bind(spaces.Box(0, 1, (1, 2, 2))).apply(np.eye(2, dtype="f")[None]) == 1


def test_an_option_added_later_is_stored_only_when_it_is_used():
    released = describe(dataclasses.make_dataclass("Blur", ["size"])(3))
    added = ("repeats", int, dataclasses.field(default=1, metadata=ADDED_LATER))
    later = dataclasses.make_dataclass("Blur", ["size", added])
    assert describe(later(3)) == released
    assert list(differences(released, describe(later(3, 2)))) == ["repeats was None and is 2 here"]
