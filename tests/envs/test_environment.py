import copy
import inspect
import random

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from spikeenv import EpisodeRules, GymEnvironment, encoders
from spikeenv.encoders import BernoulliEncoder, PoissonEncoder, RegularEncoder, RepeatEncoder
from spikeenv.preprocess import Binarize, Crop, Grayscale, OneHot, Population, Rescale, Subsample
from spikeenv.temporal import DeltaHistory, EventCamera, FrameStack
from tests.fakes import Noise, Sampled

SPIKING = [
    getattr(encoders, f"{name}Encoder")(8)
    for name in ("Bernoulli", "Poisson", "Regular", "Latency", "RankOrder", "Phase", "Burst", "LIF")
]


def play(env, seed, steps=30):
    results = [env.reset(seed=seed)]
    while len(results) <= steps:
        spikes, _, terminated, truncated, info = env.step(env.action_space.sample())
        results.append((spikes, info))
        if terminated or truncated:
            results.append(env.reset())
    return results


class Halving(RepeatEncoder):
    def fire(self, frames, keys, steps):
        return super().fire(frames, keys, steps) / 2


@pytest.mark.parametrize("encoder", [None, RepeatEncoder(3), Halving(3)], ids=repr)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5,), {}),
        ((5,), {"max_prob": 0.5}),
        ((5,), {"dtype": torch.float16}),
        ((1, 4, 5), {"time_first": True}),
        ((1, 4, 5), {"add_channel_dim": False}),
        ((1, 4, 5), {"add_channel_dim": False, "temporal": FrameStack(2, "new")}),
    ],
)
def test_analog_observations_are_the_codecs_in_memory_of_their_own(encoder, shape, options):
    env = GymEnvironment(Sampled(spaces.Box(0, 1, shape)), encoder, preprocess=None, **options)
    for spikes, info in play(env, 0, steps=2):
        expected = env.codec.encode(info["delta_obs"][None], [0])
        torch.testing.assert_close(spikes, expected, rtol=0, atol=0)
        assert not np.shares_memory(spikes.numpy(), info["delta_obs"])


def test_breakout_comes_out_as_spikes_that_frame_and_key_give_again():
    with GymEnvironment("ALE/Breakout-v5", PoissonEncoder(100), history_length=2, delta=2) as env:
        results = play(env, 0)
    assert env.observation_space.shape == (1, 100, 1, 80, 80)
    for index, (spikes, info) in enumerate(results):
        assert (spikes.shape, spikes.dtype) == ((1, 100, 1, 80, 80), torch.float32)
        assert env.encode(info["delta_obs"][None], [info["spike_key"]]).equal(spikes)
        assert not spikes[0][:, info["delta_obs"] == 0].any()
        assert info["first"] == (index == 0)
    spikes, info = results[0]
    assert spikes[0][:, info["delta_obs"] == 1].mean() == pytest.approx(0.1, abs=0.005)


def test_one_seed_covers_all_and_no_global_state_is_touched():
    def global_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = global_state()
    rules = EpisodeRules(noop_max=2)
    env = GymEnvironment(Noise(), BernoulliEncoder(4), episode=rules)
    first, other, again = (play(env, seed) for seed in (1, 2, 1))
    assert all(a[0].equal(b[0]) for a, b in zip(first, again, strict=True))
    keys = [info["spike_key"] for _, info in first + other]
    assert len(set(keys)) == len(keys)
    assert all(type(key) is int and 0 <= key < 2**63 for key in keys)
    assert global_state() == before


def test_keys_of_a_seed_never_change():
    env = GymEnvironment(Noise())
    assert [info["spike_key"] for _, info in play(env, 0, 1)] == [
        8668861027912758289,
        8668861027912758290,
    ]


def test_what_is_returned_is_the_users_own():
    env, twin = (GymEnvironment(Noise(), history_length=2, keep_raw=True) for _ in range(2))
    kept = play(twin, 0, 8)
    env.reset(seed=0)
    for spikes, info in kept[1:5]:
        own_spikes, *_, own = env.step(env.action_space.sample())
        assert own_spikes.equal(spikes)
        for key in ("gym_obs", "delta_obs", "raw_obs"):
            assert np.array_equal(own[key], info[key])
            own[key][:] = 0
        for tensor in (own_spikes, *env.history.values()):
            tensor.fill_(1)


def test_history_fills_its_slots_in_order_and_then_round_again():
    env = GymEnvironment(Noise(length=99), history_length=3, delta=np.int64(3))
    env.reset(seed=0)
    frames = [env.step(0)[-1]["gym_obs"] for _ in range(4)]
    assert [tensor.numel() for tensor in env.history.values()] == [90, 90, 0]
    frames += [env.step(0)[-1]["gym_obs"] for _ in range(6)]
    assert env.episode_step_count == 10
    assert list(env.history) == [1, 4, 7]
    assert np.array_equal(np.stack(list(env.history.values())), [frames[n] for n in (9, 3, 6)])
    with pytest.raises(TypeError):
        env.history[1] = None
    env.reset()
    assert not any(tensor.numel() for tensor in env.history.values())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.float16, torch.bfloat16])
def test_dtype_and_layout_change_no_spike(dtype):
    encoder = PoissonEncoder(8)
    plain = GymEnvironment(Noise(), encoder, preprocess=["auto", Grayscale()])
    options = {"dtype": dtype, "time_first": True, "add_channel_dim": False}
    env = GymEnvironment(Noise(), encoder, preprocess=["auto", Grayscale()], **options)
    for (spikes, _), (expected, _) in zip(play(env, 0, 1), play(plain, 0, 1), strict=True):
        assert (spikes.dtype, spikes.shape) == (dtype, env.observation_space.shape)
        assert spikes.float().equal(expected[:, :, 0].transpose(0, 1))


@pytest.mark.parametrize("encoder", [None, RepeatEncoder(2), *SPIKING], ids=repr)
def test_reset_and_step_honour_the_device(encoder):
    device = "cuda" if torch.cuda.is_available() else "meta"
    env = GymEnvironment(Noise(), encoder, device=device)
    assert [spikes.device.type for spikes, _ in play(env, 0, 1)[:2]] == [device] * 2


def test_max_prob_multiplies_with_the_encoders_own():
    ones = {"preprocess": lambda frame: np.ones(100), "max_prob": 0.5}
    spikes, info = GymEnvironment(Noise(), BernoulliEncoder(1000, max_prob=0.4), **ones).reset(
        seed=0
    )
    assert spikes.mean() == pytest.approx(0.2, abs=0.005)
    assert info["delta_obs"].min() == 1


def test_a_plain_callable_is_an_encoder():
    env = GymEnvironment(Noise(), lambda frame: torch.stack([frame, -frame]))
    spikes, info = env.reset(seed=0)
    assert np.array_equal(spikes[0], [info["gym_obs"], -info["gym_obs"]])
    assert env.observation_space.contains(spikes.numpy())


@pytest.mark.parametrize(
    ("name", "neurons"),
    [
        ("CartPole-v1", 4),
        ("MountainCar-v0", 2),
        ("Acrobot-v1", 6),
        ("Pendulum-v1", 3),
        ("FrozenLake-v1", 16),
        ("Blackjack-v1", 45),
    ],
)
def test_auto_needs_no_option_but_the_encoder(name, neurons):
    env = GymEnvironment(name, BernoulliEncoder(50))
    for spikes, info in play(env, 0):
        assert spikes.shape == (1, 50, neurons)
        assert spikes.any()
        assert env.frame_space.contains(info["delta_obs"])


def test_cartpole_keeps_its_signs_and_rewards():
    scaled = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: 3 * r)
    env = GymEnvironment(scaled, RegularEncoder(20), keep_raw=True)
    env.reset(seed=0)
    codes = []
    for sign in (1, -1):
        env.unwrapped.state = sign * np.array([1.2, 1, 0.1, -1])
        spikes, reward, *_, info = env.step(0)
        codes.append(spikes)
        expected = (info["raw_obs"] / [2.4, 2, 0.21, 2] + 1) / 2
        assert (reward, info["gym_obs"]) == (3, pytest.approx(expected, abs=1e-6))
    assert not codes[0].equal(codes[1])


def test_popsan_code():
    zero = [lambda frame: np.zeros(1), Population(10, -3, 3, 0.15**0.5)]
    spikes, _ = GymEnvironment(Noise(), RegularEncoder(5), preprocess=zero).reset()
    assert spikes[0].T.tolist() == [[0, 1, 1, 0, 1] if i in (4, 5) else [0] * 5 for i in range(10)]


BYTES = {"low": 0, "high": 255, "dtype": np.uint8}


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(shape=(8, 6, 3), **BYTES), lambda x: x.transpose(2, 0, 1) / 255),
        (spaces.Box(shape=(4, 8, 6), **BYTES), lambda x: x / 255),
        (spaces.Box(shape=(8, 6), **BYTES), lambda x: x[None] / 255),
        (
            spaces.Box(shape=(2, 8, 6, 3), **BYTES),
            lambda x: np.concatenate(x, 2).transpose(2, 0, 1) / 255,
        ),
        (spaces.Box(-2, 2, ()), lambda x: [(x + 2) / 4]),
        (spaces.Box(-np.inf, np.inf, (3,)), lambda x: x),
        (spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf])), lambda x: x / [4, 1]),
        (spaces.Discrete(3, start=-1), lambda x: np.eye(3)[x + 1]),
        (spaces.MultiBinary([2, 3]), lambda x: x[None]),
        (spaces.MultiDiscrete([2, 3]), lambda x: [*np.eye(2)[x[0]], *np.eye(3)[x[1]]]),
        (
            spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.Box(0, 8, (2,))])),
            lambda x: [*np.eye(2)[x["a"]], *x["b"][0] / 8],
        ),
    ],
    ids=lambda value: "" if callable(value) else str(value),
)
def test_auto_goes_by_the_space(space, expected):
    env = GymEnvironment(Sampled(space), keep_raw=True)
    for _, info in play(env, 0, 5):
        np.testing.assert_allclose(info["gym_obs"], expected(info["raw_obs"]), atol=1e-6)
        assert env.frame_space.contains(info["gym_obs"])


def test_stages_and_functions_read_spaces_that_are_not_arrays():
    by_stage = GymEnvironment("Blackjack-v1", PoissonEncoder(2), preprocess=OneHot())
    assert by_stage.reset(seed=3)[0].equal(
        GymEnvironment("Blackjack-v1", PoissonEncoder(2)).reset(seed=3)[0]
    )
    info = GymEnvironment("Blackjack-v1", preprocess=None, keep_raw=True).reset(seed=3)[1]
    assert info["gym_obs"].tolist() == list(info["raw_obs"])
    space = spaces.Dict(image=spaces.Box(shape=(8, 6, 3), **BYTES), words=spaces.Text(5))
    env = GymEnvironment(Sampled(space), preprocess=[lambda x: x["image"], "gray84"])
    assert env.reset()[0].shape == (1, 1, 1, 84, 84)


@pytest.mark.parametrize("preset", ["binary", "gray84", "crop84", "crop42"])
def test_presets_take_plain_images_and_chain(preset):
    preprocess = [Crop(1), preset, Subsample((78, 84))]
    env = GymEnvironment(Noise(), PoissonEncoder(2), preprocess=preprocess)
    frame = env.reset(seed=0)[1]["gym_obs"]
    assert frame.shape == (1, 78, 84)
    assert env.frame_space.contains(frame)


def test_a_function_neither_dims_a_mask_nor_reaches_the_observation():
    def frame(*stages):
        return GymEnvironment(Noise(), preprocess=stages).reset(seed=0)[1]["gym_obs"]

    shrink = Subsample(2)
    assert np.array_equal(frame(Binarize(99), lambda x: x, shrink), frame(Binarize(99), shrink))
    assert np.array_equal(shrink(Binarize(99)(frame())), frame(Binarize(99), shrink))
    env = GymEnvironment(Noise(), preprocess=lambda x: np.multiply(x, 0, out=x), keep_raw=True)
    assert env.reset(seed=0)[1]["raw_obs"].any()


def test_a_functions_range_matters_only_where_it_is_needed():
    env = GymEnvironment(Noise(), PoissonEncoder(2), preprocess=lambda x: x, temporal=EventCamera())
    assert env.reset(seed=0)[1]["gym_obs"].max() > 1
    env = GymEnvironment(Noise(), preprocess=lambda x: x / 255, temporal=[DeltaHistory(2)])
    assert env.reset(seed=0)[0].max() <= 1


def test_a_functions_range_is_checked_as_it_runs():
    gain = [1 / 255]
    env = GymEnvironment(Noise(length=9), history_length=1, preprocess=lambda f: f * gain[0])
    env.reset(seed=0)
    gain[0] = 1.0
    with pytest.raises(ValueError, match=r"values from \d+ to 2\d\d.*Rescale"):
        env.step(0)
    gain[0] = 1 / 255
    assert env.step(0)[0].max() <= 1


def test_render_and_on_frame_of_a_plain_env():
    frames = []
    rules = EpisodeRules(frameskip=2)
    env = GymEnvironment(
        "CartPole-v1", render_mode="rgb_array", on_frame=frames.append, episode=rules
    )
    env.reset(seed=0)
    assert env.step(0)[1] == 2
    assert len(frames) == 3
    assert np.array_equal(frames[-1], env.render())
    with pytest.raises(ValueError, match="render_mode='rgb_array'"):
        GymEnvironment("CartPole-v1").render()


def test_steps_outside_an_episode_are_refused():
    env = GymEnvironment(Noise(length=1))
    with pytest.raises(ResetNeeded, match=r"no episode has begun. Call reset\(\)"):
        env.step(0)
    env.reset()
    env.step(0)
    with pytest.raises(ResetNeeded, match="has ended"):
        env.step(0)
    with pytest.raises(ValueError, match="seed must be at least 0"):
        env.reset(seed=-1)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("breakout", {}, "Did you mean 'ALE/Breakout-v5'"),
        ("space invaders", {}, "Did you mean 'ALE/SpaceInvaders-v5'"),
        ("ALE/Brekout-v5", {}, "Did you mean 'ALE/Breakout-v5'"),
        ("Breakout-v5", {}, "Did you mean 'ALE/Breakout-v5'"),
        ("BreakoutDeterminstic-v4", {}, "Did you mean 'BreakoutDeterministic-v4'"),
        ("cartpol", {}, "Did you mean 'CartPole-v1'"),
        ("ALE/Combat-v5", {}, "no env with the id"),
        (42, {}, "env must be an id"),
        ("CartPole-v1", {"history": 4}, "Did you mean 'history_length'"),
        ("CartPole-v1", {"seed": 4}, r"reset\(seed="),
        ("CartPole-v1", {"fire": True}, r"episode=EpisodeRules\(fire="),
        ("CartPole-v1", {"history_length": 0}, "history_length must be at least 1"),
        ("CartPole-v1", {"delta": 2}, "Give history_length too"),
        ("CartPole-v1", {"history_length": 1, "temporal": FrameStack(2)}, "not both"),
        ("CartPole-v1", {"history_length": 1, "preprocess": None}, "Rescale"),
        ("CartPole-v1", {"temporal": FrameStack}, "instance of a TemporalStage"),
        ("CartPole-v1", {"preprocess": "grey84"}, "Did you mean 'gray84'"),
        ("CartPole-v1", {"preprocess": "gray84"}, "needs an image"),
        ("CartPole-v1", {"preprocess": "ram"}, "needs an Atari game"),
        ("CartPole-v1", {"preprocess": Rescale}, "Give an instance"),
        ("CartPole-v1", {"preprocess": FrameStack(2)}, "temporal="),
        ("CartPole-v1", {"preprocess": PoissonEncoder(2)}, "encoder="),
        ("CartPole-v1", {"max_prob": 0}, "max_prob must be"),
        ("CartPole-v1", {"time_first": "False"}, "time_first must be True or False"),
        ("CartPole-v1", {"dtype": torch.int64}, "dtype must be one of"),
        ("CartPole-v1", {"dtype": torch.uint8}, "would truncate"),
        ("CartPole-v1", {"device": "gpu"}, "device='gpu' cannot be used"),
        ("CartPole-v1", {"episode": {"fire": True}}, "EpisodeRules"),
        ("CartPole-v1", {"on_frame": print}, "render_mode='rgb_array'"),
        ("CartPole-v1", {"encoder": PoissonEncoder}, "PoissonEncoder"),
        ("ALE/Pong-v5", {"preprocess": "bindsnet"}, "Use 'binary'"),
        ("ALE/Pong-v5", {"preprocess": Crop(0, 250)}, "outside the frame"),
        ("ALE/Pong-v5", {"preprocess": "ram", "encoder": PoissonEncoder(2)}, r"Rescale\(\)"),
        ("ALE/Pong-v5", {"encoder": PoissonEncoder(10**6)}, "23.8 GiB.*factor is time steps"),
        (Noise(), {"env_kwargs": {"a": 1}}, "env_kwargs applies only to an id"),
        (Sampled(spaces.Sequence(spaces.Discrete(2))), {}, "no fixed size"),
    ],
)
def test_wrong_arguments_fail_at_construction_by_name(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GymEnvironment(env, **options)


def test_the_codec_cannot_be_replaced():
    env = GymEnvironment("CartPole-v1")
    with pytest.raises(AttributeError, match="codec"):
        env.codec = GymEnvironment("CartPole-v1", PoissonEncoder(2)).codec


def test_the_signature_lists_the_options():
    parameters = inspect.signature(GymEnvironment).parameters
    assert (parameters["preprocess"].default, parameters["time_first"].default) == ("tuned", False)


def test_small_outputs_are_each_their_own_in_copies_and_after_inference_mode():
    env = GymEnvironment("CartPole-v1", PoissonEncoder(8, max_rate=900))
    with torch.inference_mode():
        env.reset(seed=0)
    twin = copy.deepcopy(env)
    for action in (0, 1, 0):
        spikes, *_, info = twin.step(action)
        assert spikes.equal(twin.encode(info["delta_obs"][None], [info["spike_key"]]))
        assert (own := env.step(action)[0]).equal(spikes)
        assert (own.is_inference(), own.untyped_storage().nbytes()) == (False, 8 * 4 * 4)
