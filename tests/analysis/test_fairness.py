"""`compare` measures the spikes and not the decoder, and at the budget that is asked for."""

import csv
import math

import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgb

import spikeenv
from spikeenv import compare, stats
from spikeenv import encoders as e
from spikeenv._cli import main
from spikeenv._measure import probe
from spikeenv.preprocess import Population
from spikeenv.temporal import EventCamera, SigmaDelta, StepForward
from tests import peers

UNIFORM = np.random.default_rng(0).random((600, 12), np.float32)
FAIR = ("r2_input", "r2_input_dropped", "r2_input_jittered")
WAVES = (0.5 + 0.4 * np.sin(np.arange(600)[:, None] / [9, 14, 23])).astype(np.float32)


def fair(row):
    return [row[column] for column in FAIR]


def silent(frame):
    return torch.zeros(4, *frame.shape)


@pytest.mark.parametrize("steps", [1, 4, 16])
def test_coin_tosses_on_uniform_input_give_the_closed_form(steps):
    # The signal's variance is 1/12, and the noise's is E[p(1 - p)] / T.
    (row,) = compare(UNIFORM, e.BernoulliEncoder(steps), seeds=2, drop=0.5, jitter=0)
    assert row["r2_input"] == pytest.approx(steps / (steps + 2), abs=0.02)
    assert row["r2_input_dropped"] == pytest.approx(steps / (steps + 8), abs=0.02)
    assert row["r2_input_jittered"] == row["r2_input"]


def test_a_window_of_many_steps_is_read_too():
    (row,) = compare(UNIFORM[:100], e.LatencyEncoder(520), seeds=1)
    assert row["r2_input"] > 0.98


def test_another_librarys_equal_spikes_give_equal_figures():
    latency = peers.load("snntorch.spikegen").latency

    def theirs(frame):
        return latency(frame, 16, linear=True, normalize=True, threshold=1e-6)

    frames, ids = 0.05 + 0.9 * UNIFORM[:150], np.arange(150) // 30
    ours, other = compare(
        frames, [e.LatencyEncoder(16), theirs], seeds=1, labels=frames[:, 0], episode_ids=ids
    )
    assert fair(ours) == fair(other) and ours["r2"] == other["r2"] > 0.95
    assert ours["rmse"] < 0.03 < 0.3 < other["rmse"] and ours["r2_input"] > 0.98


def test_on_pong_equal_spikes_tie_and_silence_is_last():
    encoders = [
        e.RegularEncoder(8),
        e.LIFEncoder(8),
        e.PhaseEncoder(8),
        e.PoissonEncoder(8),
        silent,
    ]
    *equal, poisson, nothing = compare("ALE/Pong-v5", encoders, steps=60, seeds=1, labels=False)
    assert fair(equal[0]) == fair(equal[1]) == fair(equal[2])
    assert equal[0]["r2_input"] > 0.999 > poisson["r2_input"] > 0.2
    assert fair(nothing) == [0, 0, 0] and nothing["ssim"] > 0.9


def test_noise_that_ignores_the_input_earns_nothing():
    (row,) = compare(UNIFORM, lambda frame: torch.rand(16, *frame.shape).round(), seeds=1)
    assert row["r2_input"] < 0.002


@pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")
def test_a_camera_is_scored_against_what_it_saw():
    pipelines = {str(t): {"temporal": EventCamera(threshold=t)} for t in (0.1, 50)}
    keen, blind = compare(
        "ALE/Pong-v5",
        e.RegularEncoder(16),
        pipelines=pipelines,
        preprocess="crop42",
        steps=60,
        seeds=1,
        labels=False,
    )
    assert (blind["spikes"], blind["rmse"], fair(blind)) == (0, 0, [0, 0, 0])
    assert keen["r2_input"] > 0.4


def test_a_stored_signal_is_recovered_from_its_steps():
    pipelines = {str(t): {"temporal": StepForward(t)} for t in (0.05, 0.3, 5)}
    ids = np.arange(600) // 300
    fine, coarse, none = compare(
        WAVES, e.RegularEncoder(1), pipelines=pipelines, episode_ids=ids, steps=300, seeds=2
    )
    assert fine["r2_input"] > 0.97 > coarse["r2_input"] > 0.3 and none["r2_input"] == 0
    assert fine["r2_input_dropped"] < fine["r2_input"] - 0.05  # a lost step is never made up


def test_the_table_says_when_the_signal_is_not_at_hand(tmp_path):
    note, few = "R² is of the changes", {"steps": 40, "seeds": 1}
    moved = compare(WAVES, e.RegularEncoder(4), temporal=[SigmaDelta(4), Population(3)], **few)
    kept = compare(WAVES, e.RegularEncoder(4), temporal=SigmaDelta(4), **few)
    recording = spikeenv.record("CartPole-v1", tmp_path / "r.h5", episodes=2, history_length=1)
    assert note in str(moved) and note in str(compare(recording, e.RegularEncoder(4), **few))
    assert note not in str(kept)


def test_the_probe_ranks_an_exact_code_first():
    frames = np.random.default_rng(1).random((300, 40), np.float32)
    labelled = {"labels": frames @ np.linspace(-1, 1, 40), "episode_ids": np.arange(300) // 30}
    phase, coin = compare(frames, [e.PhaseEncoder(32), e.BernoulliEncoder(32)], seeds=1, **labelled)
    assert phase["r2"] > 0.999 > 0.97 > coin["r2"] > 0.85 > phase["r2_counts"]


def test_the_probes_standard_error_is_its_spread_over_fresh_data():
    random, scores, errors = np.random.default_rng(0), [], []
    for _ in range(60):
        features = random.normal(size=(200, 2))
        labels = features[:, 0] + random.normal(size=200)
        found = probe.held_out_errors(features, labels, np.arange(200) // 20)
        scores.append(probe.r2_from(*found))
        errors.append(probe.standard_error(*found))
    assert np.mean(errors) == pytest.approx(np.std(scores), rel=0.25)


def test_a_vector_env_is_probed_for_its_observation_and_plays_the_same_games():
    arguments = {"encoders": [e.LatencyEncoder(32)], "steps": 600, "seeds": 1}
    (row,), (plain,) = (compare("Pendulum-v1", labels=x, **arguments) for x in (None, False))
    assert min(row[f"r2(observation_{place})"] for place in range(3)) > 0.95 > row["r2_counts"]
    assert "r2" not in plain and (plain["spikes"], plain["rmse"]) == (row["spikes"], row["rmse"])


def test_the_printed_table_leads_with_the_fair_columns():
    text = str(compare("CartPole-v1", e.RegularEncoder(8), steps=100, seeds=1))
    assert text.index("input R²") < text.index("with times") < text.index("own decoder")
    assert "The probe had 100 labelled frames" in text


def test_norses_time_step_is_in_seconds():
    encoder = peers.load("norse.torch").PoissonEncoder(32, f_max=100)
    (row,) = compare(np.full((200, 10), 0.5), encoder, seeds=1)
    assert row["rate"] == pytest.approx(50, rel=0.05)


@pytest.mark.parametrize("time_axis", [0, 1])
def test_a_callables_own_decode_is_used_for_a_train_or_a_batch(time_axis):
    def halved(frame):
        return frame.expand(12, -1) / 2  # as many steps as values, so no shape gives the axis away

    halved.decode = lambda spikes: 2 * spikes.mean(time_axis)
    assert compare(UNIFORM[:20], halved, seeds=1)["halved"]["rmse"] < 1e-6
    halved.decode = lambda spikes: spikes.sum()
    with pytest.warns(UserWarning, match="their mean over time is taken"):
        assert compare(UNIFORM[:20], halved, seeds=1)["halved"]["rmse"] > 0.2


def test_a_random_callable_repeats_and_differs_between_seeds():
    def coin(frame):
        return torch.rand(4, *frame.shape) < frame

    once, again = (compare(UNIFORM[:50], coin, seeds=2)["coin"] for _ in range(2))
    assert fair(once) == fair(again) and once["spikes"] == again["spikes"]
    assert once["spikes_sd"] > 0


@pytest.mark.parametrize("shape", [(600,), (50, 12), (50, 3, 4), (25, 1, 4, 6)])
def test_a_signed_array_is_moved_to_the_range_of_the_encoders(shape):
    signed = (8 * UNIFORM[:50] - 4).reshape(shape)
    (row,) = compare(signed, e.RegularEncoder(64), seeds=1)
    assert row["r2_input"] > 0.99 and row["rate"] == pytest.approx(500, rel=0.1)


def test_ddof_0_gives_the_figures_of_the_population():
    train, trials = [1, 1, 0, 0, 1], [[1, 0, 0], [1, 1, 1]]  # intervals and counts of 1 and 3
    assert stats.interval_cv(train, "T") == pytest.approx(math.sqrt(0.5))
    assert stats.interval_cv(train, "T", ddof=0) == 0.5
    assert (stats.fano_factor(trials, "BT"), stats.fano_factor(trials, "BT", ddof=0)) == (1, 0.5)
    with pytest.raises(ValueError, match="ddof must be 0 or 1"):
        stats.fano_factor(trials, "BT", ddof=2)


@pytest.fixture(scope="module")
def budgeted():
    names = "Poisson", "Bernoulli", "Regular", "LIF", "Latency"
    encoders = [getattr(e, f"{name}Encoder")(32) for name in names]
    return compare(UNIFORM[:300], encoders, budget=[60, 12, 5000], seeds=1)


@pytest.mark.parametrize("name", ["Poisson", "Bernoulli", "Regular", "LIF"])
def test_a_budget_is_met_by_the_setting_that_the_row_shows(budgeted, name):
    for budget in (12, 60):
        row = budgeted[name, budget]
        setting, value = row["setting"].split("=")
        encoder = getattr(e, f"{name}Encoder")(32, **{setting: float(value)})
        spent = encoder.encode(UNIFORM[:300], range(300)).sum().item() / 300
        assert row["reached"] and [row["spikes"], spent] == pytest.approx([budget] * 2, rel=0.05)
    assert budgeted[name, 12]["r2_input"] < budgeted[name, 60]["r2_input"]


def test_a_budget_out_of_reach_is_said_to_be(budgeted):
    assert [budgeted["Latency", budget]["reached"] for budget in (12, 60)] == [True, False]
    assert budgeted["Latency", 60]["spikes"] == pytest.approx(12)
    assert budgeted["Regular", 5000]["setting"] == "max_prob=1"
    assert not any(row["reached"] for row in budgeted if row["budget"] == 5000)
    lines = [" ".join(line.split()) for line in str(budgeted).splitlines()]
    assert "Regular at 5,000 * max_prob=1 out of reach" in lines
    with pytest.raises(KeyError, match=r"Name the budget too: table\['Regular', 12"):
        budgeted["Regular"]


def test_codes_that_spend_in_steps_meet_the_budgets_on_those_steps():
    lit = np.ones((10, 5))
    burst, phase = compare(lit, [e.BurstEncoder(32), e.PhaseEncoder(32)], budget=15, seeds=1)
    assert (burst["setting"], phase["setting"]) == ("max_spikes=3", "time=3")
    assert burst["spikes"] == phase["spikes"] == 15


def test_the_plot_of_budgets_has_a_curve_for_each_encoder(budgeted):
    curves = [bar.lines[0].get_xydata().tolist() for bar in budgeted.plot().containers]
    rows = [budgeted["Poisson", budget] for budget in (12, 60, 5000)]
    assert len(curves) == 5 and curves[0] == [[row["spikes"], row["r2_input"]] for row in rows]


def test_an_encoder_shows_through_another_that_equals_it(budgeted):
    ax = budgeted.plot()
    for bar in ax.containers[2:]:
        bar.remove()
    ax.get_legend().remove()
    for bar in ax.containers:
        bar.lines[0].set_data([12, 60], [0.2, 0.6])
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[..., :3] / 255
    poisson, bernoulli = (
        np.isclose(pixels, to_rgb(c), atol=0.1).all(2).sum() for c in ("C0", "C1")
    )
    assert poisson > bernoulli / 3 > 20


@pytest.mark.parametrize("budget", [0, -1, [], "100", math.nan, [10, None], True])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises((ValueError, TypeError), match="budget"):
        compare(UNIFORM, budget=budget)


def test_the_command_takes_budgets(tmp_path):
    words = "compare CartPole-v1 --encoders regular --steps 50 --seeds 1 --budget 20 1,000 --csv"
    assert main([*words.split(), str(tmp_path / "t.csv")]) == 0
    rows = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert [(float(r["budget"]), r["reached"]) for r in rows] == [(20, "True"), (1000, "False")]


def test_a_few_frames_of_gray_pong_are_enough_to_read_a_timing_code():
    encoders = [e.LatencyEncoder(32), e.RegularEncoder(32)]
    latency, regular = compare(
        "ALE/Pong-v5", encoders, preprocess="gray84", steps=150, seeds=1, labels=False
    )
    assert latency["r2_input"] == pytest.approx(regular["r2_input"], abs=0.02)  # 32 levels each


def test_the_first_frames_of_episodes_are_not_scored():
    frames, ids = 0.1 * UNIFORM, np.arange(600) // 20
    frames[::20] = 1
    marked, unmarked = (
        compare(frames, e.RegularEncoder(4), episode_ids=given, seeds=1)["Regular"]["r2_input"]
        for given in (ids, None)
    )
    assert marked == 0 and unmarked > 0.95


def test_a_change_code_is_not_judged_by_a_quiet_opening_or_by_where_episodes_begin():
    steps = {"encoders": e.RegularEncoder(4), "temporal": StepForward(0.02, max_events=4)}
    late = np.concatenate([np.full((80, 3), 0.5), WAVES])
    assert compare(late, steps=60, **steps)["Regular"]["r2_input"] > 0.9
    ids = np.arange(600) // 30
    assert compare(WAVES, episode_ids=ids, seeds=1, **steps)["Regular"]["r2_input"] > 0.95


def test_chance_does_not_put_a_budget_out_of_reach():
    tables = [compare(UNIFORM[:8], e.PoissonEncoder(32), budget=2, seeds=[s]) for s in range(4)]
    assert all(table.rows[0]["reached"] for table in tables)
    assert any("met on average" in str(table) for table in tables)


def test_an_encoder_with_its_own_encode_is_compared():
    class Halved(e.RegularEncoder):
        def encode(self, frames, keys):
            return super().encode(frames / 2, keys)

    assert compare(UNIFORM[:50], Halved(32), seeds=1)["Halved"]["r2_input"] > 0.95
