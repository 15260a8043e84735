"""Each module against a peer, a plain loop or worked-out values, and all of them as one network."""

import copy
import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import spikeenv
from spikeenv import encoders as e
from spikeenv.encoders import _writers
from spikeenv.nn import GaussianFields, PopulationDecoder, RunningNorm, Spikes, count_operations
from spikeenv.preprocess import Population
from tests import peers
from tests.encoders.samples import ALL, KEYS, awkward_frames, every_encoder

POPSAN_SIGMA = 0.15**0.5


@pytest.mark.parametrize(
    "arguments", [(10, -3.0, 3.0, None), (10, -3.0, 3.0, POPSAN_SIGMA), (4, [0, -9], [1, 5], None)]
)
def test_fields_begin_as_the_population_stage(arguments):
    x = torch.randn(50, 2) * 2
    expected = np.stack([Population(*arguments)(row) for row in x.numpy()])
    learned, fixed = GaussianFields(2, *arguments), GaussianFields(2, *arguments, learnable=False)
    np.testing.assert_allclose(learned(x).detach(), expected, atol=2e-6)
    assert fixed(x).equal(learned(x))
    assert (len(list(learned.parameters())), list(fixed.parameters())) == (2, [])
    fixed.load_state_dict(learned.state_dict())


def test_fields_and_spikes_are_spikingjellys_popsan_encoder():
    encoding = peers.load("spikingjelly.activation_based.encoding")
    x = torch.randn(256, 17).clamp(-3, 3)
    theirs = encoding.PopSpikeEncoderDeterministic(17, 10, 5, (-3, 3), POPSAN_SIGMA)(x)
    responses = GaussianFields(17, sigma=POPSAN_SIGMA)(x)
    ours = Spikes(e.RegularEncoder(5), time_first=True)(responses)
    # Its threshold is 0.999, so it fires early where a sum falls just short of a whole number.
    sums = responses * torch.arange(1, 6).view(5, 1, 1)
    just_short = ((sums.ceil() - sums <= 0.00101 * sums.ceil()) & (sums > 0.5)).any(0)
    assert ours[:, ~just_short].equal(theirs[:, ~just_short])
    assert just_short.float().mean() < 0.01 < ours.mean()


@pytest.fixture
def as_on_a_device(monkeypatch):
    """The forward pass that other devices get, run on the CPU."""

    class OnDevice(_writers.KernelWriter):
        def write(self, frames, keys):
            return _writers._write_on_device(self._encoder, self._output, frames, keys)

    def forward(spikes, x, keys):
        with monkeypatch.context() as patch:
            patch.setattr(_writers, "KernelWriter", OnDevice)
            return spikes._encode_without_waiting(x, keys)

    return forward


@every_encoder
@pytest.mark.parametrize("time_first", [False, True])
def test_spikes_are_the_encoders_own(encoder, time_first, as_on_a_device):
    x, spikes = torch.tensor(awkward_frames(60)), Spikes(encoder, time_first=time_first)
    expected = encoder.encode(x, KEYS, time_first=time_first)
    for keys in (KEYS, np.array(KEYS), torch.tensor(KEYS)):
        assert spikes(x, keys).equal(expected)
        assert as_on_a_device(spikes, x, keys).equal(expected)


def test_a_learner_sees_what_the_env_gave():
    encoder = e.PoissonEncoder(8, max_rate=500)
    seen, info = spikeenv.BatchedEnvironment("CartPole-v1", 4, encoder).reset(seed=0)
    frames = torch.tensor(info["delta_obs"], requires_grad=True)
    assert Spikes(encoder)(frames, info["spike_key"]).equal(seen)


def test_without_keys_spikes_follow_torchs_seed():
    spikes, x = Spikes(e.BernoulliEncoder(50)), torch.full((2, 9), 0.5)
    first, second = spikes(x), spikes(x)
    torch.manual_seed(0)
    assert spikes(x).equal(first)
    assert not first.equal(second)
    assert not first[0].equal(first[1])


@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("null", 1),
        ("repeat", 1),
        ("bernoulli", 0.7),
        ("regular", 0.9),
        ("poisson", 0.15),
        ("refractory", 0.2),
    ],
)
@pytest.mark.parametrize("time_first", [False, True])
def test_gradients_are_those_of_a_plain_loop_over_time(name, slope, time_first):
    encoder, fields = ALL[name], GaussianFields(4, 5)
    x, weights = torch.randn(3, 4, requires_grad=True), torch.randn(encoder.steps, 3, 20)
    leaves = (x, fields.means, fields.log_widths)
    spikes = Spikes(encoder, time_first=time_first)(fields(x), KEYS)
    spikes = spikes if time_first else spikes.transpose(0, 1)
    ours = torch.autograd.grad((spikes * weights).square().sum(), leaves)

    responses = torch.exp(-0.5 * ((x[..., None] - fields.means) / fields.widths) ** 2).flatten(1)
    loss = 0
    for fired, weight in zip(spikes.detach(), weights, strict=True):
        chance = slope * responses
        loss = loss + ((fired + chance - chance.detach()) * weight).square().sum()
    torch.testing.assert_close(ours, torch.autograd.grad(loss, leaves), atol=1e-4, rtol=1e-4)
    assert all(gradient.any() for gradient in ours)
    # And that slope is the encoder's: its rate at input 0.5.
    rate = encoder.encode(np.full((1, 5000), 0.5), [0]).mean()
    assert rate == pytest.approx(slope / 2, abs=0.01)


@dataclass(frozen=True)
class Inverted(e.RegularEncoder):
    def fire(self, frames, keys, steps):
        return super().fire(1 - frames, keys, steps)


@pytest.mark.parametrize(
    "encoder", [*map(ALL.get, ["latency", "rank order", "phase", "burst", "lif"]), Inverted(4)]
)
def test_a_code_with_no_slope_refuses_only_an_input_that_needs_one(encoder):
    x = torch.rand(3, 5, requires_grad=True)
    with pytest.raises(ValueError, match=f"{type(encoder).__name__} has no slope.*learnable=False"):
        Spikes(encoder)(x)
    with torch.no_grad():
        assert Spikes(encoder)(x, KEYS).equal(encoder.encode(x, KEYS))


def test_the_decoder_on_worked_out_values():
    decoder = PopulationDecoder(Box(np.float32([-2, 0]), np.float32([2, 10])), n=2)
    decoder.load_state_dict({"weight": torch.tensor([[1.0, -1], [2, 0]]), "bias": torch.ones(2)})
    train = torch.tensor([[1, 1, 0, 1], [1, 0, 1, 1]], dtype=torch.bool)  # rates 1, 0.5; 0.5, 1
    expected = torch.tensor([[2 * np.tanh(1.5), 5 + 5 * np.tanh(2)]], dtype=torch.float32)
    for spikes, layout in ((train, "T"), (train[None], "BT"), (train[:, None], "TB")):
        torch.testing.assert_close(decoder(spikes, layout), expected)


@pytest.mark.parametrize("bias", [-99.0, 99.0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saturated_actions_stay_inside_the_box(bias, dtype):
    space = Box(-0.1, 0.3, (2, 3), dtype)
    decoder = PopulationDecoder(space)
    torch.nn.init.constant_(decoder.bias, bias)
    (action,) = decoder(torch.ones(4, 60), "T").detach().numpy()
    assert space.contains(action)
    np.testing.assert_allclose(action, space.high if bias > 0 else space.low, rtol=1e-6)


class Network(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.norm, self.fields = RunningNorm(3), GaussianFields(3, 4)
        self.spikes, self.synapses = Spikes(encoder), torch.nn.Linear(12, 10)
        self.decoder = PopulationDecoder(Box(-1, 1, (2,)), n=5)

    def forward(self, x, keys=None):
        spikes = self.spikes(self.fields(self.norm(x)), keys)
        return self.decoder(self.synapses(spikes), "BT")


def outputs_and_gradients(network, call=None):
    outputs = (network if call is None else call)(
        torch.linspace(-2, 2, 9).view(3, 3), torch.tensor(KEYS)
    )
    return outputs, torch.autograd.grad(outputs.sum(), list(network.parameters()))


def test_copies_and_state_dicts_give_the_same_network():
    network = Network(ALL["bernoulli"])
    network.norm.update(torch.randn(9, 3))
    torch.nn.init.normal_(network.fields.means)
    loaded, expected = Network(ALL["bernoulli"]), outputs_and_gradients(network)
    loaded.load_state_dict(network.state_dict())
    for other in (loaded, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        torch.testing.assert_close(outputs_and_gradients(other), expected, atol=0, rtol=0)


def test_a_copy_compiles_into_one_graph_and_is_still_counted():
    network = copy.deepcopy(Network(ALL["bernoulli"]))  # whose original is gone
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    expected = outputs_and_gradients(network)
    torch.testing.assert_close(outputs_and_gradients(network, compiled), expected)
    with count_operations(compiled) as operations:
        outputs_and_gradients(network, compiled)
    assert operations.dense == 3 * 20 * 12 * 10


def test_copies_share_one_compilation_and_other_encoders_get_their_own():
    graphs, x = [], torch.tensor([[0.875, 0.125, 0.375]])
    network = torch.nn.Sequential(Spikes(e.RegularEncoder(8)))

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    for _ in range(10):
        network = copy.deepcopy(network)
        assert torch.compile(network, backend=backend, fullgraph=True)(x).sum() == 11
    assert len(graphs) == 1
    network[0].encoder = e.RegularEncoder(8, max_prob=0.5)
    assert torch.compile(network, backend=backend, fullgraph=True)(x).sum() == 3 + 0 + 1


def test_an_exported_program_holds_its_encoder(tmp_path):
    x = torch.tensor([[0.875, 0.125, 0.375]])
    torch.export.save(torch.export.export(Spikes(e.RegularEncoder(8)), (x,)), tmp_path / "s.pt2")
    script = f"""
import torch, spikeenv.nn
other = spikeenv.nn.Spikes(spikeenv.encoders.LatencyEncoder(8))
print(torch.export.load("s.pt2").module()(torch.tensor({x.tolist()})).sum(1).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "[[7.0, 1.0, 3.0]]\n"


def test_autocast_changes_no_spike():
    network, seen = Network(ALL["regular"]), []
    network.spikes.register_forward_hook(lambda module, inputs, spikes: seen.append(spikes))
    expected = outputs_and_gradients(network)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(outputs_and_gradients(network), expected, atol=0.02, rtol=0.02)
    assert seen[0].equal(seen[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["regular", "repeat"])
def test_a_network_can_be_cast(dtype, name):
    network = Network(ALL[name])
    expected = outputs_and_gradients(network)[0]
    outputs, _ = outputs_and_gradients(network.to(dtype))
    torch.testing.assert_close(outputs, expected.to(dtype), atol=0.02, rtol=0)


@every_encoder
def test_nothing_is_read_back_from_a_device(encoder):
    """The meta device has no values, so whatever would wait for one raises."""
    network = Network(encoder).to("meta", torch.float16)
    network.fields.requires_grad_(encoder.analog or encoder is ALL["poisson"])
    x = torch.empty(3, 3, device="meta")
    network.norm.update(x)
    network(x, torch.tensor(KEYS, device="meta")).sum().backward()
    if encoder is ALL["regular"]:
        assert network.float()(x).is_meta and network(x, KEYS).shape == (3, 2)


def test_on_a_device_the_input_is_clipped(as_on_a_device):
    x, spikes = torch.tensor([[-1, torch.nan, 2]]), Spikes(e.RegularEncoder(2))
    assert as_on_a_device(spikes, x, [0]).tolist() == [[[0, 0, 1]] * 2]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: RunningNorm(3)(torch.zeros(5, 1)), ValueError, r"\(\.\.\., 3\).*\(5, 1\)"),
        (lambda: RunningNorm(3).update(np.zeros(3)), TypeError, "as_tensor"),
        (lambda: GaussianFields(3)(torch.zeros(3, 5)), ValueError, r"\(\.\.\., 3\)"),
        (lambda: GaussianFields(3, low=3), ValueError, "below its high"),
        (lambda: GaussianFields(3, low=[0, 1]), ValueError, "one number or 3"),
        (lambda: GaussianFields(3, high=np.inf), ValueError, "high must be a finite"),
        (lambda: Spikes(e.RegularEncoder), TypeError, "needs an Encoder"),
        (lambda: Spikes(ALL["regular"])(np.zeros((1, 2))), TypeError, "as_tensor"),
        (lambda: Spikes(ALL["regular"])(-torch.ones(1, 2)), ValueError, r"in \[0, 1\]"),
        (lambda: Spikes(ALL["regular"])(torch.ones(1, 2), KEYS), ValueError, "3 key"),
        (lambda: Spikes(ALL["lif"])(torch.ones(1, 2, device="meta"), KEYS), ValueError, "3 key"),
        (lambda: PopulationDecoder(Discrete(2)), TypeError, "Box of floats"),
        (lambda: PopulationDecoder(Box(0, np.inf, (1,))), ValueError, "finite bounds"),
        (lambda: PopulationDecoder(Box(0, 1, (2,)))(torch.ones(4, 20), "BT"), ValueError, "T, 20"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("high", [0.01, 2000])
def test_fields_of_any_width_hold_in_half_precision(high):
    fields, x = GaussianFields(1, 10, 0, high), torch.linspace(0, high, 19)[:, None]
    exact = fields(x).half()
    torch.testing.assert_close(fields.half()(x.half()), exact, atol=0.01, rtol=0)
