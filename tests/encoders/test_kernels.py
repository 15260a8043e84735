"""The numba kernels: equal to the torch reference, on any number of threads, in little memory."""

import dataclasses
import multiprocessing
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spikeenv import encoders as e
from spikeenv.encoders import _cpu, _devices, _reference, _threads
from spikeenv.encoders._writers import Output, RecyclingWriter
from tests.encoders.samples import (
    ALL,
    DTYPES,
    KEYS,
    awkward_frames,
    by_reference,
    every_spiking_encoder,
)


def test_the_reference_runs_no_kernel(monkeypatch):
    monkeypatch.setattr(_cpu, "KERNELS", {})
    assert by_reference(ALL["poisson"], awkward_frames(), KEYS).any()
    with pytest.raises(KeyError):
        ALL["poisson"].encode(awkward_frames(), KEYS)


@every_spiking_encoder
def test_awkward_values_equal_the_reference(encoder):
    frames = awkward_frames()
    assert torch.equal(encoder.encode(frames, KEYS), by_reference(encoder, frames, KEYS))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_equals_the_reference(dtype):
    frames, encoder = awkward_frames(), ALL["poisson"]
    spikes = encoder.encode(frames, KEYS, dtype=dtype)
    torch.testing.assert_close(spikes, by_reference(encoder, frames, KEYS, dtype=dtype))


def test_latency_does_not_depend_on_how_a_device_rounds_halves(monkeypatch):
    for owner in (torch, torch.Tensor):  # as on mps up to torch 2.8
        monkeypatch.setattr(owner, "round", lambda values: (values + 0.5).floor())
    halves = 1 - np.float32([[0.5, 1.5, 2.5, 3.5, 4.5]]) / 8
    frames = np.hstack([halves, halves - 2**-20, halves + 2**-20])
    spikes = by_reference(e.LatencyEncoder(9), frames, [0])
    assert spikes[0].argmax(0).tolist() == [0, 2, 2, 4, 4, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4]
    assert torch.equal(spikes, e.LatencyEncoder(9).encode(frames, [0]))


@st.composite
def any_spiking_encoder(draw):
    steps, share = draw(st.integers(1, 40)), draw(st.floats(1e-3, 0.999))
    count = draw(st.integers(1, 24))
    encoders = [
        e.BernoulliEncoder(steps, max_prob=share),
        e.PoissonEncoder(steps, max_rate=share * 1000 / (1 + count), refractory=count),
        e.RegularEncoder(steps, max_prob=share),
        e.LatencyEncoder(steps),
        e.LatencyEncoder(steps, curve="log", tau=30 * share),
        e.RankOrderEncoder(steps),
        e.PhaseEncoder(steps, phases=count),
        e.BurstEncoder(steps, max_spikes=min(count, steps)),
        e.LIFEncoder(steps, tau=count, threshold=share / 2, refractory=count % 3),
    ]
    return draw(st.sampled_from(encoders))


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    encoder=any_spiking_encoder(),
    keys=st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=3),
    neurons=st.sampled_from([1, 7, 33, 1024, 1025, 2100]),
    density=st.sampled_from([1, 0.3, 0.02, 0.001]),
    cuts=st.lists(st.floats(0, 1), min_size=2, max_size=2),
    time_first=st.booleans(),
)
def test_any_call_equals_the_reference(encoder, keys, neurons, density, cuts, time_first):
    values, lit = np.random.default_rng(keys).random((2, len(keys), neurons), np.float32)
    frames = values * (lit < density)
    start, stop = sorted(round(cut * encoder.steps) for cut in cuts)
    for steps in (range(start, stop), range(start, encoder.steps)):
        spikes = encoder.encode(frames, keys, start=start, stop=steps.stop, time_first=time_first)
        expected = by_reference(encoder, frames, keys, steps=steps, time_first=time_first)
        assert torch.equal(spikes, expected)


@every_spiking_encoder
def test_a_sparse_frame_with_more_lit_values_than_one_tile(encoder):
    frames = np.zeros((1, 100_003), np.float32)
    frames[0, 5:1500] = frames[0, -1] = 0.8
    frames[0, ::199] = 0.3
    assert torch.equal(encoder.encode(frames, [3]), by_reference(encoder, frames, [3]))


@pytest.mark.parametrize(
    ("name", "dtype", "time_first"),
    [
        *((name, torch.float32, False) for name in ("refractory", "regular", "phase", "lif")),
        ("burst", torch.float32, True),
        ("poisson", torch.float32, True),
        ("poisson", torch.float64, False),
        ("poisson", torch.bfloat16, False),
        ("poisson", torch.bool, True),
    ],
    ids=str,
)
def test_an_output_streamed_past_the_caches_equals_the_reference(name, dtype, time_first):
    # An odd width puts the runs at every offset in a cache line; the second tile is a short one.
    frames, keys = awkward_frames(9_301)[[0, 1, 2, 0]], [*KEYS, 5]
    steps = _cpu._STREAMED_DENSE_BYTES // (frames.size * dtype.itemsize) + 1
    encoder = dataclasses.replace(ALL[name], time=steps, dt=1)
    options = {"dtype": dtype, "time_first": time_first}
    spikes = encoder.encode(frames, keys, **options)
    assert torch.equal(spikes, by_reference(encoder, frames, keys, **options))


@pytest.mark.parametrize("name", ["poisson", "regular", "latency", "rank order", "phase", "burst"])
def test_the_end_of_the_longest_window(name):
    encoder = dataclasses.replace(ALL[name], time=2**24, dt=1)
    frames, steps = awkward_frames(), range(2**24 - 5, 2**24)
    spikes = encoder.encode(frames, KEYS, start=steps.start)
    assert torch.equal(spikes, by_reference(encoder, frames, KEYS, steps=steps))
    assert not (spikes.numpy() * (frames == 0)[:, None]).any()


def test_uniform_equals_the_reference():
    draws = torch.stack(list(_reference.draws(torch.tensor(KEYS), range(3, 1100), 37)), 1)
    assert torch.equal(e.uniform(KEYS, range(3, 1100), 37), draws / 2**24)


@every_spiking_encoder
def test_zero_stays_silent_when_tiny_floats_are_flushed(encoder):
    torch.set_flush_denormal(True)
    try:
        assert not encoder([0, 0.5], seed=1)[:, 0].any()
    finally:
        torch.set_flush_denormal(False)


def test_where_triton_cannot_run_torch_takes_over_after_one_warning(monkeypatch, recwarn):
    class ClaimsCuda(torch.Tensor):
        is_cuda = True

    monkeypatch.setattr(_devices, "_without_triton", set())
    encoder, frames = ALL["poisson"], torch.tensor(awkward_frames())
    for _ in range(2):
        out = torch.zeros(3, 20, 1100)
        _devices.write(
            encoder._law, frames, torch.tensor(KEYS), range(20), out.as_subclass(ClaimsCuda)
        )
        assert torch.equal(out, encoder.encode(frames, KEYS))
    assert sum("Triton kernel cannot run" in str(seen.message) for seen in recwarn) == 1


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


LARGE = awkward_frames(40_001)


@every_spiking_encoder
@pytest.mark.parametrize("time_first", [False, True])
def test_threads_change_no_spike(encoder, time_first, set_threads):
    set_threads(1)
    alone = encoder.encode(LARGE, KEYS, time_first=time_first).numpy()
    set_threads(4)  # so that the cuts fall inside frames
    assert np.array_equal(encoder.encode(LARGE, KEYS, time_first=time_first).numpy(), alone)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_as_many_threads_work_as_torch_allows(threads, set_threads):
    set_threads(threads)
    meeting, workers, done = threading.Barrier(threads), set(), np.zeros(100_001, int)

    def write(first, last):
        meeting.wait(30)  # no thread can run off with all the parts
        workers.add(threading.get_ident())
        done[first:last] += 1
        return True

    assert _threads.share(write, len(done), 1000, ())
    assert len(workers) == threads
    assert (done == 1).all()


def test_an_error_in_a_helper_reaches_the_caller_and_the_helper_lives_on(set_threads):
    set_threads(2)
    meeting, caller = threading.Barrier(2), threading.get_ident()
    met = set()

    def write(first, last):
        if (me := threading.get_ident()) not in met:
            met.add(me)
            meeting.wait(30)
        if me != caller:
            raise MemoryError
        return True

    for _ in range(2):
        met.clear()
        with pytest.raises(MemoryError):
            _threads.share(write, 100_000, 1000, ())


@pytest.mark.parametrize("place", [0, 60_000, -1])
@pytest.mark.parametrize("stop", [0, None])
def test_a_bad_value_is_found_in_any_threads_part(place, stop, set_threads):
    set_threads(2)
    frames = LARGE.copy()
    frames.flat[place] = np.nan
    with pytest.raises(ValueError, match="got NaN"):
        ALL["poisson"].encode(frames, KEYS, stop=stop)


def test_an_output_is_not_used_again_while_a_late_helper_holds_a_view_of_it():
    output = Output((2, 20, 5), range(20), torch.float32, False, torch.device("cpu"))
    writer = RecyclingWriter(ALL["poisson"], output)
    held = writer._empty().ravel()
    assert not np.shares_memory(writer._empty(), held)


def test_callers_in_several_threads(set_threads):
    set_threads(2)
    encode = lambda key: ALL["poisson"].encode(LARGE, [key] * 3).numpy()  # noqa: E731
    with ThreadPoolExecutor(4) as pool:
        for key, spikes in enumerate(pool.map(encode, range(8))):
            assert np.array_equal(spikes, encode(key))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_in_a_child_forked_after_they_ran(set_threads):
    set_threads(2)
    expected = ALL["poisson"].encode(LARGE, KEYS).numpy()

    def again():
        assert np.array_equal(ALL["poisson"].encode(LARGE, KEYS).numpy(), expected)
        assert threading.active_count() > 1

    child = multiprocessing.get_context("fork").Process(target=again)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", [name for name in ALL if name != "null"])
def test_a_stretch_of_a_long_window_needs_only_its_own_memory(name):
    encoder = dataclasses.replace(ALL[name], time=10_000, dt=1)
    frames = awkward_frames(7056)[:1]
    encoder.encode(frames, [1], stop=1)
    tracemalloc.start()
    spikes = encoder.encode(frames, [1], start=9_900)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert spikes.nbytes <= peak <= 1.1 * spikes.nbytes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bool])
def test_a_large_sparse_output_is_zeroed_to_its_very_ends(dtype):
    encoder, frames = e.BernoulliEncoder(211), torch.zeros(2, 5003)
    frames[:, [1, 2500, -2]] = 0.5
    expected = e.uniform([3, 4], range(211), (5003,)) < frames[:, None]
    for _ in range(3):
        encoder.encode(torch.ones(2, 5003), [3, 4], dtype=dtype)  # leaves ones in freed memory
        assert torch.equal(encoder.encode(frames, [3, 4], dtype=dtype), expected.to(dtype))
