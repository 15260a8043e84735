import numpy as np
import pytest
import torch

import spikeenv
from spikeenv.encoders import BernoulliEncoder
from spikeenv.events import from_events, sensor_size, to_events, to_times
from spikeenv.preprocess import Crop
from spikeenv.temporal import FrameDifference
from tests import peers


@pytest.fixture(scope="module")
def transforms():
    return peers.load("tonic.transforms")


@pytest.fixture(scope="module")
def spikes():
    """ON and OFF spikes of Pong, (10, 2, 80, 70), at dt = 0.5 ms."""
    options = {"preprocess": ["binary", Crop(0, 80, 10, 80)], "temporal": FrameDifference()}
    with spikeenv.GymEnvironment("ALE/Pong-v5", BernoulliEncoder(5, 0.5, 0.5), **options) as env:
        env.reset(seed=0)
        train = [env.step(2 + step % 2)[0] for step in range(25)][-1][0]
    assert train[:, 0].any()
    assert train[:, 1].any()
    return train


def test_a_worked_example():
    train = np.zeros((3, 2, 4, 5), bool)
    train[2, 0, 3, 1] = train[0, 1, 2, 4] = True
    events = to_events(train, "T", dt=0.25, start_us=100)
    assert events.dtype.names == ("x", "y", "t", "p")
    assert events.tolist() == [(4, 2, 100, 1), (1, 3, 600, 0)]
    assert to_events(train, "T", polarities=(1, -1))["p"].tolist() == [-1, 1]
    assert sensor_size(train.shape, "T") == (5, 4, 2)


@pytest.mark.parametrize("layout", ["BT", "TB"])
@pytest.mark.parametrize("add_channel_dim", [True, False])
def test_an_envs_spikes_give_the_same_events_in_any_shape(layout, add_channel_dim):
    def first_spikes(**options):
        with spikeenv.GymEnvironment("ALE/Pong-v5", BernoulliEncoder(3, 1, 0.5), **options) as env:
            return env.reset(seed=0)[0]

    given = first_spikes(time_first=layout == "TB", add_channel_dim=add_channel_dim)
    events = to_events(given, layout)
    assert set(events["t"]) == {0, 1000, 2000} and set(events["p"]) == {0}
    np.testing.assert_array_equal(events, to_events(first_spikes()[0], "T"))
    assert sensor_size(given.shape, layout) == (80, 80, 1)
    assert torch.equal(from_events(events, given.shape, layout), given)


def test_row_picks_a_train():
    batch = np.zeros((3, 2, 4))
    batch[2, 1, 3] = 1
    assert to_events(batch, "TB", row=1).tolist() == [(3, 0, 2000, 0)]
    assert to_events(batch, "BT", row=2).tolist() == [(3, 0, 1000, 0)]


def test_tonic_bins_the_events_into_the_spikes(transforms, spikes):
    size = sensor_size(spikes.shape, "T")
    to_frame = transforms.ToFrame(size, time_window=500, start_time=0, end_time=5000)
    np.testing.assert_array_equal(to_frame(to_events(spikes, "T", dt=0.5)), spikes)


def test_tonics_transforms_do_to_events_what_torch_does_to_spikes(transforms, spikes):
    size, early = sensor_size(spikes.shape, "T"), spikes.clone()
    early[4:] = 0
    pooled = torch.nn.functional.max_pool2d(spikes, 2)
    for transform, expected in [
        (transforms.RandomFlipLR(size, p=1), spikes.flip(3)),
        (transforms.RandomFlipUD(size, p=1), spikes.flip(2)),
        (transforms.RandomFlipPolarity(p=1), spikes.flip(1)),
        (transforms.MergePolarities(), spikes.amax(1, keepdim=True)),
        (transforms.CropTime(max=1999), early),
        (transforms.Downsample(spatial_factor=0.5), pooled),
        (transforms.TimeSkew(coefficient=1, offset=499), spikes),
    ]:
        events = transform(to_events(spikes, "T", dt=0.5))
        assert torch.equal(from_events(events, expected.shape, "T", dt=0.5), expected), transform


def test_tonics_own_arrays_are_read(transforms):
    events = peers.load("tonic.io").make_structured_array(
        [1, 1, 0], [0, 0, 1], [10, 999, 1000], [True, True, False]
    )
    counts = transforms.ToFrame((2, 2, 2), time_window=1000, start_time=0, end_time=2000)(events)
    np.testing.assert_array_equal(from_events(events[::-1], (2, 2, 2, 2), "T"), counts > 0)
    on_first = from_events(events, (2, 2, 2, 2), "T", polarities=(1, 0))
    np.testing.assert_array_equal(on_first, counts[:, ::-1] > 0)
    assert from_events(events[["x", "t"]], (2, 2), "T").tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("dt", [1, 0.1, 1 / 3, 0.001, 0.0015])
@pytest.mark.parametrize("shape", [(50, 40_000), (50, 3, 2, 4)])
@pytest.mark.parametrize("density", [0, 0.02])
def test_round_trip(dt, shape, density):
    train = torch.from_numpy(np.random.default_rng(0).random(shape) < density)
    events = to_events(train, "T", dt=dt, start_us=7)
    assert (np.diff(events["t"]) >= 0).all()
    assert torch.equal(from_events(events, shape, "T", dt=dt, start_us=7, dtype=torch.bool), train)


def test_what_would_be_misread_is_refused():
    events, shape = to_events(np.ones((2, 2, 3, 4)), "T"), (2, 2, 3, 4)
    for call, message in [
        (lambda: to_events(np.ones((1, 2, 2, 3, 4)), "T"), "layout 'BT'"),
        (lambda: to_events(np.ones((3, 2, 4)), "BT"), "3 trains.*row="),
        (lambda: to_events(np.ones((3, 2, 4)), "TB", row=2), "there are 2 rows"),
        (lambda: from_events(events, (3, *shape), "BT"), "one train"),
        (lambda: to_events([[0.5]], "T"), "0 or 1"),
        (lambda: to_events([[np.nan]], "T"), "0 or 1"),
        (lambda: to_events([[1]], "T", dt=0.0001), "dt"),
        (lambda: from_events(events, (1, 2, 3, 4), "T"), "t from 0 to 1000"),
        (lambda: from_events(events, shape, "T", start_us=1), "t from 0 to 1000"),
        (lambda: from_events(events, (2, 1, 3, 4), "T"), "p=1"),
        (lambda: from_events(events, (2, 2, 2, 4), "T"), "height"),
        (lambda: from_events(events, (2, 2, 4, 3), "T"), "width"),
        (lambda: from_events(events, shape, "T", polarities=(1, 1)), "its own"),
        (lambda: from_events(events, (10**9, 2, 3, 4), "T"), "limit"),
        (lambda: from_events(np.zeros((3, 4)), shape, "T"), "structured"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.fixture(scope="module")
def stream():
    """As a 34x34 camera gives it: Tonic's dtype, a clock that began long ago, and bursts."""
    random = np.random.default_rng(0)
    x, y = random.normal(17, 4, (2, 20_000)).clip(0, 33)
    t = 1_700_000_000_000_000 + np.sort(random.integers(0, 95_000, 20_000))
    return peers.load("tonic.io").make_structured_array(x, y, t, random.random(20_000) < 0.5)


def test_a_stream_is_cut_into_windows_and_counted_as_tonic_does(transforms, stream):
    start = stream["t"][0]
    options = {"dt": 5, "merge": False, "crop": True}
    windows = [
        from_events(stream, (4, 2, 34, 34), "T", start_us=start_us, **options)
        for start_us in range(start, stream["t"][-1] + 1, 20_000)
    ]
    counts = torch.cat(windows)
    to_frame = transforms.ToFrame((34, 34, 2), 5000, start_time=start, end_time=start + 100_000)
    np.testing.assert_array_equal(counts, to_frame(stream))
    assert (counts.sum(), counts.max() > 5) == (20_000, True)
    merged = from_events(stream, (20, 2, 34, 34), "T", dt=5, start_us=start)
    assert merged.equal(counts.clamp(max=1))


def test_crop_drops_what_lies_outside_the_shape(stream):
    options = {"dt": 5, "start_us": stream["t"][0], "merge": False}
    whole = from_events(stream, (20, 2, 34, 34), "T", **options)
    corner = from_events(stream, (3, 1, 20, 15), "T", polarities=(1,), crop=True, **options)
    assert corner.equal(whole[:3, 1:, :20, :15])
    shifted = stream.copy()
    shifted["x"] -= 10
    right = from_events(shifted, (20, 2, 34, 24), "T", crop=True, **options)
    assert right.equal(whole[..., 10:])
    assert not from_events(stream, (2, 2, 34, 34), "T", merge=False, crop=True).any()


def test_crop_does_not_drop_a_polarity_unasked():
    events = to_events(np.ones((1, 2, 1, 1)), "T", polarities=(1, -1))
    with pytest.raises(ValueError, match="p=-1"):
        from_events(events, (1, 2, 1, 1), "T", crop=True)


@pytest.mark.parametrize(
    ("dtype", "most"),
    [(torch.bool, 1), (torch.uint8, 255), (torch.bfloat16, 256), (torch.float16, 2048)],
)
def test_counts_that_the_dtype_cannot_hold_are_refused(dtype, most):
    events = np.zeros(most + 1, [("x", int), ("t", int)])
    assert from_events(events[1:], (1, 1), "T", dtype=dtype, merge=False).item() == most
    with pytest.raises(ValueError, match=f"{most + 1} events in one step"):
        from_events(events, (1, 1), "T", dtype=dtype, merge=False)


def test_times_of_a_worked_example():
    batch = np.zeros((3, 2, 2, 2, 4, 5), bool)  # (T, B), and a stack of frames
    batch[2, 1, 0, 0, 3, 1] = batch[0, 1, 1, 1, 2, 4] = batch[1, 0, 0, 0, 0, 0] = True
    indices, times = to_times(batch, "TB", row=1, dt=0.25, start_ms=100)
    assert (indices.tolist(), times.tolist()) == ([74, 16], [100, 100.5])
    assert (indices.dtype, times.dtype) == (np.int64, np.float64)
    assert [part.tolist() for part in to_times(np.zeros((3, 4)), "T")] == [[], []]
    for call, message in [
        (lambda: to_times(batch, "TB"), "2 trains.*row="),
        (lambda: to_times([[0.5]], "T"), "0 or 1"),
        (lambda: to_times([[1]], "T", dt=0), "dt"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_times_are_the_events_of_a_real_game(spikes):
    events, (indices, times) = to_events(spikes, "T", dt=0.5), to_times(spikes, "T", dt=0.5)
    assert np.array_equal(indices, (events["p"] * 80 + events["y"]) * 70 + events["x"])
    assert np.array_equal(1000 * times, events["t"])
