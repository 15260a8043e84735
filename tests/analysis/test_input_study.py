"""The study's tool, with a stand-in for the training."""

import fcntl
import shutil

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
