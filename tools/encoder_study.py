"""Remakes docs/results/encoders.csv and its picture, and prints the study's table.

python -m tools.encoder_study

Runs are kept in runs/study, so it goes on after a break.
"""

import argparse
from pathlib import Path

import minatar.gym

import spikeenv
from spikeenv import encoders

DOCS = Path(__file__).parents[1] / "docs"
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, default="runs/study", help="where runs are kept")
    parser.add_argument("--workers", type=int, help="runs at a time (default: one a core)")
    arguments = parser.parse_args()
    minatar.gym.register_envs()
    table = spikeenv.compare_agents(
        list(STEPS),
        ENCODERS,
        steps=STEPS,
        folder=arguments.runs,
        workers=arguments.workers,
        jitter=1,
    )
    print(table)


if __name__ == "__main__":
    main()
