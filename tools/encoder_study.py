"""Remakes the study of docs/choosing-an-encoder.md: its CSV, its picture and its table.

python -m tools.encoder_study

It takes about three hours of one core. Runs are kept in runs/study, so it goes on after a break.
With --recorded it trains nothing, and remakes the picture and the tables from the CSV.
"""

import argparse
import csv
from pathlib import Path

from matplotlib.figure import Figure

import spikeenv
from spikeenv import encoders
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


def recorded():
    """The table of the runs in the CSV."""
    with RESULTS.open(newline="") as file:
        runs = [
            {
                name: text if name in ("env", "encoder") else float(text)
                for name, text in run.items()
            }
            for run in csv.DictReader(file)
        ]
    names = [type(encoder).__name__.removesuffix("Encoder") for encoder in ENCODERS]
    runs.sort(key=lambda run: names.index(run["encoder"]))
    settings = {"steps": STEPS, "seeds": range(5), "games": 20, "drop": 0.2, "jitter": 1}
    return spikeenv.AgentComparison(runs, settings | {"encoders": names})


def scores_with_losses(table):
    """Each encoder's mean score on each env, as it is and with spikes lost."""
    lines = [["", *STEPS]]
    for name in table.settings["encoders"]:
        rows = (table[env, name] for env in STEPS)
        pairs = ([table._written(row, c)[0] for c in ("score", "score_dropped")] for row in rows)
        lines.append([name, *map("→".join, pairs)])
    return markdown(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, default="runs/study", help="where runs are kept")
    parser.add_argument("--workers", type=int, help="runs at a time (default: one a core)")
    parser.add_argument("--recorded", action="store_true", help="take the runs from the CSV")
    arguments = parser.parse_args()
    if not arguments.recorded:
        where = {"folder": arguments.runs, "workers": arguments.workers, "network": "dense"}
        write_results(
            spikeenv.compare_agents(list(STEPS), ENCODERS, steps=STEPS, jitter=1, **where)
        )
    print(table := recorded())
    replace_tables("choosing-an-encoder.md", "study", [scores_with_losses(table)])
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    table.plot(ax=figure.add_subplot())
    save(figure, "study-scores.png")


if __name__ == "__main__":
    main()
