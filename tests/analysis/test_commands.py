import csv
import json
import os
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import spikeenv
from spikeenv._cli import demo, main
from spikeenv._cli._options import save_figure
from spikeenv._core.outputs import check_output
from spikeenv._envs.rollout import play
from spikeenv.encoders import PoissonEncoder, RegularEncoder
from spikeenv.plot import Animation


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def undrawn(monkeypatch):
    """The envs that `demo` would have drawn, which takes most of its time."""
    envs = []
    monkeypatch.setattr(
        demo, "episode", lambda env, *_, **__: envs.append(env) or Animation(b"GIF")
    )
    return envs


def test_the_default_demo_has_the_ball_in_play_and_reports_the_true_rate(undrawn, capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "(1, 100, 1, 80, 80)" in out and "steps per second" in out
    with spikeenv.GymEnvironment("ALE/Breakout-v5", history_length=1) as env:
        frames = np.array([info["delta_obs"] for info in play(env, 121, 0)][1:])
    rate = float(re.search(r"firing rate +(\S+) Hz", out)[1])
    assert rate == pytest.approx(100 * frames.mean(), rel=0.03)
    assert frames[:, 0, :76].any((1, 2)).mean() > 0.7  # something moves above the paddle


@pytest.mark.parametrize(
    ("words", "encoder"),
    [
        ("CartPole-v1", RegularEncoder(100)),
        ("ALE/Pong-v5 --preprocess gray84", RegularEncoder(100)),
        ("ALE/Pong-v5 --time 8", RegularEncoder(8)),
        ("ALE/Pong-v5", PoissonEncoder(100)),
    ],
    ids=str,
)
def test_poisson_is_the_default_only_where_it_keeps_the_frame(words, encoder, undrawn):
    assert main(["demo", *words.split(), "--steps", "1"]) == 0
    assert undrawn[0].encoder == encoder


def test_an_env_that_cannot_render_here_gets_a_gif_without_its_screen(monkeypatch, capsys):
    def render(self):
        raise RuntimeError("no display")

    monkeypatch.setattr("gymnasium.envs.classic_control.CartPoleEnv.render", render)
    assert main(["demo", "CartPole-v1", "--steps", "2"]) == 0
    assert "no screen" in capsys.readouterr().out and Image.open("demo.gif").n_frames == 3


def test_preview_shows_the_default_input_and_each_part_of_it(capsys):
    assert main(["preview", "minigrid:MiniGrid-Empty-5x5-v0", "--steps", "5"]) == 0
    out = capsys.readouterr().out
    assert re.search(r"^image +\d+x7x7", out, re.MULTILINE) and "nothing is silent" in out


@pytest.mark.parametrize(("command", "name"), [("demo", "a.gif"), ("preview", "a.png")])
def test_a_command_replaces_its_own_picture_and_no_other(command, name, tmp_path, capsys):
    words = [command, "CartPole-v1", "--steps", "1", "-o", name]
    assert main(words) == main(words) == 0
    with Image.open(name) as picture:
        picture.convert("RGB").rotate(90).save(name)  # the user's work from now on
    edited = (tmp_path / name).read_bytes()
    assert main(words) == 2
    assert "replaces only what it wrote itself" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == edited


@pytest.mark.parametrize("ending", ["png", "JPG", "pdf", "svg", "webp", "tif"])
def test_a_sealed_picture_opens_and_is_only_its_writers(ending, tmp_path):
    save_figure(Figure((1, 1), dpi=10), path := tmp_path / f"a.{ending}", "one")
    check_output(path, "one")
    with pytest.raises(FileExistsError):
        check_output(path, "two")
    if ending == "svg":
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
    elif ending != "pdf":
        assert np.asarray(Image.open(path)).shape[:2] == (10, 10)


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"{spikeenv.__version__}\n"


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        ("CartPole-v1 --encoder rank-order --time 7", "(1, 7, 4)"),
        ("Pendulum-v1 --encoder LIFEncoder --history 2 --delta 2", "(1, 100, 3)"),
        ("ALE/AirRaid-v5 --encoder repeat --time 2 --preprocess rgb80", "(1, 2, 3, 80, 80)"),
    ],
)
def test_demo_options(words, shape, undrawn, capsys):
    assert main(["demo", *words.split(), "--steps", "2", "--seed", "5"]) == 0
    assert shape in capsys.readouterr().out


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
        ("compare CartPole-v1 --csv t --json ./t", "--csv and --json both name t"),
        ("compare CartPole-v1 --json t.png --plot t.png", "--json and --plot both name"),
        ("preview CartPole-v1 -o ~no-such-user/p.png", "names no home"),
    ],
)
def test_mistakes_end_with_one_message_and_no_file(words, message, capsys, tmp_path):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_demo_and_compare_take_a_signed_preset(undrawn, capsys, tmp_path):
    assert main(["demo", "ALE/Pong-v5", "--preprocess", "ram", "--steps", "2"]) == 0
    assert "(1, 100, 128)" in capsys.readouterr().out
    words = ["compare", "ALE/Pong-v5", *QUICK_COMPARE.split()]
    assert main([*words, "--preprocess", "ram,rgb80", "--csv", "table.csv"]) == 0
    with (tmp_path / "table.csv").open() as file:
        assert [row["pipeline"] for row in csv.DictReader(file)] == ["ram", "rgb80"]


QUICK_COMPARE = "--encoders regular --time 4 --steps 5 --seeds 1"


def test_every_path_may_start_with_a_tilde_that_the_shell_left(undrawn, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "path", [*sys.path])
    (home / "agent.py").write_text("def act(spikes):\n    return 1\n")
    for words in (
        "preview CartPole-v1 --steps 2 --output=~/p.png",
        "demo CartPole-v1 --steps 1 --output=~/d.gif",
        "record CartPole-v1 --episodes 1 --output=~/r.h5 --policy=~/agent.py:act",
        f"compare ~/r.h5 {QUICK_COMPARE} --csv=~/t.csv --json=~/t.json --plot=~/t.svg",
    ):
        assert main(words.split()) == 0
    written = {"p.png", "d.gif", "r.h5", "t.csv", "t.json", "t.svg"}
    assert {path.name for path in home.iterdir()} == written | {"agent.py"}
    assert list(tmp_path.iterdir()) == [home]


def test_an_output_may_not_be_another_or_the_recording_under_any_name(tmp_path, capsys):
    shard = spikeenv.record("CartPole-v1", "run/shard-000000000.h5", episodes=1).path
    before = shard.read_bytes()
    os.link(shard, "hard.png")
    (tmp_path / "soft").symlink_to("table")
    for words, message in (
        (f"{shard} --plot hard.png", "replaces only what it wrote"),
        ("run --csv run/shard-000000000.h5", "replaces only what it wrote"),
        ("run --csv soft --json table", "both name"),
    ):
        assert main(["compare", *words.split()]) == 2
        assert message in capsys.readouterr().err
    assert shard.read_bytes() == before
    assert main(f"compare run {QUICK_COMPARE} --csv /dev/null --json /dev/null".split()) == 0


@pytest.mark.parametrize("words", ["preview CartPole-v1 -o", "compare CartPole-v1 --plot"])
def test_a_format_that_needs_tex_is_refused_in_one_line(words, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "p.pgf").write_text("an earlier picture")
    assert main([*words.split(), "p.pgf"]) == 2
    out, err = capsys.readouterr()
    assert re.fullmatch(r".*cannot write p\.pgf here: .*latex.*another ending.*\n", err)
    assert (out, (tmp_path / "p.pgf").read_text()) == ("", "an earlier picture")
