"""Simulates the intervals and verdicts of `compare_agents`, for the table in docs/analysis.md.

python -m tools.interval_coverage
"""

import math

import numpy as np

from spikeenv import AgentComparison
from spikeenv._compare.agents.inference import mean_and_interval
from tools.doc_parts import markdown, replace_tables

INTERVALS, TABLES = 10_000, 1000
FAILED = -10  # the mean score of a run that fails; the others have a mean of 0 and an sd of 1


def scores(random, shape, failing=0.0):
    """Normal ones, of which the share `failing` comes from runs that fail."""
    return random.normal(size=shape) + FAILED * (random.random(shape) < failing)


def table_of(envs, areas=None):
    """The table for scores by env, encoder and seed. The `areas`, an array, default to those."""
    rest = ("score_dropped", "score_jittered", "random_score", "input_spikes")
    unknown = dict.fromkeys(("accumulates", "multiply_accumulates", "energy"), math.nan)
    runs = [
        {"env": env, "encoder": name, "seed": seed, "curve": [0, score], **unknown}
        | dict.fromkeys(("score", "area", *rest), score)
        for env, encoders in envs.items()
        for name, each in encoders.items()
        for seed, score in enumerate(each)
    ]
    for run, area in zip(runs, () if areas is None else areas.ravel(), strict=False):
        run["area"] = area
    settings = {"steps": dict.fromkeys(envs, 10), "games": 1, "drop": 0, "jitter": 0}
    settings["seeds"] = sorted({run["seed"] for run in runs})
    return AgentComparison(runs, settings | {"encoders": dict.fromkeys(r["encoder"] for r in runs)})


def names_a_winner(values, areas=None):
    """Whether the printed table does, for scores `(envs, encoders, seeds)`."""
    envs = {f"env {e}": {f"code {c}": s for c, s in enumerate(v)} for e, v in enumerate(values)}
    return " beats " in str(table_of(envs, areas))


def coverage(random, seeds, failing, count=INTERVALS):
    """The share of intervals that hold the true mean."""
    found = map(mean_and_interval, scores(random, (count, seeds), failing).tolist())
    return np.mean([low <= FAILED * failing <= high for _, low, high in found])


def false_wins(random, shape, failing, count=TABLES):
    """The share of tables of equal encoders that name a winner. Area and score are independent."""
    return np.mean([names_a_winner(*scores(random, (2, *shape), failing)) for _ in range(count)])


def false_wins_beside_a_leader(random, seeds, count=TABLES):
    """The same among four equal encoders, in a table with a fifth that is far ahead."""
    found = 0
    for _ in range(count):
        values, areas = random.normal([[0]] * 4 + [[10]], size=(2, 5, seeds))
        text = str(table_of({"env": dict(zip("ABCDE", values, strict=True))}, areas))
        found += any(f"{name} beats " in text for name in "ABCD")
    return found / count


def true_wins(random, seeds, count=TABLES):
    """The share of tables of two encoders, 2 sd apart, that name a winner."""
    return np.mean(
        [names_a_winner(random.normal([[0], [2]], size=(1, 2, seeds))) for _ in range(count)]
    )


def main():
    random, counts = np.random.default_rng(0), (3, 5, 10)
    figures = {
        "Coverage, normal scores": lambda n: coverage(random, n, 0),
        "Coverage, a third fail": lambda n: coverage(random, n, 1 / 3),
        "Winner among five equals": lambda n: false_wins(random, (1, 5, n), 0),
        "The same, a third fail": lambda n: false_wins(random, (1, 5, n), 1 / 3),
        "Among four, beside a leader": lambda n: false_wins_beside_a_leader(random, n),
        "Gap of 2 sd found": lambda n: true_wins(random, n),
    }
    lines = [[name, *(f"{figure(n):.1%}" for n in counts)] for name, figure in figures.items()]
    print(text := markdown([["Seeds", *map(str, counts)], *lines]))
    replace_tables("analysis.md", "simulated", [text])


if __name__ == "__main__":
    main()
