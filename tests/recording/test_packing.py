import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

import spikeenv
from spikeenv._core.spaces import FrameSpace
from spikeenv._frames.presets import PRESETS
from spikeenv.encoders import BernoulliEncoder, RepeatEncoder
from spikeenv.temporal import (
    DeltaHistory,
    EventCamera,
    FrameDifference,
    FramePool,
    FrameStack,
    Trail,
)
from tests.fakes import Noise, Sampled

PRESET_BYTES = {
    "auto": 800,
    "binary": 800,
    "bindsnet": 800,
    "gray84": 84 * 84,
    "crop84": 84 * 84,
    "crop42": 42 * 42,
    "rgb80": 3 * 80 * 80,
    "ram": 128,
}
# Each temporal stage, with the bits a value that it leaves of binary and of 8-bit frames.
TEMPORAL_BITS = [
    (FrameStack(3), 1, 8),
    (FrameStack(2, axis="new"), 1, 8),
    (FramePool(2), 1, 8),
    (FramePool(3, reduce="mean"), 32, 32),
    (FrameDifference(), 1, 32),
    (FrameDifference(channels=("frame", "on")), 1, 32),
    (DeltaHistory(2, 1), 1, 32),
    (Trail(), 32, 32),
    (EventCamera(0.2), 1, 1),
]


def played(env, steps):
    """The spikes, frames and keys of a few steps."""
    seen = [env.reset(seed=3)]
    for _ in range(steps):
        spikes, *_, info = env.step(env.action_space.sample())
        seen.append((spikes, info))
    frames = np.stack([info["delta_obs"] for _, info in seen])
    return torch.cat([s for s, _ in seen]), frames, [info["spike_key"] for _, info in seen]


def assert_replays(env, record_size, steps=8):
    spikes, frames, keys = played(env, steps)
    records = env.pack(frames)
    assert frames.any()
    assert (records.dtype, records.shape) == (np.uint8, (steps + 1, record_size))
    unpacked = env.unpack(records)
    assert unpacked.dtype == np.float32
    np.testing.assert_array_equal(unpacked, frames)
    assert torch.equal(env.encode(unpacked, keys), spikes)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_replays_from_records_of_the_declared_size(preset):
    encoder = RepeatEncoder(2) if preset in ("rgb80", "ram") else BernoulliEncoder(4, max_prob=0.5)
    with spikeenv.GymEnvironment("ALE/Breakout-v5", encoder, preprocess=preset) as env:
        assert_replays(env, PRESET_BYTES[preset])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("stage", "binary_bits", "gray_bits"), TEMPORAL_BITS, ids=str)
def test_every_temporal_stage_replays(stage, binary_bits, gray_bits, binary):
    preprocess = ["auto", spikeenv.preprocess.Grayscale(), spikeenv.preprocess.Binarize(0.5)]
    env = spikeenv.GymEnvironment(
        Noise(length=10),
        BernoulliEncoder(4, max_prob=0.5),
        preprocess=preprocess if binary else "auto",
        temporal=stage,
    )
    bits = np.prod(env.frame_space.shape) * (binary_bits if binary else gray_bits)
    assert_replays(env, -(-bits // 8))


def test_a_million_default_frames_with_keys_take_under_a_gigabyte():
    with spikeenv.GymEnvironment("ALE/Pong-v5", history_length=2) as env:
        _, frames, keys = played(env, 9)
        assert (env.pack(frames).nbytes + np.array(keys).nbytes) * 100_000 < 10**9


def test_the_bytes_are_as_documented():
    def packed(space, frame):
        return spikeenv.SpikeCodec(space).pack([frame])[0].tolist()

    assert packed(spaces.Box(0, 1, (9,), np.uint8), [1, 0, 0, 0, 0, 0, 1, 1, 1]) == [131, 128]
    assert packed(spaces.Box(-3, 9, (3,), np.int8), [-3, 0, 9]) == [0, 3, 12]
    assert packed(spaces.Box(-2, 2, (1,)), [-2.0]) == [0, 0, 0, 0xC0]


def test_the_size_never_follows_a_frames_values():
    env = spikeenv.GymEnvironment(Sampled(spaces.Box(0, 1, (16,))))
    assert env.pack(np.ones((1, 16))).shape == env.pack(np.full((1, 16), 0.3)).shape == (1, 64)


def test_floats_keep_every_bit():
    codec = spikeenv.SpikeCodec(spaces.Box(-np.inf, np.inf, (5,)))
    frames = np.float32([[np.nan, -0.0, np.inf, 1e-45, 1 / 3]])
    assert codec.unpack(codec.pack(frames)).tobytes() == frames.tobytes()


@pytest.mark.parametrize(
    "levels", [np.arange(256) / 255, (np.arange(256) - 128) / 128, [0, 0.01, 0.02, 1], [7]]
)
def test_every_level_keeps_its_place(levels):
    levels = np.float32(levels)
    codec = spikeenv.SpikeCodec(FrameSpace(levels[0], levels[-1], levels.shape, levels=levels))
    records = codec.pack(levels[None])
    assert records[0].tolist() == list(range(len(levels)))
    np.testing.assert_array_equal(codec.unpack(records)[0], levels)


@pytest.mark.parametrize("high", [1, 200])
@pytest.mark.parametrize("value", [0.5, -1, 201, np.nan, np.inf, -np.inf])
def test_a_value_that_would_be_lost_is_refused(high, value):
    with pytest.raises(ValueError, match="would lose"):
        spikeenv.SpikeCodec(spaces.Box(0, high, (2,), np.uint8)).pack([[1, value]])


@pytest.mark.parametrize("space", [spaces.Box(0, high, (2, 5), np.int32) for high in (1, 9, 999)])
def test_records_survive_any_buffer(space):
    codec = spikeenv.SpikeCodec(space)
    space.seed(0)
    frames = np.float32([space.sample() for _ in range(4)])
    records = codec.pack(torch.from_numpy(np.asfortranarray(frames)))
    assert not np.shares_memory(codec.pack(frames), frames)
    assert not np.shares_memory(codec.unpack(records), records)
    read_only = np.frombuffer(records.tobytes(), np.uint8).reshape(records.shape)
    for stored in (torch.tensor(records), np.asfortranarray(records), read_only):
        np.testing.assert_array_equal(codec.unpack(stored), frames)
    np.testing.assert_array_equal(codec.unpack(records[::-2]), frames[::-2])
    assert codec.unpack(codec.pack(frames[:0])).shape == (0, 2, 5)


def test_wrong_shapes_and_foreign_records_are_refused():
    codec = spikeenv.SpikeCodec(spaces.Box(0, 9, (3,), np.uint8))
    with pytest.raises(ValueError, match=r"frame\[None\]"):
        codec.pack(np.zeros(3))
    for records in (np.zeros(3, np.uint8), np.zeros((1, 4), np.uint8), np.zeros((1, 3))):
        with pytest.raises(ValueError, match=r"uint8 of shape \(B, 3\)"):
            codec.unpack(records)
    with pytest.raises(ValueError, match="another pipeline"):
        codec.unpack(np.uint8([[0, 1, 10]]))


def test_a_learner_with_no_emulator_and_no_extras_gets_the_spikes_back(tmp_path):
    with spikeenv.GymEnvironment("ALE/Pong-v5", BernoulliEncoder(8), max_prob=0.5) as env:
        spikes, frames, keys = played(env, 3)
        assert len(pickle.dumps(env.codec)) < 2000
        (tmp_path / "sent").write_bytes(pickle.dumps((env.codec, env.pack(frames), keys, spikes)))
    learner = """
import pickle, sys
sys.modules.update(ale_py=None, h5py=None, ray=None)
codec, records, keys, spikes = pickle.load(open("sent", "rb"))
assert codec.encode(codec.unpack(records), keys).equal(spikes)
del sys.modules["ale_py"]
from spikeenv import *
"""
    subprocess.run([sys.executable, "-c", learner], cwd=tmp_path, check=True)
