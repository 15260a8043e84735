"""Remakes docs/results/training.csv, and prints the table of docs/agents.md from it.

python -m tools.training_table [ID ...]

It takes over two hours of one core. Runs are kept in runs/table and go on after a break, so
several copies, each with its own ids, can share the work.
"""

import argparse
import csv
import statistics
from pathlib import Path

from spikeenv.training import train

RESULTS = Path(__file__).parents[1] / "docs/results/training.csv"
SEEDS = (0, 1, 2)
# The env, its fields, and the env steps.
TASKS = [
    ("HalfCheetah-v5", "auto", 1_000_000),
    ("Hopper-v5", "auto", 1_000_000),
    ("Hopper-v5", "fixed", 1_000_000),
    ("InvertedDoublePendulum-v5", "auto", 300_000),
    ("LunarLander-v3", "auto", 400_000),
    ("CartPole-v1", "auto", 100_000),
    ("Pendulum-v1", "auto", 300_000),
    ("minigrid:MiniGrid-DoorKey-5x5-v0", "auto", 300_000),
]
COLUMNS = ["env", "fields", "seed", "steps", "score", "lowest", "random_score"]
COLUMNS += ["input_spikes", "accumulates", "nanojoules", "cpu_seconds"]


def run(env, fields, steps, seed, runs):
    """One row of the results."""
    folder = runs / f"{env.rpartition(':')[2]}-{fields}-{seed}"
    resume = (folder / "checkpoint.pt").exists()
    agent = train(
        env, steps=steps, seed=seed, folder=folder, resume=resume, fields=fields, gif=False
    )
    costs, scores = agent.costs, agent.scores
    figures = [scores.mean(), scores.min(), agent.random_scores.mean(), costs["input_spikes"]]
    figures += [costs["accumulates"], costs["energy"] * 1e9, agent.cpu_seconds]
    values = [env, fields, seed, steps, *(f"{figure:.5g}" for figure in figures)]
    return dict(zip(COLUMNS, map(str, values), strict=True))


def stored():
    """The rows of the results, by env, fields and seed."""
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return {(row["env"], row["fields"], int(row["seed"])): row for row in csv.DictReader(lines)}


def store(row):
    rows = stored() | {(row["env"], row["fields"], int(row["seed"])): row}
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows[key] for key in sorted(rows))


def table():
    """The Markdown table of the stored results."""
    head = "Task | Env steps | Seeds 0, 1, 2 | Mean | Random play | Input spikes | nJ"
    lines, rows = [f"| {head} | CPU minutes |", "|---" * 8 + "|"], stored()
    for env, fields, steps in TASKS:
        own = [rows[key] for seed in SEEDS if (key := (env, fields, seed)) in rows]
        if own:
            name = f"`{env.rpartition(':')[2]}`" + (", fixed fields" if fields == "fixed" else "")
            lines.append(f"| {name} | {steps:,} | {' | '.join(_cells(own))} |")
    return "\n".join(lines)


def _cells(rows):
    def mean(column):
        return statistics.fmean(float(row[column]) for row in rows)

    def score(value):
        return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2f}"

    scores = {int(row["seed"]): score(float(row["score"])) for row in rows}
    return [
        "; ".join(scores.get(seed, "not run") for seed in SEEDS),
        f"**{score(mean('score'))}**",
        score(mean("random_score")),
        f"{mean('input_spikes'):,.0f}",
        f"{mean('nanojoules'):.1f}",
        f"{max(float(row['cpu_seconds']) for row in rows) / 60:.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ids", nargs="*", metavar="ID", help="(default: all)")
    parser.add_argument("--runs", type=Path, default="runs/table", help="where runs are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.ids) - {env for env, *_ in TASKS}:
        parser.error(f"the table has no {', '.join(unknown)}")
    for env, fields, steps in TASKS:
        for seed in SEEDS if env in arguments.ids or not arguments.ids else ():
            store(run(env, fields, steps, seed, arguments.runs))
    print(table())


if __name__ == "__main__":
    main()
