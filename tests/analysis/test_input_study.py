"""The study's tool, with a stand-in for the training."""

import fcntl
import re
import shutil

import pytest

from tests.analysis.test_compare_agents import Copy
from tools import input_study as study


def test_it_goes_on_from_the_csv_alone_and_leaves_a_run_to_the_copy_that_has_it(
    tmp_path, monkeypatch
):
    calls, compare_agents = [], study.spikeenv.compare_agents

    def learner(env, encoder, *, steps, seed):
        calls.append(seed)
        return lambda spikes: spikes[:, 0, 0].gt(0).long()

    def on_copy(env, encoders, **arguments):
        return compare_agents(Copy, encoders, train=learner, **arguments)

    monkeypatch.setattr(study.spikeenv, "compare_agents", on_copy)
    questions = [study.Question([study.Row("a", "b", study.RegularEncoder(2), {})], {"c": (9, 3)})]
    runs, root, results = study.planned(questions), tmp_path / "runs", tmp_path / "inputs.csv"
    (root / "c_a_b__1_9").mkdir(parents=True)
    with (root / "c_a_b__1_9/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        study.run_missing(runs, root, results)
    shutil.rmtree(root)
    study.run_missing(runs, root, results)
    (table,) = study.recorded(questions, results)
    assert calls == [0, 2, 1] and "| a / b | 3 | 10.0 |" in study.as_markdown(table)


def test_the_page_has_the_tables_of_the_recorded_runs():
    page = (study.DOCS / "choosing-an-encoder.md").read_text("utf-8")
    tables = study.recorded(study.QUESTIONS, study.DOCS / "results/inputs.csv")
    shown = re.findall(r"<!-- inputs -->\n((?:\|.*\n)*)", page)
    assert shown == list(map(study.as_markdown, tables)) and len(shown) == 2


def test_figures_are_never_stored_under_other_headings(tmp_path):
    results = tmp_path / "inputs.csv"
    study.store(results, {"a": 1, "b": 2})
    study.store(results, {"b": 4, "a": 3})
    with pytest.raises(ValueError, match="'c'"):
        study.store(results, {"a": 5, "c": 6})
    assert results.read_text() == "a,b\n1,2\n3,4\n"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--trial 0", 2, "1 step or more"),
        ("--trial 1 --seeds 0 9", 2, "among [0, 1, "),
        ("--trial 1 LunarLander-v3 --seeds 0", 1, "LunarLander-v3__Latency"),
    ],
)
def test_it_never_ends_well_without_the_runs_that_were_asked_for(
    words, status, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(study, "trained", None)
    with pytest.raises(SystemExit) as stop:
        study.main([*words.split(), "--runs", str(tmp_path)])
    assert stop.value.code == status and message in capsys.readouterr().err
