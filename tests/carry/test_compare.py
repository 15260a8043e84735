"""`compare` and `compare_agents` under carry, against an env's own spikes and closed forms."""

import json
import math

import numpy as np
import pytest
import torch

import spikeenv
from spikeenv import GymEnvironment, Recording, compare, compare_agents
from spikeenv._cli import main
from spikeenv._envs.rollout import play_with_spikes
from spikeenv.encoders import LatencyEncoder, LIFEncoder, PoissonEncoder, RegularEncoder
from spikeenv.temporal import FrameStack
from tests.carry.test_everywhere import BY_PART, robot

LIF, QUICK = LIFEncoder(1, refractory=5), {"steps": 120, "seeds": 1}


def own_spikes(env):
    return torch.cat([spikes for spikes, _ in play_with_spikes(env, 120, 0, None)])


@pytest.mark.parametrize("encoder", [LIF, RegularEncoder(1), LIFEncoder(11, refractory=3)])
@pytest.mark.parametrize("options", [{}, {"temporal": FrameStack(2)}])
def test_the_figures_are_those_of_an_envs_own_spikes(encoder, options):
    spikes = own_spikes(GymEnvironment("CartPole-v1", encoder, carry=True, **options))
    has_carry = GymEnvironment("CartPole-v1", RegularEncoder(9), carry=True, **options)
    for table in (
        compare("CartPole-v1", [encoder], carry=True, **options, **QUICK),
        compare("CartPole-v1", [encoder], pipelines={"on": {"carry": True}}, **options, **QUICK),
        compare(has_carry, [encoder], **QUICK),
    ):
        (row,) = table.rows
        assert row["rate"] == pytest.approx(1000 * spikes.mean().item()) and row["rate"] > 0
        assert row["sparsity"] == pytest.approx(1 - spikes.amax(1).mean().item())
        assert row["fano"] == 0 and math.isnan(row["first_spike"])


def test_constant_inputs_give_the_laws_rates_and_intervals():
    frames, options = np.full((4200, 8), 0.8, np.float32), {"steps": 4200, "seeds": 1}
    encoders = [LIF, RegularEncoder(1, max_prob=0.25), PoissonEncoder(1, refractory=5)]
    lif, regular, poisson = compare(frames, encoders, carry=True, **options).rows
    assert (lif["rate"], regular["rate"]) == pytest.approx((1000 / 7, 200), rel=1e-3)
    assert lif["cv"] == regular["cv"] == 0
    # Each interval is 5 ms and a geometric wait with a mean of 7.5 ms.
    wait = math.sqrt(7.5 * 6.5)
    assert (poisson["rate"], poisson["cv"]) == pytest.approx((80, wait / 12.5), rel=0.06)


def test_stored_frames_are_carried_in_their_order_and_jitter_crosses_windows():
    frames = np.tile(np.float32([[0.5], [0.5], [0], [0]]), (250, 8))  # only the second one fires
    (row,) = compare(frames, [RegularEncoder(1)], carry=True, steps=400, seeds=1).rows
    assert (row["rate"], row["cv"]) == pytest.approx((250, 0), abs=3)
    assert row["r2_input"] == pytest.approx(1 / 3, abs=0.01) and row["r2_input_jittered"] < 0.05


def test_the_probe_reads_the_carried_spikes():
    faint = np.random.default_rng(0).uniform(0.1, 0.4, (30, 1)).repeat(20, 0).repeat(64, 1)
    options = {"labels": faint[:, 0], "episode_ids": np.arange(600) // 20, "seeds": 1}
    pipelines = {"afresh": {}, "carried": {"carry": True}}
    afresh, carried = compare(faint, [RegularEncoder(2)], pipelines=pipelines, **options).rows
    assert afresh["spikes"] == 0 and afresh["r2"] < 0.02 < 0.05 < carried["r2"]


def test_a_budget_is_met_by_the_carried_spikes():
    encoders = [RegularEncoder(1), LIFEncoder(1)]
    regular, lif = compare("CartPole-v1", encoders, budget=0.3, carry=True, **QUICK).rows
    for row, encoder in zip((regular, lif), encoders, strict=True):
        name, value = row["setting"].split("=")
        env = GymEnvironment("CartPole-v1", type(encoder)(1, **{name: float(value)}), carry=True)
        assert row["reached"] and own_spikes(env).sum() / 120 == pytest.approx(0.3, rel=0.05)


def test_a_recording_is_carried_unless_it_was_made_so(tmp_path):
    options = {"encoder": RegularEncoder(4), "episodes": 3, "policy": lambda _: 0}
    plain, carried = (
        spikeenv.record("CartPole-v1", tmp_path / f"{carry}.h5", carry=carry, **options).path
        for carry in (False, True)
    )
    spikes = torch.stack([step["spikes"] for step in Recording(carried)])
    (row,) = compare(Recording(plain), [RegularEncoder(4)], carry=True, seeds=1).rows
    assert row["rate"] == pytest.approx(1000 * spikes.mean().item())
    with pytest.raises(ValueError, match="made under carry=True"):
        compare(Recording(carried))


def test_temporal_stages_by_part_are_those_of_the_env():
    options = {name: BY_PART[name] for name in ("preprocess", "temporal")} | {"carry": True}
    spikes = own_spikes(GymEnvironment(robot(), RegularEncoder(3), **options))
    (row,) = compare(robot(), [RegularEncoder(3)], **options, **QUICK).rows
    assert row["rate"] == pytest.approx(1000 * spikes.mean().item())


@pytest.mark.parametrize(
    ("encoder", "options", "message"),
    [
        (LIF, {}, "forgets its refractory period.*carry=True"),
        (RegularEncoder(1), {}, "never fires for an input below 1"),
        (LatencyEncoder(1), {}, "has one time step"),
        (LatencyEncoder(8), {"carry": True}, "counts time from the start"),
        (BY_PART["encoder"], {}, "no dict of encoders by part"),
    ],
)
def test_what_cannot_be_measured_is_refused_by_name(encoder, options, message):
    for source in ("CartPole-v1", np.full((9, 4), 0.5)):
        with pytest.raises(ValueError, match=message):
            compare(source, [encoder], **options)


def test_one_time_step_is_enough_for_binary_frames():
    for source in ("FrozenLake-v1", np.eye(16)):
        assert compare(source, [RegularEncoder(1)], **QUICK).rows[0]["spikes"] == 1


def test_the_default_encoders_are_those_that_can_be_carried(tmp_path, capsys):
    table = compare("CartPole-v1", carry=True, steps=30, seeds=1)
    assert [row["encoder"] for row in table.rows] == ["Poisson", "Bernoulli", "Regular", "LIF"]
    flags = ["--time", "1", "--carry", "--steps", "120", "--seeds", "1"]
    assert main(["compare", "CartPole-v1", *flags, "--json", str(tmp_path / "a.json")]) == 0
    assert "CartPole-v1, with carry" in capsys.readouterr().out
    spikes = own_spikes(GymEnvironment("CartPole-v1", RegularEncoder(1), carry=True))
    rows = json.loads((tmp_path / "a.json").read_text())["rows"]
    assert rows[2]["rate"] == pytest.approx(1000 * spikes.mean().item())


def test_agents_are_compared_under_carry_and_by_part(tmp_path):
    flags = ["--steps", "32", "--seeds", "1", "--games", "1", "--workers", "1", "-o", str(tmp_path)]
    short = ["--encoders", "regular", "--time", "1", "--preprocess", "auto"]
    assert main(["compare-agents", "CartPole-v1", *flags, *short, "--carry"]) == 0
    (result,) = tmp_path.glob("*/seed-0/result.json")
    figures = json.loads(result.read_text())["figures"]
    assert 1 < figures["input_spikes"] <= 2  # of four values near 0.5, less their remainders
    assert math.isnan(figures["score_jittered"])

    options = {name: BY_PART[name] for name in ("preprocess", "temporal")}
    table = compare_agents(
        robot, [BY_PART["encoder"]], steps=32, seeds=1, folder=tmp_path, workers=1, **options
    )
    assert table["Regular + Poisson"]["input_spikes"] > 0
