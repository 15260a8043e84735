"""Remakes the study of docs/choosing-an-encoder.md: its CSV, its picture and its table.

python -m tools.encoder_study

It takes about three hours of one core. Runs are kept in runs/study, so it goes on after a break.
"""

import argparse
import csv
from pathlib import Path

import minatar.gym
from matplotlib.figure import Figure

import spikeenv
from spikeenv import encoders
from spikeenv._compare.agents.table import written_interval
from tools.doc_parts import DOCS, markdown, replace_tables, save

RESULTS = DOCS / "results/encoders.csv"
STEPS = {
    "CartPole-v1": 60_000,
    "LunarLander-v3": 200_000,
    "InvertedDoublePendulum-v5": 120_000,
    "MinAtar/Breakout-v1": 200_000,
}
ENCODERS = [
    encoders.RegularEncoder(8),
    encoders.PoissonEncoder(8, max_rate=500),  # at its default rate it would hardly fire in 8 ms
    encoders.LatencyEncoder(8),
    encoders.PhaseEncoder(8),
    encoders.RepeatEncoder(8),
]


def write_results(table):
    runs = sorted(table.runs, key=lambda run: (run["env"], run["encoder"], run["seed"]))
    with RESULTS.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["env", "encoder", "seed", *table.columns])
        for run in runs:
            figures = (f"{run[column]:.5g}" for column in table.columns)
            writer.writerow([run["env"], run["encoder"], run["seed"], *figures])


def tables(rows):
    """One for each env."""
    for env in STEPS:
        lines = [[env, "Score", "Area", "Dropped", "Jittered", "Input spikes", "nJ"]]
        for row in (row for row in rows if row["env"] == env):
            scores = ["".join(written_interval(row, column)) for column in ("score", "area")]
            scores += [written_interval(row, f"score_{end}")[0] for end in ("dropped", "jittered")]
            costs = f"{row['input_spikes']:,.0f}", f"{1e9 * row['energy']:.1f}"
            lines.append([row["encoder"], *scores, *costs])
        yield markdown(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, default="runs/study", help="where runs are kept")
    parser.add_argument("--workers", type=int, help="runs at a time (default: one a core)")
    arguments = parser.parse_args()
    minatar.gym.register_envs()
    where = {"folder": arguments.runs, "workers": arguments.workers}
    table = spikeenv.compare_agents(list(STEPS), ENCODERS, steps=STEPS, jitter=1, **where)
    print(table)
    write_results(table)
    replace_tables("choosing-an-encoder.md", "study", tables(table))
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    table.plot("curve", ax=figure.add_subplot())
    save(figure, "study-curves.png")


if __name__ == "__main__":
    main()
