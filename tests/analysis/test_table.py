import csv
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest

from spikeenv import compare
from spikeenv._cli import main
from spikeenv.encoders import LatencyEncoder, PoissonEncoder

NAMES = ["=1+1", " @SUM(A1)", "-2", "<b>&x</b>", 'a,"b"\n=3', "_$\\bad$", "\x1b[2J", "größe"]


@pytest.fixture(scope="module")
def table():
    frames = np.random.default_rng(0).random((30, 4))
    encoders = dict.fromkeys(NAMES, PoissonEncoder(8)) | {"Latency": LatencyEncoder(8)}
    labels = {"<i>$\\x$": frames[:, 0], "b": frames[:, 1]}
    return compare(frames, encoders, seeds=2, labels=labels, episode_ids=np.arange(30) // 10)


def test_csv_keeps_figures_exact_and_names_as_text(table, tmp_path):
    text = table.to_csv(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text(encoding="utf-8") == text
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["encoder"] for row in rows[:4]] == ["'=1+1", "' @SUM(A1)", "'-2", "<b>&x</b>"]
    assert (rows[4]["encoder"], rows[7]["encoder"]) == ('a,"b"\\n=3', "größe")
    assert float(rows[-1]["r2_counts"]) == table["Latency"]["r2_counts"] < 0
    assert rows[-1]["cv"] == ""


def test_json_is_strict_and_keeps_names_exact(table):
    data = json.loads(table.to_json(), parse_constant=pytest.fail)
    assert [row["encoder"] for row in data["rows"]][:-1] == NAMES
    assert data["rows"][-1]["cv"] is None and data["rows"][0]["rmse"] == table["=1+1"]["rmse"]
    assert len(data["runs"]) == 18
    assert data["settings"]["encoders"]["Latency"]["time"] == 8


def test_html_shows_names_as_text(table):
    page = ElementTree.fromstring(table._repr_html_())
    assert {"<b>&x</b>", "R², <i>$\\x$"} <= {cell.text for cell in page.iter("th")}
    assert not {"b", "i"} & {element.tag for element in page.iter()}


def test_text_has_figures_with_their_spread_and_no_control_characters(table):
    text = str(table)
    assert "{rmse:.3f} ± {rmse_sd:.3f}".format(**table["Latency"]) in text
    assert all(line.isprintable() and len(line) < 100 for line in text.split("\n"))
    assert "SSIM" not in text  # undefined for vectors


def test_the_plot_has_a_point_and_a_name_for_each_row(table):
    ax = table.plot()
    points = [tuple(bar.lines[0].get_xydata()[0]) for bar in ax.containers]
    assert points == [(row["spikes"], row["r2_input"]) for row in table]
    assert "_$\\bad$" in [text.get_text() for text in ax.get_legend().get_texts()]
    table.plot("r2(<i>$\\x$)").figure.canvas.draw()
    with pytest.raises(ValueError, match="No row has figures"):
        table.plot("ssim")
    with pytest.raises(KeyError, match="Did you mean 'Latency'"):
        table["latency"]


@pytest.mark.parametrize("method", ["to_csv", "to_json"])
def test_an_export_replaces_only_its_own_kind_of_file(table, tmp_path, method):
    budgeted = compare([[0.5], [1]], PoissonEncoder(8), budget=1, seeds=1)
    for each in (table, budgeted, table):
        assert getattr(each, method)(tmp_path / "own") == (tmp_path / "own").read_text("utf-8")
    for content in (b"\x89HDF\r\n", b"pipeline,encoder\n1,2\n", b'{\n  "settings": {}}'):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(FileExistsError, match="Give another name"):
            getattr(table, method)(tmp_path / "other")
        assert (tmp_path / "other").read_bytes() == content


@pytest.mark.parametrize("flag", ["--csv", "--json", "--plot"])
@pytest.mark.parametrize("command", ["compare", "compare-agents"])
def test_the_commands_refuse_another_file_before_they_start(tmp_path, capsys, command, flag):
    (path := tmp_path / "photo.png").write_bytes(b"mine")
    assert main([command, "NoSuchEnv-v0", flag, str(path)]) == 2
    assert "photo.png exists" in capsys.readouterr().err and path.read_bytes() == b"mine"


def test_a_figure_that_some_seeds_lack_is_not_given_for_all():
    table = compare([[0.0], [1.0]], LatencyEncoder(8), steps=1, seeds=4)
    assert {run["spikes"] for run in table.runs} == {0, 1}
    assert np.isnan(table["Latency"]["first_spike"])
