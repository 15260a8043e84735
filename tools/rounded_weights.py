"""Prints the table of docs/export.md: trained agents' scores with their weights rounded.

python -m tools.rounded_weights FOLDER ...

Each folder is from `spikeenv train`. It takes a minute or two for each.
"""

import argparse

import torch

from spikeenv.training import load


def rounded(weight, bits):
    """`weight` on evenly spaced levels around zero, of which the outermost is its largest size."""
    step = weight.abs().max() / (2 ** (bits - 1) - 1)
    return (weight / step).round() * step


def scores(folder, bits, games=100):
    """The agent's scores with weights of that many `bits`, or as trained with None."""
    agent = load(folder)
    with torch.no_grad():
        for name, weight in agent.network.named_parameters():
            if bits and name.endswith("weight"):
                weight.copy_(rounded(weight, bits))
    return agent.evaluate(games=games)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    folders = parser.parse_args().folders
    print("| Task | As trained | 8 bits | 4 bits |\n|---|---|---|---|")
    for folder in folders:
        results = (scores(folder, bits) for bits in (None, 8, 4))
        cells = (f"{each.mean():,.0f} ({each.std():,.0f})" for each in results)
        print(f"| {folder} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
