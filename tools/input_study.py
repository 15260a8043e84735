"""Runs the study of which input an agent should get, and makes its tables and pictures.

python -m tools.input_study [ID ...] [--seeds N ...]

Each finished run is a line of docs/results/inputs.csv, and only the runs that it lacks are made.
Copies on one machine share the work by themselves. On several machines, give each its own ids or
seeds, and join their lines. Lines of other step counts are ignored. After any other change to a
row, or to the trainer, delete its lines and its folders in --runs, or the old agents come back.
--report makes the tables and pictures from that file alone.
"""

import argparse
import csv
import fcntl
import math
import re
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

import spikeenv
from spikeenv._compare.table import label
from spikeenv.encoders import LatencyEncoder, PoissonEncoder, RegularEncoder
from spikeenv.temporal import FrameDifference
from tools.doc_parts import DOCS, markdown, replace_tables, save


class Row(NamedTuple):
    pipeline: str
    name: str
    encoder: Any
    options: dict
    budget: int | None = None


class Question(NamedTuple):
    """Its rows, and the env steps and the number of seeds for each of its envs."""

    rows: list[Row]
    envs: dict[str, tuple[int, int]]


SENT = {
    "frame": {"temporal": None},
    "delta history": {"history_length": 1},
    "ON+OFF": {"temporal": FrameDifference()},
    "frame+ON+OFF": {"temporal": FrameDifference(channels=("frame", "on", "off"))},
}
BUDGETS = (20, 80)  # about what one carried step can spend, and what Latency must
POISSON = PoissonEncoder(8, max_rate=500)  # at its default rate the pilot would hardly fire
PENDULUM = "InvertedDoublePendulum-v5"
QUESTIONS = [
    Question(
        [Row("", name, RegularEncoder(1), options) for name, options in SENT.items()],
        {
            "MinAtar/Breakout-v1": (1_000_000, 5),
            "MinAtar/SpaceInvaders-v1": (1_000_000, 5),
            "ALE/Pong-v5": (1_000_000, 3),
        },
    ),
    Question(
        [
            *(Row("", "Regular", RegularEncoder(8), {}, budget) for budget in BUDGETS),
            *(Row("", "Poisson", POISSON, {}, budget) for budget in BUDGETS),
            Row("", "Latency", LatencyEncoder(8), {}, BUDGETS[1]),
            Row("one carried step", "Regular", RegularEncoder(1), {"carry": True}, BUDGETS[0]),
            # Under carry the input is the tuned one. This row tells the two changes apart.
            Row("tuned input", "Regular", RegularEncoder(8), {"preprocess": "tuned"}, BUDGETS[0]),
            Row("train's default", "Regular", RegularEncoder(5), {"fields": "auto"}),
        ],
        {"LunarLander-v3": (400_000, 5), PENDULUM: (300_000, 5)},
    ),
]
EVALUATION = {"games": 20, "drop": [0.1, 0.2, 0.4, 0.6], "jitter": 1.0}
KEY = ("env", "pipeline", "encoder", "budget", "seed", "steps")
LAST = "ALE/Pong-v5"  # its runs take the longest
LEFT_OUT = (LAST, "ON+OFF")  # on MinAtar it cannot be told from the delta history


def key_of(env, row, seed, steps):
    """A run's first cells in the CSV."""
    return env, row.pipeline, row.name, str(row.budget or ""), str(seed), str(steps)


def planned(questions):
    """Each run's env, row, seed and steps: seed by seed, so that a study cut short has all rows."""
    runs = [
        (env, row, seed, steps)
        for rows, envs in questions
        for env, (steps, seeds) in envs.items()
        for row in rows
        if (env, row.name) != LEFT_OUT
        for seed in range(seeds)
    ]
    return sorted(runs, key=lambda run: (run[0] == LAST, run[2]))


def stored(results):
    """The lines of the CSV, by their keys."""
    lines = results.read_text().splitlines() if results.exists() else []
    return {tuple(line[name] for name in KEY): line for line in csv.DictReader(lines)}


def store(results, line):
    """Add `line` under the CSV's own headings. A column that those lack is refused."""
    with results.open("a+", newline="") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        headings = next(csv.reader(file), None)
        writer = csv.DictWriter(file, headings or line, restval="nan", lineterminator="\n")
        if not headings:
            writer.writeheader()
        writer.writerow(line)


def trained(env, row, seed, steps, folder):
    """One run's line."""
    began = time.process_time()
    where = {"seeds": [seed], "folder": folder, "workers": 1, "progress": False}
    table = spikeenv.compare_agents(
        env, [row.encoder], steps=steps, budget=row.budget, **where, **EVALUATION, **row.options
    )
    (run,) = table.runs
    return {
        **dict(zip(KEY, key_of(env, row, seed, steps), strict=True)),
        "setting": run.get("setting", ""),
        **{column: f"{run[column]:.5g}" for column in table.columns},
        "cpu_seconds": f"{time.process_time() - began:.0f}",  # since the last break
        "curve": " ".join(f"{score:.4g}" for score in run["curve"]),
    }


def run_missing(runs, root, results):
    """Make those of `runs` that neither the CSV nor another copy of this script has.

    Returns those that failed, by their folders.
    """
    failed = []
    for run in runs:
        key = key_of(*run)
        folder = root / re.sub(r"[^\w.]+", "-", "_".join(key))
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # freed however this copy ends
                if key not in stored(results):
                    store(results, line := trained(*run, folder))
                    print(*filter(None, key), "scores", line["score"], flush=True)
            except BlockingIOError:
                continue
            except Exception:  # the other runs go on, and the next start tries this one again
                traceback.print_exc()
                failed.append(folder)
    return failed


def as_run(line):
    names = {name: line[name] for name in ("env", "pipeline", "encoder", "setting")}
    figures = {k: float(text) for k, text in line.items() if k not in (*names, "budget", "curve")}
    curve = [float(score) for score in line["curve"].split()]
    return names | figures | {"budget": line["budget"] and int(line["budget"]), "curve": curve}


def recorded(questions, results):
    """The table of each question that has runs in the CSV."""
    lines = stored(results)
    for question in questions:
        keys = (key_of(*run) for run in planned([question]))
        if runs := [as_run(lines[key]) for key in keys if key in lines]:
            begun = {run["env"] for run in runs}
            steps = {env: steps for env, (steps, _) in question.envs.items() if env in begun}
            seeds = range(max(seeds for _, seeds in question.envs.values()))
            yield spikeenv.AgentComparison(runs, {"steps": steps, "seeds": seeds, **EVALUATION})


def as_markdown(table):
    lines = [["", "Seeds", "Score [95% interval]", "Input spikes", "nJ"]]
    for env, steps in table.settings["steps"].items():
        lines.append([f"**{env}**, {steps:,} steps", "", "", "", ""])
        for row in table._rows_of(env):
            cells = ("".join(table._written(row, c)) for c in ("score", "input_spikes", "energy"))
            lines.append([label(row), str(row["seeds"]), *cells])
    return markdown(lines)


def picture(tables, y, x):
    """A panel for each env, and a legend for each question."""
    heights = [math.ceil(len(table.settings["steps"]) / 2) for table in tables]
    figure = Figure(figsize=(10.5, 2.9 * sum(heights)), layout="constrained")
    parts = figure.subfigures(len(tables), squeeze=False, height_ratios=heights)
    for table, part in zip(tables, parts.flat, strict=True):
        table.plot(y, x=x, ax=part.add_subplot())
    for panel in figure.axes:
        if panel.get_title() == PENDULUM:  # its best row would flatten the others
            panel.set_yscale("log")
    return figure


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="the envs to run (default: all)")
    add("--seeds", nargs="+", type=int, metavar="N", help="the seeds to run (default: all)")
    add("--runs", type=Path, default="runs/inputs", help="where the agents are kept")
    add("--report", action="store_true", help="train nothing; write the tables and the pictures")
    add("--trial", type=int, metavar="STEPS", help="train so briefly, and write only into --runs")
    arguments = parser.parse_args(words)
    if unknown := set(arguments.ids) - {env for _, envs in QUESTIONS for env in envs}:
        parser.error(f"the study has no {', '.join(unknown)}")
    root, trial = arguments.runs.absolute(), arguments.trial
    if trial is not None and trial < 1:
        parser.error(f"--trial needs 1 step or more, got {trial}")
    results = (root if trial else DOCS / "results") / "inputs.csv"
    questions = [
        Question(rows, {env: (trial or steps, seeds) for env, (steps, seeds) in envs.items()})
        for rows, envs in QUESTIONS
    ]
    if not arguments.report:
        runs = [run for run in planned(questions) if not arguments.ids or run[0] in arguments.ids]
        known = sorted({run[2] for run in runs})
        if not (seeds := set(arguments.seeds or known)).issubset(known):
            parser.error(f"--seeds must be among {known}, got {arguments.seeds}")
        if failed := run_missing([run for run in runs if run[2] in seeds], root, results):
            parser.exit(1, "".join(f"Failed: {folder}\n" for folder in failed))
        return
    if not (tables := list(recorded(questions, results))):
        parser.error(f"{results} has no runs of this study yet")
    print(*tables, *map(as_markdown, tables), sep="\n\n")
    root.mkdir(parents=True, exist_ok=True)
    images = root if trial else DOCS / "images"
    save(picture(tables, "score", "input_spikes"), images / "inputs-spikes.png")
    save(picture(tables, "score", "drop"), images / "inputs-drop.png")
    save(picture(tables, "curve", None), root / "inputs-curves.png")  # have the rows levelled off?
    if not trial and len(tables) == len(questions):
        replace_tables("choosing-an-encoder.md", "inputs", map(as_markdown, tables))


if __name__ == "__main__":
    main()
