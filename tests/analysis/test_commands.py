import csv
import json
import re

import numpy as np
import pytest
from PIL import Image

import spikeenv
from spikeenv._cli import demo, main
from spikeenv.encoders import RegularEncoder


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_default_demo_has_the_ball_in_play_and_reports_the_true_rate(monkeypatch, capsys):
    drawn, animate = [], demo.animate

    def animate_a_few(moments, codec, **options):
        drawn.extend(moments)
        return animate(moments[:3], codec, **options)

    monkeypatch.setattr(demo, "animate", animate_a_few)
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "(1, 100, 1, 80, 80)" in out and "steps per second" in out
    frames = np.array([moment.frame for moment in drawn[1:]])
    rate = float(re.search(r"firing rate +(\S+) Hz", out)[1])
    assert rate == pytest.approx(100 * frames.mean(), rel=0.03)
    assert frames[:, 0, :76].any((1, 2)).mean() > 0.7  # something moves above the paddle
    assert Image.open("demo.gif").n_frames == 3


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        ("CartPole-v1 --encoder rank-order --time 7", "(1, 7, 4)"),
        ("Pendulum-v1 --encoder LIFEncoder --history 2 --delta 2", "(1, 100, 3)"),
        ("ALE/AirRaid-v5 --encoder repeat --time 2 --preprocess rgb80", "(1, 2, 3, 80, 80)"),
    ],
)
def test_demo_options(words, shape, capsys):
    assert main(["demo", *words.split(), "--steps", "2", "--seed", "5", "-o", "x.gif"]) == 0
    assert shape in capsys.readouterr().out and Image.open("x.gif").n_frames == 3


def test_compare_prints_and_writes(capsys, tmp_path):
    files = "--csv t.csv --json t.json --plot t.png"
    assert main(f"compare CartPole-v1 --steps 20 --seeds 2 --time 10 {files}".split()) == 0
    assert "RankOrder" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    data = json.loads((tmp_path / "t.json").read_text())
    assert len(rows) == 8 and float(rows[0]["rmse"]) == data["rows"][0]["rmse"]
    assert data["settings"]["encoders"]["Burst"]["time"] == 10
    assert Image.open("t.png").size == (640, 380)


def test_compare_takes_the_history_and_its_spacing(tmp_path):
    words = "compare CartPole-v1 --encoders regular --steps 20 --seeds 1 --history 1 --delta 3"
    assert main([*words.split(), "--json", "t.json"]) == 0
    data, encoder = json.loads((tmp_path / "t.json").read_text()), RegularEncoder(32)
    spaced, dense = (
        spikeenv.compare("CartPole-v1", encoder, steps=20, seeds=1, history_length=1, delta=delta)
        for delta in (3, 1)
    )
    assert data["rows"][0]["spikes"] == spaced.rows[0]["spikes"] != dense.rows[0]["spikes"]
    assert data["settings"]["steps"] == 20


def test_compare_takes_presets_and_recordings(capsys):
    few = ["--encoders", "latency,regular", "--steps", "3", "--seeds", "1", "--time", "4"]
    assert main(["compare", "ALE/Boxing-v5", "--preprocess", "binary", "crop42", *few]) == 0
    assert "crop42 / Regular" in capsys.readouterr().out
    pytest.importorskip("h5py")
    spikeenv.record("CartPole-v1", "r.h5", episodes=1)
    assert main(["compare", "r.h5", *few]) == 0
    assert "CartPole-v1: 1 seed of 3 frames" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("demo breakout", "Did you mean 'ALE/Breakout-v5'"),
        ("demo --encoder poison", "Did you mean 'poisson'"),
        ("demo --steps 0", "--steps must be at least 1"),
        ("demo -o notes.txt", "must end in .gif"),
        ("demo -o missing/x.gif", "no folder missing"),
        ("demo CartPole-v1 --delta 2", "Give --history too"),
        ("compare CartPole-v1 --delta 2", "Give --history too"),
        ("record CartPole-v1 -o r.h5 --delta 2", "Give --history too"),
        ("record CartPole-v1 -o r.h5 --history -1", "--history must be"),
        ("compare CartPole-v1 --plot x.doc", "ending"),
        ("compare CartPole-v1 --csv .", "is a folder"),
        ("compare CartPole-v1 --time 2.5", "whole number of steps"),
        ("compare missing.h5", "missing.h5"),
    ],
)
def test_mistakes_end_with_one_message_and_no_file(words, message, capsys, tmp_path):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_demo_and_compare_take_a_signed_preset(capsys, tmp_path):
    assert main(["demo", "ALE/Pong-v5", "--preprocess", "ram", "--steps", "2"]) == 0
    assert "(1, 100, 128)" in capsys.readouterr().out
    words = ["compare", "ALE/Qbert-v5", "--encoders", "regular", "--steps", "5", "--seeds", "1"]
    assert main([*words, "--preprocess", "ram,rgb80", "--csv", "table.csv"]) == 0
    with (tmp_path / "table.csv").open() as file:
        assert [row["pipeline"] for row in csv.DictReader(file)] == ["ram", "rgb80"]
