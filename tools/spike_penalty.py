"""Remakes docs/results/spike_penalty.csv and its picture: CartPole's score against energy.

python -m tools.spike_penalty

It takes about five minutes of one core. Runs are kept in runs/penalty and go on after a break.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from spikeenv.training import train

DOCS = Path(__file__).parents[1] / "docs"
PENALTIES, SEEDS, STEPS = (0, 0.1, 1, 3, 10), (0, 1, 2), 100_000


def run(penalty, seed, runs):
    """One row of the results."""
    folder = runs / f"{penalty}-{seed}"
    options = {"folder": folder, "resume": (folder / "checkpoint.pt").exists(), "gif": False}
    agent = train("CartPole-v1", steps=STEPS, seed=seed, spike_penalty=penalty, **options)
    figures = {
        "score": agent.scores.mean(),
        "lowest": agent.scores.min(),
        "random_score": agent.random_scores.mean(),
        "nanojoules": agent.costs["energy"] * 1e9,
        "input_spikes": agent.costs["input_spikes"],
        "activation_sparsity": agent.costs["activation_sparsity"],
    }
    return {"spike_penalty": penalty, "seed": seed} | {k: round(v, 4) for k, v in figures.items()}


def draw(rows):
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    ax, means = figure.add_subplot(), []
    for penalty, marker in zip(PENALTIES, "osDv^", strict=True):
        own = [(row["nanojoules"], row["score"]) for row in rows if row["spike_penalty"] == penalty]
        ax.scatter(*np.transpose(own), marker=marker, alpha=0.75, label=f"spike_penalty={penalty}")
        means.append(np.mean(own, 0))
    ax.plot(*np.transpose(means), ".-", color="0.3", linewidth=1, zorder=0, label="means")
    ax.axhline(rows[0]["random_score"], color="0.6", linestyle="--", label="random play")
    ax.set(xlabel="energy of a decision (nJ)", ylabel="score", xlim=(0, None), ylim=(0, 530))
    ax.set_title(f"CartPole-v1 after {STEPS:,} steps, {len(SEEDS)} seeds each")
    ax.legend(loc="center right", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, default="runs/penalty", help="where runs are kept")
    runs = parser.parse_args().runs
    rows = [run(penalty, seed, runs) for penalty in PENALTIES for seed in SEEDS]
    with (DOCS / "results/spike_penalty.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    draw(rows).savefig(DOCS / "images/spike-penalty.png", dpi=130)


if __name__ == "__main__":
    main()
