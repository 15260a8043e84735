"""One checklist that every temporal stage passes, on every kind of space that it takes."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from omegaconf import OmegaConf

from spikeenv import BatchedEnvironment, GymEnvironment, temporal
from spikeenv._core.spaces import levels_of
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
from tests.envs.test_checkpoints import through_a_file
from tests.fakes import Sampled

FOR_ANY = [
    FrameStack(3),
    FrameStack(2, "new"),
    FramePool(2),
    FramePool(3, "mean"),
    FrameDifference(2, ("frame", "on", "off")),
    StepForward(0.3),
    StepForward([0.1, 0.2, 0.7], max_events=3),
]
FOR_UNIT = [
    DeltaHistory(2, 2),
    Trail(),
    EventCamera(),
    EventCamera(0.3, off_threshold=0.5, max_events=7),
    SigmaDelta(1),
    SigmaDelta(7),
    SigmaDelta(500),
]
UNIT = [spaces.Box(0, 1, (3, 4, 5)), spaces.Box(0, 1, (3,)), spaces.Box(0, 1, (3, 2, 5), np.uint8)]
SIGNED = [spaces.Box(np.float32([-1, 0, 0]), np.float32([1, 2, 9]))]
CASES = [
    *((stage, space) for stage in FOR_ANY + FOR_UNIT for space in UNIT),
    *((stage, space) for stage in FOR_ANY for space in SIGNED),
]
every_case = pytest.mark.parametrize(("stage", "space"), CASES, ids=str)
every_stage = pytest.mark.parametrize("stage", FOR_ANY + FOR_UNIT, ids=repr)


def frames_of(space):
    space.seed(0)
    return np.float32([*(space.sample() for _ in range(6)), space.low, space.high, space.low])


def test_every_public_stage_is_on_the_checklist():
    assert {type(stage).__name__ for stage, _ in CASES} == {*temporal.__all__} - {"TemporalStage"}


@every_case
def test_a_stage_keeps_its_promises(stage, space):
    frames, declared = frames_of(space), stage.output_space(space)
    frames.flags.writeable = False
    outputs = stage(frames)
    output, state = stage.start(frames[0])
    assert np.array_equal(output, outputs[0])
    for frame, expected in zip(frames[1:], outputs[1:], strict=True):
        kept = copy.deepcopy(state)
        output, next_state = stage.step(frame, state)
        np.testing.assert_equal(state, kept)
        assert output.dtype == np.float32
        assert np.array_equal(output, expected)
        assert (declared.low <= output).all() and (output <= declared.high).all()
        state = next_state
    assert outputs.shape[1:] == declared.shape
    assert outputs.any()
    if (levels := levels_of(declared)) is not None:
        assert np.isin(outputs, levels).all()


@every_stage
def test_an_env_gives_what_the_stage_does_and_resumes_at_any_step(stage):
    options, space = {"preprocess": None, "temporal": stage}, UNIT[2 * (stage in FOR_ANY)]
    env, twin = (GymEnvironment(Sampled(copy.deepcopy(space)), **options) for _ in range(2))
    infos = [env.reset(seed=0)[1]]
    for step in range(9):
        if step == 6:
            infos.append(env.reset()[1])
        twin.load_state_dict(through_a_file(env.state_dict()))
        infos.append(env.step(0)[-1])
        assert np.array_equal(twin.step(0)[-1]["delta_obs"], infos[-1]["delta_obs"])
    frames, outputs, first = ([i[key] for i in infos] for key in ("gym_obs", "delta_obs", "first"))
    assert np.array_equal(outputs, stage(frames, first=first))
    assert np.array_equal(env.unpack(env.pack(outputs)), outputs)


@every_stage
@pytest.mark.parametrize("is_ready", [False, True])
def test_the_envs_of_a_batch_share_no_state(stage, is_ready):
    makers = [lambda: Sampled(copy.deepcopy(UNIT[0]))] * 2
    source = SyncVectorEnv(makers) if is_ready else makers
    envs = BatchedEnvironment(source, preprocess=None, temporal=stage)
    infos = [envs.reset(seed=0)[1], *(envs.step([0, 0])[-1] for _ in range(6))]
    for row in range(2):
        frames, outputs = (np.stack([i[k][row] for i in infos]) for k in ("gym_obs", "delta_obs"))
        assert np.array_equal(outputs, stage(frames))


@every_stage
def test_stages_are_values(stage):
    frames = frames_of(UNIT[1])
    outputs = stage(frames)
    in_a_config = OmegaConf.create([stage], flags={"allow_objects": True})
    for twin in (
        pickle.loads(pickle.dumps(stage)),
        dataclasses.replace(stage),
        eval(repr(stage)),
        OmegaConf.to_object(in_a_config)[0],
    ):
        assert (twin, hash(twin)) == (stage, hash(stage))
        assert np.array_equal(twin(frames), outputs)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(stage, dataclasses.fields(stage)[0].name, 1)
