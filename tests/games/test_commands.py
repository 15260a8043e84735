"""`spikeenv games`, `spikeenv preview` and `python -m tools.games`."""

import re
import tomllib

import numpy as np
import pytest
from PIL import Image

from spikeenv._cli import main
from spikeenv._frames.presets import PRESETS
from tools import games as tool
from tools.late_play import late_screens


def test_games_lists_every_game_and_preset(capsys):
    assert main(["games"]) == 0
    out = capsys.readouterr().out
    assert len(re.findall(r"ALE/\w+-v5", out)) == 104
    assert re.search(r"ALE/Pong-v5 +34:194 +0:160 +row", out)
    assert all(preset.summary in out for preset in PRESETS.values())


@pytest.mark.parametrize("text", ["ms_pacman", "Ms. Pac-Man", "ALE/MsPacman-v5"])
def test_games_finds_a_game_however_it_is_spelt(text, capsys):
    assert main(["games", text]) == 0
    assert re.findall(r"ALE/\w+-v5", capsys.readouterr().out) == ["ALE/MsPacman-v5"]


def preview(capsys, path, *words):
    """The printed table, as {stage: [shape, density, motion kept]}."""
    assert main(["preview", *words, "--steps", "40", "-o", str(path)]) == 0
    assert np.asarray(Image.open(path)).std() > 10
    rows = [
        line.split() for line in capsys.readouterr().out.partition("\nwith ")[0].splitlines()[2:]
    ]
    return {label: rest for label, *rest in rows}


def test_preview_shows_each_stage_with_its_density_and_motion(capsys, tmp_path):
    table = preview(capsys, tmp_path / "pong.png", "ALE/Pong-v5")
    assert list(table) == ["palette", "Crop", "Foreground", "Subsample", "Join"]
    shape, density, kept = table["Join"]
    assert (shape, kept) == ("1x80x80", "100.0%")
    assert 0.2 < float(density.rstrip("%")) < 1  # two paddles of 16 cells and a ball, in 6400


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        (["ALE/Breakout-v5", "--preprocess", "rgb80"], "3x80x80"),
        (["ALE/Breakout-v5", "--preprocess", "ram"], "128"),
        (["CartPole-v1"], "4"),
        (["Blackjack-v1"], "45"),
    ],
    ids=str,
)
def test_preview_takes_any_preset_and_env(words, shape, capsys, tmp_path):
    table = preview(capsys, tmp_path / "out.png", *words)
    assert list(table.values())[-1][0] == shape


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["games", "brekout"], "Did you mean 'breakout'"),
        (["preview", "pong"], "Did you mean 'ALE/Pong-v5'"),
        (["preview", "CartPole-v1", "--preprocess", "binari"], "Did you mean 'binary'"),
        (["preview", "CartPole-v1", "--steps", "0"], "--steps must be at least 1"),
        (["preview", "CartPole-v1", "-o", "out.txt"], "ending must be one of"),
        (["preview", "CartPole-v1", "-o", "missing/out.png"], "no folder"),
    ],
    ids=str,
)
def test_bad_input_is_named(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(words) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_tool_proposes_pongs_playfield_without_the_score(capsys):
    assert tool.main(["propose", "pong", "--steps", "300"]) == 0
    top, bottom, _, _ = tomllib.loads(capsys.readouterr().out)["pong"]["crop"]
    assert 21 <= top <= 34 and 194 <= bottom <= 200


def test_the_tool_fails_when_a_game_does(capsys):
    assert tool.main(["check", "casino"]) == 1
    assert "loses motion" in capsys.readouterr().out


def test_the_tool_draws_sheets_and_the_gallery(tmp_path):
    assert tool.main(["sheets", "pong", "--steps", "150", "-o", str(tmp_path)]) == 0
    assert tool.main(["gallery", "pong", "-o", str(tmp_path / "gallery.png")]) == 0
    for name in "pong.png", "gallery.png":
        assert np.asarray(Image.open(tmp_path / name).convert("L")).max() > 200


def test_late_play_outlasts_the_lives():
    pairs, _ = late_screens("breakout", 750)
    bricks = np.count_nonzero(pairs[:, 1, 57:93, 8:152], axis=(1, 2)) // 48
    assert bricks[-1] < bricks[0]
    assert (np.diff(bricks) <= 0).all()  # a new game, due every 200 steps, would rebuild the wall
