import sys
from dataclasses import dataclass

import pytest

from spikeenv import plot
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import Encoder, RegularEncoder

pytest.importorskip("ipywidgets")


def control(panel, name):
    controls = [child for row in panel.children[:2] for child in row.children]
    return next(c for c in controls if c.description.split()[0] == name)


def shown(panel):
    status, picture = panel.children[2:]
    return status.value, bytes(picture.value)


def test_each_control_redraws():
    panel = plot.explorer("CartPole-v1", RegularEncoder(20, max_prob=0.5), steps=5)
    assert "max_prob=0.5" in shown(panel)[0]
    changes = {"step": 2, "time": "30", "encoder": "Phase", "game": "MountainCar-v0", "history": 1}
    for name, value in changes.items():
        before = shown(panel)[1]
        control(panel, name).value = value
        assert shown(panel)[1] != before, name
    assert "PhaseEncoder(time=30.0" in shown(panel)[0]


def test_every_encoder_starts_from_its_defaults(monkeypatch):
    monkeypatch.setattr("spikeenv.plot._explorer.overview", lambda _, c: (b"", str(c.encoder)))
    panel = plot.explorer("CartPole-v1", RegularEncoder(20), steps=1)
    for name, kind in ENCODERS_BY_NAME.items():
        control(panel, "encoder").value = name
        assert str(kind(20)) in shown(panel)[0].replace("&#x27;", "'")


def test_a_wrong_setting_is_shown_as_text_and_can_be_mended():
    panel = plot.explorer("CartPole-v1", steps=1)
    control(panel, "max_rate").value = "<i>"
    assert "max_rate must be a number, got &#x27;&lt;i&gt;" in shown(panel)[0]
    assert panel.children[3].layout.visibility == "hidden"
    control(panel, "max_rate").value = ""
    assert "max_rate=100.0" in shown(panel)[0]


def test_a_users_encoder_gets_controls():
    @dataclass(frozen=True)
    class AboveEncoder(Encoder):
        level: float = 0.0

        def fire(self, frames, keys, steps):
            return (frames > self.level)[:, None].expand(-1, len(steps), -1)

    panel = plot.explorer("CartPole-v1", AboveEncoder(10), steps=1)
    assert ": 40 spikes" in shown(panel)[0]
    control(panel, "level").value = "1"
    assert ": 0 spikes" in shown(panel)[0]


def test_without_ipywidgets_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[notebooks\]'"):
        plot.explorer()
