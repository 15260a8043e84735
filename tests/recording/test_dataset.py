import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils.data import DataLoader, default_collate

import spikeenv
from spikeenv import Recording, encoders
from tests.fakes import Noise, Sampled
from tests.recording.helpers import ENCODER, cartpole

BUILT_IN = [
    encoders.NullEncoder(),
    encoders.RepeatEncoder(3),
    encoders.BernoulliEncoder(0.3, 0.1, max_prob=0.7),
    encoders.PoissonEncoder(20, max_rate=250, refractory=2),
    encoders.RegularEncoder(9, max_prob=0.9),
    encoders.LatencyEncoder(10),
    encoders.LatencyEncoder(10, curve="log"),
    encoders.RankOrderEncoder(10),
    encoders.PhaseEncoder(8, phases=4),
    encoders.BurstEncoder(20),
    encoders.LIFEncoder(20, tau=10),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return cartpole(tmp_path_factory.mktemp("dataset") / "games.h5").path


@pytest.mark.parametrize("encoder", BUILT_IN, ids=repr)
def test_every_built_in_encoder_is_rebuilt(tmp_path, encoder):
    env = spikeenv.GymEnvironment(Noise(), encoder)
    recording = spikeenv.record(env, tmp_path / "a.h5", episodes=1)
    assert recording.codec.encoder == encoder
    assert torch.equal(recording[0]["spikes"], env.reset(seed=0)[0][0])


def test_another_encoder_gives_what_an_env_with_it_would(path):
    other = encoders.PoissonEncoder(12, max_rate=500)
    spikes = Recording(path, other, dtype=torch.bool)[0]["spikes"]
    env = spikeenv.GymEnvironment("CartPole-v1", other, dtype=torch.bool)
    assert torch.equal(spikes, env.reset(seed=0)[0][0])


@pytest.mark.parametrize("first", [None, encoders.RegularEncoder(400)])
def test_frames_that_are_too_faint_for_another_encoder_are_refused(tmp_path, first):
    env, path = Sampled(spaces.Box(0, 1, (4,))), tmp_path / "a.h5"
    dim = [spikeenv.preprocess.Rescale(0, 50)]
    spikeenv.record(env, path, first, episodes=1, max_steps=9, preprocess=dim)
    with pytest.raises(ValueError, match="too faint for RegularEncoder"):
        Recording(path, encoders.RegularEncoder(8))
    assert Recording(path, encoders.RegularEncoder(500))[0]["spikes"].any()


def test_an_encoder_of_ones_own_must_be_given_again_even_under_a_built_in_name(tmp_path):
    @dataclass(frozen=True)
    class BernoulliEncoder(encoders.BernoulliEncoder):
        def fire(self, frames, keys, steps):
            return 1 - super().fire(frames, keys, steps)

    for index, own in enumerate([BernoulliEncoder(6), lambda frame: torch.stack([frame > 0.5])]):
        just_made = cartpole(tmp_path / f"{index}.h5", encoder=own)
        assert just_made[0]["spikes"].shape == (just_made.codec.encoder.steps, 4)
        recording = spikeenv.Recording(just_made.path)
        assert recording.read()["frames"].shape == (len(recording), 4)
        with pytest.raises(ValueError, match=r"Recording\(path, encoder="):
            recording[0]
        expected, _ = spikeenv.GymEnvironment("CartPole-v1", own).reset(seed=0)
        assert torch.equal(Recording(recording.path, own)[0]["spikes"], expected[0])


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (4, 3), (15, 15), (None, 4)])
def test_windows_are_every_run_of_steps_within_one_episode(path, window, stride):
    steps = list(Recording(path, with_next=True))
    expected, length = [], window or 1
    for episode in range(4):
        own = [step for step in steps if step["episode"] == episode]
        for start in range(0, len(own) - length + 1, stride):
            expected.append(default_collate(own[start : start + length]) if window else own[start])
    windows = Recording(path, window=window, stride=stride, with_next=True)
    assert len(windows) == len(expected) > 1
    torch.testing.assert_close(list(windows), expected, rtol=0, atol=0)


def test_a_loader_with_workers_gives_the_same_batches(path):
    recording = pickle.loads(pickle.dumps(Recording(path, window=3)))  # as spawned workers get it
    expected = list(DataLoader(recording, 16))
    loader = DataLoader(recording, 16, num_workers=2, multiprocessing_context="fork")
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
    assert expected[0]["spikes"].shape == (16, 3, ENCODER.steps, 4)


def test_read_is_a_slice_of_the_steps(path):
    recording = pickle.loads(pickle.dumps(Recording(path, window=4, with_next=True)))
    whole = recording.read()
    assert len(whole["keys"]) == recording.steps == recording.episode_lengths.sum()
    for start, stop in [(0, 1), (10, 40), (-7, None), (5, 10**9), (9, 3), (np.int64(2), -2)]:
        for name, array in recording.read(start, stop).items():
            np.testing.assert_array_equal(array, whole[name][start:stop], strict=True)
            assert array.flags.writeable


def test_indices(path):
    recording = Recording(path)
    last = len(recording) - 1
    for index in (-1, np.int32(last), torch.tensor(last)):
        assert recording[index]["terminated"]
    for index in (last + 1, -last - 2):
        with pytest.raises(IndexError):
            recording[index]
    with pytest.raises(TypeError, match="read"):
        recording[:3]


def test_bad_arguments_are_named(path):
    longest = Recording(path).episode_lengths.max()
    with pytest.raises(ValueError, match=f"the longest has {longest}"):
        Recording(path, window=longest + 1)
    with pytest.raises(ValueError, match="stride"):
        Recording(path, stride=0)
    with pytest.raises(TypeError, match="encoder must be"):
        Recording(path, 8)
    with pytest.raises(FileNotFoundError):
        Recording(path.with_name("absent.h5"))


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's I/O counters")
def test_opening_reads_no_frames(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    env = Sampled(spaces.Box(0, 255, (300, 300), np.uint8))
    path = spikeenv.record(env, tmp_path / "a.h5", episodes=5, max_steps=3).path
    before = bytes_read()
    assert len(Recording(path, window=2)) == 10
    assert bytes_read() - before < 300 * 300 / 4
