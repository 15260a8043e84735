"""Users' subclasses and plain callables, and `check_encoder` on sound and faulty encoders."""

import functools
import itertools
import pickle
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import spikeenv
from spikeenv import encoders as e
from spikeenv.encoders._callable import as_encoder
from spikeenv.testing import check_encoder
from tests import peers
from tests.encoders.samples import ALL, KEYS, awkward_frames, every_encoder


@dataclass(frozen=True)
class Power(e.Encoder):
    exponent: int = 2

    def fire(self, frames, keys, steps):
        return e.uniform(keys, steps, frames.shape[1:]) < frames.pow_(self.exponent)[:, None]


class FirstSpikeOnly(e.BernoulliEncoder):
    """Needs the whole window, and builds on a built-in."""

    def fire(self, frames, keys, steps):
        spikes = super().fire(frames, keys, range(self.steps))
        return spikes * (spikes.cumsum(1) == 1)


class Halved(e.Encoder):
    analog = True

    def fire(self, frames, keys, steps):
        return (frames / 2)[:, None].expand(-1, len(steps), *frames.shape[1:])


@every_encoder
def test_built_in_encoders_keep_the_contract(encoder):
    check_encoder(encoder)


@pytest.mark.parametrize(
    "kind", {type(encoder): 0 for encoder in ALL.values() if encoder.steps > 1}
)
@pytest.mark.parametrize(("time", "dt"), [(1, 1), (0.3, 0.1)])
def test_defaults_keep_the_contract_in_short_windows(kind, time, dt):
    check_encoder(kind(time, dt), shape=[5])


@pytest.mark.parametrize("encoder", [Power(12), FirstSpikeOnly(12), Halved(3)], ids=repr)
def test_one_method_gives_the_whole_contract(encoder):
    check_encoder(encoder)


def test_a_users_law_is_the_one_that_runs():
    x = torch.tensor([0.25, 0.5, 1.0])
    assert torch.equal(Power(50)(x, 4), e.BernoulliEncoder(50)(x * x, 4))
    assert FirstSpikeOnly(50)(x, 4).sum(0).tolist() == [1, 1, 1]
    assert Power(2).encode(x, KEYS, device="meta", dtype=torch.uint8).is_meta
    with pytest.raises(ValueError, match="truncate"):
        Halved(2)(x, dtype=torch.uint8)


def test_a_subclass_of_a_built_in_has_its_input_checked():
    class Silent(e.BernoulliEncoder):
        def fire(self, frames, keys, steps):
            return super().fire(0 * frames, keys, steps)

    with pytest.raises(ValueError, match="Silent needs input in"):
        Silent(3)([2.0])


def test_a_built_in_law_checks_what_a_subclass_passes_it():
    fire, keys = e.BernoulliEncoder(4).fire, torch.tensor([1, 2])
    with pytest.raises(ValueError, match="B keys"):
        fire(torch.ones(3, 5), keys, range(4))
    with pytest.raises(ValueError, match=r"to 2\.0"):
        fire(2 * torch.ones(2, 5), keys, range(4))
    with pytest.raises(ValueError, match="stop <= 4"):
        fire(torch.ones(2, 5), keys, range(5))


def test_a_wrong_shape_from_fire_is_named():
    class TimeFirst(Power):
        def fire(self, frames, keys, steps):
            return super().fire(frames, keys, steps).transpose(0, 1)

    with pytest.raises(ValueError, match=r"TimeFirst.fire must return.*\(1, 4, 2\), got \(4, 1, 2"):
        TimeFirst(4)([0.5, 0.5])


def coin(frames, keys, steps):
    return e.uniform(keys, steps, frames.shape[1:]) < frames[:, None]


CALLS = itertools.count()
FAULTS = {
    "global random": lambda x, keys, steps: coin(x * torch.rand_like(x), keys, steps),
    "same frames and keys": lambda x, keys, steps: coin(x, keys ^ next(CALLS), steps),
    "alone as in a batch": lambda x, keys, steps: coin(x / x.max(), keys, steps),
    "only 0 and 1": lambda x, keys, steps: 2 * coin(x, keys, steps),
    "silent where the input is 0": lambda x, keys, steps: coin(x + 0.1, keys, steps),
    "slice of the whole": lambda x, keys, steps: coin(x, keys, len(steps)),
    "finite": lambda x, keys, steps: coin(x, keys, steps) / x[:, None],
    "picklable": coin,
}


@pytest.mark.parametrize("promise", FAULTS)
def test_check_encoder_names_the_broken_promise(promise):
    class Faulty(e.Encoder):
        def fire(self, frames, keys, steps):
            return FAULTS[promise](frames, keys, steps)

    with pytest.raises(AssertionError, match=f"Faulty must .*{promise}"):
        check_encoder(Faulty(12))


class Mutable(Power):
    def __init__(self):
        super().__init__(5)
        self.gain = 2


def test_check_encoder_finds_settings_outside_the_fields():
    with pytest.raises(AssertionError, match="make gain a field"):
        check_encoder(Mutable())
    with pytest.raises(TypeError, match="instance"):
        check_encoder(e.PoissonEncoder)


def test_as_encoder_passes_on_encoders_and_makes_null_of_none():
    assert as_encoder(None, (4,)) == e.NullEncoder()
    assert as_encoder(ALL["poisson"], (4,)) is ALL["poisson"]


@pytest.mark.parametrize(
    ("candidate", "error", "words"),
    [
        (e.PoissonEncoder, TypeError, r"write PoissonEncoder\(time=100\)"),
        (e.NullEncoder, TypeError, r"write NullEncoder\(\)"),
        ("poisson", TypeError, r"PoissonEncoder\(time=100\).*got 'poisson'"),
        (lambda x: x, ValueError, r"\(T, 1, 4, 4\).*gave shape \(1, 4, 4\)"),
        (lambda x: None, ValueError, "gave NoneType"),
    ],
)
def test_as_encoder_refuses_with_the_fix(candidate, error, words):
    with pytest.raises(error, match=words):
        as_encoder(candidate, (1, 4, 4))


def test_a_bindsnet_encoder_is_probed_quietly_and_cannot_rescale_our_frames():
    function = functools.partial(peers.load("bindsnet.encoding").bernoulli, time=7)
    state = torch.get_rng_state()
    encoder = pickle.loads(pickle.dumps(as_encoder(function, (1, 2, 2))))
    assert torch.equal(torch.get_rng_state(), state)
    frames = np.array([[[[0, 255], [255, 0]]]], np.float32)
    spikes = encoder.encode(frames, [0], time_first=True)
    assert torch.equal(spikes, torch.tensor(frames / 255).expand(7, 1, 1, 2, 2))
    assert frames.max() == 255


def test_a_callable_may_reuse_its_buffer_or_return_numpy():
    buffer, frames = np.zeros((2, 60), np.float32), awkward_frames(60)

    def twice(frame):
        buffer[:] = frame.numpy()
        return buffer

    encoder = as_encoder(twice, (60,))
    assert torch.equal(encoder.encode(frames, KEYS), e.RepeatEncoder(2).encode(frames, KEYS))
    assert encoder.encode(frames, KEYS, start=1, device="meta").shape == (3, 1, 60)


@pytest.mark.parametrize(
    "draw", [torch.rand, np.random.rand, lambda n: [random.random() for _ in range(n)]]
)
def test_a_random_callable_follows_its_key_and_leaves_the_generators_alone(draw):
    def states():
        return pickle.dumps(
            (torch.get_rng_state().numpy(), np.random.get_state(), random.getstate())
        )

    before, frames = states(), torch.full((4, 200), 0.5)
    encoder = as_encoder(lambda x: (torch.as_tensor(draw(200)) < x)[None], (200,))
    spikes = encoder.encode(frames, [7, 8, 7 + 2**32, 7])
    assert states() == before
    draw(1)
    assert spikes[0].equal(spikes[3]) and spikes[1].equal(encoder(frames[1], seed=8))
    for other in spikes[1:3]:
        assert (other == spikes[0]).float().mean() == pytest.approx(0.5, abs=0.12)


def test_norses_seconds_become_ms_and_are_stored_as_seconds():
    norse = peers.load("norse.torch")
    env = spikeenv.GymEnvironment("CartPole-v1", norse.PoissonEncoder(32))
    assert (env.encoder.time, env.encoder.dt) == (32, 1)
    assert env.reset(seed=0)[0].equal(env.reset(seed=0)[0])
    stored = env.state_dict()["config"]["encoder"]
    assert (stored["time"], stored["dt"]) == (0.032, 0.001)
    assert as_encoder(norse.PoissonEncoder(4, dt=0.0005), (3,)).dt == 0.5


def test_a_callable_must_keep_its_number_of_steps():
    encoder = as_encoder(lambda x: x.repeat(1 + int(x.max()), 1), (3,))
    with pytest.raises(ValueError, match="same T on every call"):
        encoder(torch.zeros(3))
