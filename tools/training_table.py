"""Remakes docs/results/training.csv, and the table of docs/agents.md from it.

python -m tools.training_table [ID ...] [--seeds N ...] [--missing]

All of it takes about eight hours of one core. Runs are kept in runs/table and go on after a break,
so several copies, each with its own ids or seeds, can share the work.
"""

import argparse
import csv
import statistics
from pathlib import Path

from spikeenv.encoders import BernoulliEncoder
from spikeenv.training import train
from tools.doc_parts import DOCS, replace_tables

RESULTS = DOCS / "results/training.csv"
VARIANTS = {
    "": {},
    "fixed fields": {"fields": "fixed"},
    "delta history": {"encoder": BernoulliEncoder(1), "history_length": 2, "delta": 2},
}
MINATAR = ("Breakout", "Freeway", "SpaceInvaders", "Asterix", "Seaquest")
# The env, its variant, the env steps and the number of seeds.
TASKS = [
    ("ALE/Pong-v5", "", 3_000_000, 2),
    ("ALE/Pong-v5", "delta history", 3_000_000, 1),
    ("ALE/Breakout-v5", "", 3_000_000, 2),
    *((f"MinAtar/{game}-v1", "", 2_000_000, 3) for game in MINATAR),
    ("HalfCheetah-v5", "", 1_000_000, 3),
    ("Walker2d-v5", "", 1_000_000, 3),
    ("Hopper-v5", "", 1_000_000, 3),
    ("Hopper-v5", "fixed fields", 1_000_000, 3),
    ("InvertedDoublePendulum-v5", "", 300_000, 3),
    ("LunarLander-v3", "", 400_000, 3),
    ("CartPole-v1", "", 100_000, 3),
    ("Pendulum-v1", "", 300_000, 3),
    ("minigrid:MiniGrid-DoorKey-5x5-v0", "", 300_000, 3),
]
COLUMNS = ["env", "variant", "seed", "steps", "score", "lowest", "random_score"]
COLUMNS += ["input_spikes", "accumulates", "nanojoules", "cpu_seconds"]


def run(env, variant, steps, seed, runs):
    """One row of the results."""
    folder = runs / "-".join([*env.rpartition(":")[2].split("/"), *variant.split(), str(seed)])
    resume = (folder / "checkpoint.pt").exists()
    agent = train(
        env, steps=steps, seed=seed, folder=folder, resume=resume, gif=False, **VARIANTS[variant]
    )
    costs, scores = agent.costs, agent.scores
    figures = [scores.mean(), scores.min(), agent.random_scores.mean(), costs["input_spikes"]]
    figures += [costs["accumulates"], costs["energy"] * 1e9, agent.cpu_seconds]
    values = [env, variant, seed, steps, *(f"{figure:.5g}" for figure in figures)]
    return dict(zip(COLUMNS, map(str, values), strict=True))


def stored():
    """The rows of the results, by env, variant and seed."""
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return {(row["env"], row["variant"], int(row["seed"])): row for row in csv.DictReader(lines)}


def store(row):
    rows = stored() | {(row["env"], row["variant"], int(row["seed"])): row}
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows[key] for key in sorted(rows))


def table():
    """The Markdown table of the stored results."""
    head = "Task | Env steps | Seeds 0, 1, 2 | Mean | Random play | Input spikes | nJ"
    lines, rows = [f"| {head} | CPU minutes |", "|---" * 8 + "|"], stored()
    for env, variant, steps, seeds in TASKS:
        own = [rows[key] for seed in range(seeds) if (key := (env, variant, seed)) in rows]
        if own:
            name = f"`{env.rpartition(':')[2]}`" + (f", {variant}" if variant else "")
            lines.append(f"| {name} | {steps:,} | {' | '.join(_cells(own))} |")
    return "\n".join(lines)


def _cells(rows):
    def mean(column):
        return statistics.fmean(float(row[column]) for row in rows)

    def score(value):
        return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2}f}"

    scores = {int(row["seed"]): score(float(row["score"])) for row in rows}
    return [
        "; ".join(scores.get(seed, "not run") for seed in range(max(scores) + 1)),
        f"**{score(mean('score'))}**",
        score(mean("random_score")),
        f"{mean('input_spikes'):,.0f}",
        f"{mean('nanojoules'):.1f}",
        f"{max(float(row['cpu_seconds']) for row in rows) / 60:.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ids", nargs="*", metavar="ID", help="(default: all)")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3), metavar="N")
    parser.add_argument("--missing", action="store_true", help="skip the runs that are stored")
    parser.add_argument("--runs", type=Path, default="runs/table", help="where runs are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.ids) - {env for env, *_ in TASKS}:
        parser.error(f"the table has no {', '.join(unknown)}")
    for env, variant, steps, seeds in TASKS:
        for seed in arguments.seeds if env in arguments.ids or not arguments.ids else ():
            if seed < seeds and not (arguments.missing and (env, variant, seed) in stored()):
                store(run(env, variant, steps, seed, arguments.runs))
    replace_tables("agents.md", "results", [table() + "\n"])


if __name__ == "__main__":
    main()
