"""Arguments, input and output of `Encoder.encode` and of calling an encoder."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from spikeenv import encoders as e
from tests.encoders.samples import (
    KEYS,
    awkward_frames,
    every_encoder,
    every_spiking_encoder,
)

POISSON = e.PoissonEncoder(20, max_rate=500)
FRAMES = awkward_frames(60)


@pytest.mark.parametrize(
    ("time", "dt", "steps"),
    [(10, 0.1, 100), (0.3, 0.1, 3), (np.int64(8), np.float32(0.1), 80), (torch.tensor(6), 2, 3)],
)
def test_steps(time, dt, steps):
    encoder = e.BernoulliEncoder(time, dt)
    assert encoder.steps == len(encoder([0.5])) == steps
    assert type(encoder.time) is type(encoder.dt) is float


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "words"),
    [
        (e.RepeatEncoder, {"time": 1, "dt": 3}, ValueError, "whole number of steps.*time=3"),
        (e.RepeatEncoder, {"time": 10.5}, ValueError, "whole number"),
        (e.RepeatEncoder, {"time": 0}, ValueError, "time"),
        (e.RepeatEncoder, {"time": "100"}, TypeError, "time"),
        (e.RepeatEncoder, {"time": True}, TypeError, "time"),
        (e.RepeatEncoder, {"time": 1e300, "dt": 1e-300}, ValueError, "at most 16,777,216"),
        (e.RepeatEncoder, {"time": 1e-300, "dt": 1e300}, ValueError, "whole number"),
        (e.RepeatEncoder, {"dt": float("nan")}, ValueError, "dt"),
        (e.NullEncoder, {}, TypeError, "time"),
        (e.BernoulliEncoder, {"max_prob": 1.5}, ValueError, "max_prob"),
        (e.RegularEncoder, {"max_prob": 0}, ValueError, "max_prob"),
        (e.PoissonEncoder, {"max_rate": 1001}, ValueError, "max_rate.*1000 Hz"),
        (e.PoissonEncoder, {"max_rate": 251, "refractory": 3}, ValueError, "max_rate.*250 Hz"),
        (e.PoissonEncoder, {"refractory": 1.5}, ValueError, "refractory.*whole number"),
        (e.PoissonEncoder, {"refractory": -1}, ValueError, "refractory"),
        (e.LatencyEncoder, {"curve": "logarithmic"}, ValueError, "'linear', 'log'"),
        (e.LatencyEncoder, {"tau": 5}, ValueError, "curve='log'"),
        (e.PhaseEncoder, {"phases": 25}, ValueError, "phases"),
        (e.PhaseEncoder, {"phases": 2.5}, TypeError, "phases"),
        (e.BurstEncoder, {"max_spikes": 10**12}, ValueError, "max_spikes"),
        (e.BurstEncoder, {"min_interval": 3, "max_interval": 2}, ValueError, "max_interval"),
        (e.BurstEncoder, {"min_interval": 0.5}, ValueError, "min_interval"),
        (e.LIFEncoder, {"threshold": 1}, ValueError, "threshold"),
        (e.LIFEncoder, {"tau": 0}, ValueError, "tau"),
        (e.LIFEncoder, {"refractory": 0.5}, ValueError, "refractory"),
    ],
)
def test_wrong_arguments_fail_at_construction_by_name(kind, arguments, error, words):
    with pytest.raises(error, match=words):
        kind(**{"time": 10, **arguments})


@every_encoder
def test_an_encoder_is_just_its_plain_fields(encoder):
    fields = dataclasses.asdict(encoder)
    assert {type(value) for value in fields.values()} <= {int, float, str, type(None)}
    fresh = type(encoder)(**fields)
    encoder(FRAMES, 0)
    assert fresh == encoder
    assert hash(fresh) == hash(encoder)
    assert pickle.dumps(fresh) == pickle.dumps(encoder)


def test_encoders_differ_by_kind_and_by_argument():
    assert len({e.BernoulliEncoder(5), e.RegularEncoder(5), e.RegularEncoder(5.0, 1, 0.5)}) == 3


def test_a_seeded_call_neither_reads_nor_moves_the_global_generator():
    first = POISSON(FRAMES, seed=np.int64(3))
    torch.rand(1)
    state = torch.get_rng_state()
    assert torch.equal(POISSON(FRAMES, seed=3), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_an_unseeded_call_follows_the_global_generator():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        first, second = POISSON(FRAMES), POISSON(FRAMES)
        torch.manual_seed(1)
        assert torch.equal(POISSON(FRAMES), first)
    assert not torch.equal(first, second)


@every_spiking_encoder
@pytest.mark.parametrize(
    ("x", "words"),
    [
        ([-0.4, 0.5, 2.8], r"from -0\.4 to 2\.8.*Rescale"),
        (np.arange(256, dtype=np.uint8), r"from 0\.0 to 255\.0.*divide an 8-bit image by 255"),
        ([0.5, np.nan], "got NaN and values from 0.5 to 0.5.*nan_to_num"),
        ([np.nan], r"got NaN\."),
        ([0, np.inf], "to inf"),
        ([1 + 2**-23], r"1\.0000001"),
    ],
)
def test_input_out_of_range_is_refused_with_the_range_and_the_fix(encoder, x, words):
    with pytest.raises(ValueError, match=f"{type(encoder).__name__}.*{words}"):
        encoder(x)


@pytest.mark.parametrize("encoder", [POISSON, e.RankOrderEncoder(5), e.RepeatEncoder(2)], ids=repr)
def test_frames_as_people_have_them(encoder):
    frames = (np.arange(24).reshape(3, 2, 4) % 3 == 0).astype(np.float32)
    expected, tensor = encoder.encode(frames, KEYS), torch.tensor(frames)
    frozen = frames.copy()
    frozen.flags.writeable = False
    for form in (
        frames.tolist(),
        frames.astype(bool),
        frames.astype(">f4"),
        np.asfortranarray(frames),
        frames[::-1].copy()[::-1],
        frozen,
        tensor.bfloat16(),
        tensor.long(),
        tensor.mT.contiguous().mT,
        tensor.clone().requires_grad_(),
    ):
        spikes = encoder.encode(form, KEYS)
        assert torch.equal(spikes, expected)
        assert not spikes.requires_grad


@pytest.mark.parametrize("x", ["0.5", None, [1j], torch.tensor([1j]), {"a": 1}])
def test_input_that_is_not_numbers_is_refused(x):
    with pytest.raises(TypeError, match="real numbers"):
        POISSON(x)


@pytest.mark.parametrize(
    "keys",
    [
        tuple(KEYS),
        np.array(KEYS),
        np.array(KEYS, np.uint64),
        np.repeat(KEYS, 2)[::2],
        torch.tensor(KEYS),
        list(np.array(KEYS)),
        list(torch.tensor(KEYS)),
    ],
)
def test_keys_as_people_have_them(keys):
    assert torch.equal(POISSON.encode(FRAMES, keys), POISSON.encode(FRAMES, KEYS))


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ([-1], ValueError, "at least 0"),
        (np.array([-1]), ValueError, "at least 0"),
        (np.array([1, -1]), ValueError, "at least 0"),
        ([2**63], ValueError, r"below 2\*\*63"),
        (np.array([2**63], np.uint64), ValueError, r"below 2\*\*63"),
        (np.array([1.0]), TypeError, "integer"),  # floats have lost a key's low bits
        ([True], TypeError, "integer"),
        ([[1]], TypeError, "integer"),
        (1, TypeError, "one for each frame"),
        ([1, 2], ValueError, r"\(1, 60\) and 2 key"),
    ],
)
def test_wrong_keys(keys, error, words):
    with pytest.raises(error, match=words):
        POISSON.encode(FRAMES[:1], keys)


@pytest.mark.parametrize("seed", [-1, 2**63, 1.5, "1"])
def test_wrong_seed(seed):
    with pytest.raises((TypeError, ValueError), match="seed must"):
        POISSON(FRAMES, seed)


@pytest.mark.parametrize(
    "options",
    [
        {"start": -1},
        {"start": 21},
        {"stop": 21},
        {"start": 5, "stop": 4},
        {"start": 0.0},
        {"dtype": torch.int64},
        {"dtype": np.float32},
        {"time_first": "no"},
        {"device": "gpu"},
    ],
    ids=str,
)
def test_wrong_options_are_refused_by_name(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        POISSON.encode(FRAMES, KEYS, **options)


@every_encoder
def test_scalars_and_empty_sizes(encoder):
    steps = encoder.steps
    assert encoder(0.5).shape == encoder(torch.tensor(0.5)).shape == (steps,)
    assert encoder.encode(np.zeros((0, 4)), []).shape == (0, steps, 4)
    assert encoder.encode(np.zeros((3, 0)), KEYS).shape == (3, steps, 0)
    assert encoder.encode(FRAMES, KEYS, start=steps).shape == (3, 0, 60)


@every_encoder
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_dtype_and_device_are_honoured(encoder, device):
    frames = (FRAMES > 0.5).astype(np.float32)
    for dtype in (torch.float32, torch.bfloat16, torch.bool):
        spikes = encoder.encode(frames, KEYS, dtype=dtype, device=device, time_first=True, stop=1)
        assert (spikes.dtype, spikes.device.type, spikes.shape) == (dtype, device, (1, 3, 60))
        assert spikes.is_contiguous()
    assert encoder(torch.tensor(frames, device=device)).device.type == device


def test_host_frames_are_checked_before_they_go_to_a_device():
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        POISSON.encode(FRAMES + 1, KEYS, device="meta")
    with pytest.raises(ValueError, match="truncate"):
        e.NullEncoder().encode(FRAMES, KEYS, device="meta", dtype=torch.uint8)


@every_encoder
def test_the_output_is_the_callers_own(encoder):
    frames = torch.tensor(FRAMES)
    for dtype in (torch.float32, torch.float16):
        first = encoder.encode(frames, KEYS, dtype=dtype)
        kept = first.clone()
        encoder.encode(frames, KEYS, dtype=dtype).fill_(7)
        assert torch.equal(first, kept)
        np.testing.assert_array_equal(frames, FRAMES)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(0.5, torch.uint8), (256, torch.uint8), (-1, torch.uint8), (2, torch.bool), (1e5, torch.half)],
)
def test_a_dtype_that_would_truncate_analog_values_is_refused(value, dtype):
    with pytest.raises(ValueError, match=f"dtype={dtype} would truncate"):
        e.RepeatEncoder(2)([1, value], dtype=dtype)


def test_analog_values_that_fit_are_kept():
    assert e.NullEncoder()([0, 1, 255], dtype=torch.uint8).tolist() == [[0, 1, 255]]
    assert e.NullEncoder()([0, 1], dtype=torch.bool).tolist() == [[False, True]]


def test_the_size_limit_counts_only_the_stretch_asked_for():
    encoder, frames = e.PoissonEncoder(10**6), np.ones((1, 84, 84), np.float32)
    with pytest.raises(ValueError, match=r"26\.3 GiB.*largest factor is time steps"):
        encoder.encode(frames, [1])
    assert encoder.encode(frames, [1], start=10**6 - 2).shape == (1, 2, 84, 84)


@pytest.mark.parametrize("steps", [range(0, 4, 2), range(-1, 2), 2.0, range(2**24 + 1)], ids=str)
def test_uniform_refuses_wrong_steps(steps):
    with pytest.raises((TypeError, ValueError), match="steps"):
        e.uniform([1], steps)


def test_uniform_shapes_and_stretches():
    whole = e.uniform(KEYS, 10, (2, 3))
    assert whole.shape == (3, 10, 2, 3)
    assert torch.equal(e.uniform(torch.tensor(KEYS), range(4, 7), 6), whole[:, 4:7].flatten(2))
    assert torch.equal(e.uniform(KEYS, 10), whole[:, :, 0, 0])
    assert e.uniform(torch.tensor(KEYS, device="meta"), 2, [4]).is_meta


def test_drawn_keys_follow_torchs_seed_in_every_thread_and_mode():
    encoder, x = e.BernoulliEncoder(64), torch.full((4,), 0.5)

    def drawn():
        torch.manual_seed(3)
        return encoder(x), encoder(x)

    def in_both_modes():
        with torch.inference_mode():
            inside = drawn()
        return [inside, drawn()]

    first, second = drawn()
    with ThreadPoolExecutor(1) as thread:
        others = thread.submit(in_both_modes).result()
    assert not first.equal(second)
    assert all(a.equal(first) and b.equal(second) for a, b in others)
