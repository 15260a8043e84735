"""`spikeenv games`: list the Atari games and the presets."""

import argparse

from spikeenv._core.arguments import did_you_mean
from spikeenv._frames.atari.games import game_ids, table
from spikeenv._frames.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "match", nargs="?", default="", metavar="TEXT", help="list only games with this in their id"
    )


def run(arguments: argparse.Namespace) -> None:
    ids = game_ids()
    games = [game for game in ids if _letters(arguments.match) in _letters(ids[game])]
    if not games:
        hint = did_you_mean(arguments.match, ids) or " Leave it out to list them all."
        raise ValueError(f"No game has {arguments.match!r} in its id.{hint}")

    lines = ["Games, and how 'binary' reads each:", f"  {'id':<26}{'rows':<9}{'columns':<9}rule"]
    for game in games:
        entry = table().get(game, {"crop": ("", "", "", ""), "rule": "row"})
        top, bottom, left, right = entry["crop"]
        lines.append(
            f"  {ids[game]:<26}{f'{top}:{bottom}':<9}{f'{left}:{right}':<9}{entry['rule']}"
        )
    lines += ["", "Presets, for preprocess=:"]
    lines += [f"  {name:<10}{preset.summary}" for name, preset in PRESETS.items()]
    print("\n".join([*lines, ""]), end="")  # one write, which `| head` cannot break off


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
