import math
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch

import spikeenv
from spikeenv import compare
from spikeenv._cli import main
from spikeenv._compare.encoders.played import built_in_labeller
from spikeenv._envs.rollout import play
from spikeenv.encoders import (
    BernoulliEncoder,
    LatencyEncoder,
    NullEncoder,
    PoissonEncoder,
    RegularEncoder,
    RepeatEncoder,
)
from spikeenv.preprocess import Population

QUARTERS = np.full((20, 1, 16, 16), 0.25, np.float32)
REGULAR = RegularEncoder(8)


def figures(table):
    return [{k: repr(v) for k, v in run.items() if k != "encode_us"} for run in table.runs]


class Spy:
    """A plain encoder that keeps the frames that it is given."""

    def __init__(self):
        self.seen = set()

    def __call__(self, frame):
        self.seen.add(frame.numpy().tobytes())
        return frame[None]


def test_every_column_against_its_closed_form():
    frames = QUARTERS[:8].copy()
    frames[..., :4] = 0
    encoders = [BernoulliEncoder(200, dt=0.5), RegularEncoder(200, dt=0.5), LatencyEncoder(101)]
    coin, clock, latency = compare(frames, encoders, seeds=2, drop=0.2, jitter=3)
    for row in (coin, clock):
        assert row["spikes"] == pytest.approx(192 * 100, rel=0.005)
        assert row["rate"] == pytest.approx(0.75 * 500, rel=0.005)
        assert row["sparsity"] == 0.25
        assert row["rmse_jittered"] == pytest.approx(row["rmse"], abs=1e-7)
        assert row["encode_us"] > 0
    assert coin["fano"] == pytest.approx(0.75, abs=0.02)
    assert coin["cv"] == pytest.approx(math.sqrt(0.75), abs=0.02)
    assert coin["first_spike"] == pytest.approx(3 * 0.5, rel=0.04)
    assert coin["rmse"] == pytest.approx(math.sqrt(0.75 * 0.25 * 0.75 / 400), rel=0.03)
    assert coin["spikes_sd"] > 0 == clock["spikes_sd"]
    assert (clock["fano"], clock["cv"], clock["first_spike"], clock["rmse"]) == (0, 0, 1.5, 0)
    lost = 0.05**2 + 100 * 0.2 * 0.8 / 400**2
    assert clock["rmse_dropped"] == pytest.approx(math.sqrt(0.75 * lost), rel=0.02)
    assert (latency["spikes"], latency["first_spike"]) == (192, 75) and math.isnan(latency["cv"])
    assert latency["rmse_dropped"] == pytest.approx(0.25 * math.sqrt(0.75 * 0.2), rel=0.04)
    assert latency["rmse_jittered"] == pytest.approx(0.03 * math.sqrt(0.75), rel=0.04)
    assert latency["ssim"] == pytest.approx(1)
    assert latency["ssim_dropped"] < latency["ssim_jittered"] < 0.95


def test_it_is_reproducible_and_leaves_global_state_as_it_was():
    state = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    first = compare("CartPole-v1", [PoissonEncoder(20)], steps=30, seeds=[4, 9])
    both = compare("CartPole-v1", [REGULAR, PoissonEncoder(20)], steps=30, seeds=np.array([9]))
    assert figures(first)[1] == figures(both)[1] != figures(first)[0]
    spikes = [run["spikes"] for run in first.runs]
    assert first["Poisson"]["spikes"] == pytest.approx(np.mean(spikes))
    assert first["Poisson"]["spikes_sd"] == pytest.approx(np.std(spikes, ddof=1))
    assert math.isnan(both["Poisson"]["spikes_sd"])
    assert torch.equal(state[0], torch.get_rng_state()) and state[2] == torch.get_num_threads()
    assert (state[1] == np.random.get_state()[1]).all()


def test_all_encoders_get_the_frames_that_the_env_gives():
    one, other = Spy(), Spy()
    env = spikeenv.GymEnvironment("CartPole-v1", max_prob=0.5)
    compare(env, [one, other], steps=40, seeds=[3])
    expected = {(0.5 * info["delta_obs"]).tobytes() for info in play(env, 40, 3)}
    assert one.seen == other.seen > expected and len(one.seen) == 41  # and one call to find T


def test_a_shared_option_serves_the_pipelines_that_lack_their_own():
    fields = ["auto", Population(5)]
    pipelines = {"shared": {}, "own": fields, "plain": "auto"}
    table = compare(
        "CartPole-v1", REGULAR, pipelines=pipelines, preprocess=fields, steps=9, seeds=1
    )
    shared, own, plain = (row["spikes"] for row in table)
    assert shared == own != plain


def test_pipelines_are_compared_on_the_same_games():
    pipelines = {"plain": "auto", "fields": ["auto", Population(5)], "same": {"preprocess": "auto"}}
    table = compare("CartPole-v1", REGULAR, pipelines=pipelines, steps=30, seeds=1)
    plain, fields = table["plain", "Regular"], table["fields", "Regular"]
    assert plain["spikes"] == table["same", "Regular"]["spikes"]
    assert fields["spikes"] == pytest.approx(fields["rate"] * 20 * 0.008)
    with pytest.raises(KeyError, match="Name the pipeline"):
        table["Regular"]


def test_a_ready_env_is_played_by_the_policy_and_left_open():
    env, calls = gymnasium.make("CartPole-v1"), []
    env.close = lambda: calls.append("closed")

    def policy(spikes, info):
        calls.append((spikes.shape, info["gym_obs"].shape))
        return 1

    compare(env, REGULAR, steps=5, seeds=1)
    spiking = spikeenv.GymEnvironment(env, PoissonEncoder(3))
    compare(spiking, REGULAR, policy=policy, steps=5, seeds=1)
    assert calls == [((1, 3, 4), (4,))] * 4


def test_the_probe_reads_a_latency_code_from_times_and_not_from_counts():
    frames = np.random.default_rng(0).uniform(0.1, 1, (300, 6))
    labels = {"first": torch.tensor(frames[:, 0]), "others": frames[:, 1:3]}
    encoders = [LatencyEncoder(50), RegularEncoder(50)]
    latency, regular = compare(frames, encoders, labels=labels, episode_ids=np.arange(300) // 50)
    assert latency["r2_counts"] < 0.01 and latency["r2"] > 0.99 and regular["r2_counts"] > 0.99
    assert min(latency[f"r2({name})"] for name in ("first", "others_0", "others_1")) > 0.99


def test_labels_from_a_function_that_reuses_its_array():
    buffer = np.zeros(1)

    def angle(env, info):
        buffer[0] = env.unwrapped.state[2]
        return buffer

    table = compare("CartPole-v1", RegularEncoder(50), labels=angle, steps=200, seeds=1)
    assert table["Regular"]["r2"] > 0.97


@pytest.mark.parametrize(
    ("game", "rows", "colour"),
    [("Pong", slice(34, 194), (236, 236, 236)), ("Breakout", slice(95, 188), (200, 72, 72))],
)
def test_built_in_labels_are_where_the_ball_is_drawn(game, rows, colour):
    env = spikeenv.GymEnvironment(f"ALE/{game}-v5", keep_raw=True)
    labeller, pairs, unknown, unseen = built_in_labeller(env), [], 0, 0
    for info in play(env, 250, seed=0):
        label = labeller(env, info)
        y, x = (info["raw_obs"][rows] == colour).all(2).nonzero()
        unknown += math.isnan(label["ball_x"])
        unseen += not len(x) and not math.isnan(label["ball_x"])
        if len(x):
            pairs.append((label["ball_x"] - x.min(), label["ball_y"] - y.min()))
    assert len(pairs) > 80 and unknown > 5 and unseen < 25
    assert np.nanstd(pairs, axis=0).max() < 1


def test_pong_is_probed_without_being_asked():
    row = compare("ALE/Pong-v5", LatencyEncoder(16), preprocess="crop42", steps=600, seeds=1)
    assert row["Latency"]["r2_counts"] < 0.05 and row["Latency"]["r2(ball_y)"] > 0.7
    with pytest.warns(UserWarning, match="the probe is left out"):
        assert "r2" not in compare("ALE/Pong-v5", REGULAR, steps=5, seeds=1).columns


def test_a_recording_equals_its_frames(tmp_path):
    pytest.importorskip("h5py")
    spikeenv.record("CartPole-v1", tmp_path / "r.h5", PoissonEncoder(5), episodes=6)
    recording = spikeenv.Recording(tmp_path / "r.h5", window=3)
    data = recording.read()
    shared = {"labels": data["frames"][:, 2], "steps": 60, "seeds": 2}
    from_file = compare(recording, REGULAR, **shared)
    from_array = compare(data["frames"], REGULAR, episode_ids=data["episode"], **shared)
    assert figures(from_file) == figures(from_array) and from_file["Regular"]["r2"] > 0.5
    assert from_file.settings["source"] == "CartPole-v1"


def test_analog_codes_count_their_non_zero_values():
    null, repeat = compare([[-3.0, 0, 2]], [NullEncoder(), RepeatEncoder(4)], seeds=1)
    assert (null["spikes"], repeat["spikes"], repeat["rmse"]) == (2, 8, 0)


def test_rows_are_named_by_what_tells_them_apart():
    def twice(frame):
        return torch.stack([frame, frame])

    encoders = [PoissonEncoder(4), PoissonEncoder(4, max_rate=50), REGULAR, REGULAR, twice]
    assert [row["encoder"] for row in compare([[0.5]], encoders, seeds=1)] == [
        "Poisson max_rate=100",
        "Poisson max_rate=50",
        "Regular",
        "Regular #2",
        "twice",
    ]


def test_a_sequential_module_is_one_encoder_and_not_a_list():
    module = torch.nn.Sequential(torch.nn.Unflatten(0, (1, 2)), torch.nn.Identity())
    assert [row["encoder"] for row in compare([[0.5, 1]], module, seeds=1)] == ["Sequential"]


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (255 * QUARTERS, {}, r"Poisson needs frames in \[0, 1\].*63.75.*by 255"),
        (np.nan * QUARTERS, {}, "NaN"),
        (np.zeros(()), {}, r"\(N, L\)"),
        (None, {}, "an id, an env"),
        (QUARTERS, {"encoders": []}, "empty"),
        (QUARTERS, {"encoders": PoissonEncoder}, "instance"),
        (QUARTERS, {"encoders": "poisson"}, "must be an Encoder"),
        (QUARTERS, {"labels": np.arange(20)}, "give episode_ids too"),
        (QUARTERS, {"labels": np.arange(7)}, "each of the 20 frames"),
        (QUARTERS, {"labels": np.arange(20), "episode_ids": np.zeros(20)}, "3 or more episodes"),
        (np.ones((5, 3)), {"preprocess": "gray84"}, "needs an image"),
        (QUARTERS, {"keep_raw": True}, "keep_raw applies to an env that is played"),
        (QUARTERS, {"seeds": [1, 1]}, "each once"),
        (QUARTERS, {"drop": 20}, "drop must be"),
        ("CartPole-v1", {"seed": 1}, "Did you mean 'seeds'"),
        ("CartPole-v1", {"time": 1}, "Give it to the encoders"),
        ("CartPole-v1", {"labels": [1, 2]}, "function of"),
        ("CartPole-v1", {"pipelines": "auto"}, "list of presets"),
        ("CartPole-v1", {"pipelines": {"raw": None}}, "those of 'raw'"),
        ("CartPole-v1", {"pipelines": ["auto"], "preprocess": None}, "preprocess=None.*unused"),
        ("CartPole-v1", {"pipelines": {"a": {"delta": 1}}, "delta": 2}, "delta=2.*unused"),
        ("CartPole-v1", {"steps": 10**10}, "steps"),
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
    ],
)
def test_bad_arguments_are_refused_by_name(source, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(source, **arguments)


def test_optional_packages_stay_unloaded():
    code = (
        "import sys, spikeenv; spikeenv.compare, spikeenv.plot.episode, spikeenv.plot.explorer; "
        "print({'h5py', 'ipywidgets', 'matplotlib.pyplot'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_random_policy_repeats_and_must_get_its_own_spikes():
    def policy(spikes):
        return torch.randint(2, ())

    env = spikeenv.GymEnvironment("CartPole-v1", PoissonEncoder(4))
    once, again = (compare(env, REGULAR, policy=policy, steps=30, seeds=1) for _ in range(2))
    assert once.rows[0]["spikes"] == again.rows[0]["spikes"]
    assert (once.rows[0]["encoder"] in once, "Other" in once) == (True, False)
    with pytest.raises(ValueError, match="spikes that it was made for"):
        compare("CartPole-v1", REGULAR, policy=policy)


def test_a_callables_dt_counts():
    def every_step(frame):
        return torch.ones(4, *frame.shape)

    every_step.dt = 0.5
    assert compare(np.ones((3, 2)), [every_step], seeds=1).rows[0]["rate"] == 2000


def test_a_recording_is_neither_encoded_whole_nor_overwritten(tmp_path):
    recording = spikeenv.record("CartPole-v1", path := tmp_path / "r.h5", episodes=1)
    with pytest.raises(TypeError, match="give one step or window"):
        spikeenv.plot.raster(recording, "T")
    assert main(["compare", str(path), "--csv", str(path)]) == 2
    assert len(spikeenv.Recording(path)) == len(recording)


@pytest.mark.parametrize("more", [[], [Population(2)]])
def test_the_default_input_is_that_of_a_spiking_encoder(more):
    options = {"preprocess": ["tuned", *more]} if more else {}
    env, spy = spikeenv.GymEnvironment("LunarLander-v3", REGULAR, **options), Spy()
    compare("LunarLander-v3", spy, steps=5, seeds=1, **options)
    assert env.frame_space.shape != (8 * (1 + len(more)),)
    assert spy.seen > {info["delta_obs"].tobytes() for info in play(env, 5, 0)}
