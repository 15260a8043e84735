"""Checks, proposes and draws the rows of games.toml: `python -m tools.games -h`."""

import argparse
import sys
from pathlib import Path

from spikeenv._core.arguments import did_you_mean
from spikeenv._frames.atari.games import game_ids
from tools.check import check
from tools.pictures import contact_sheet, gallery
from tools.propose import as_toml, propose

_GAMES_A_SHEET = 6


def _check(games: list[str], arguments: argparse.Namespace) -> int:
    """Measure the criteria, and fail if a game misses one."""
    print(f"{'game':<19}{'density':>8}{'moving':>8}{'kept':>6}{'still':>7}")
    passed = 0
    for game in games:
        verdict = check(game, arguments.seed)
        counter = verdict.counter
        passed += not verdict.faults
        counts = f"{counter.moving_steps:>8}{counter.kept_steps:>6}{verdict.still_steps:>7}"
        print(f"{game:<19}{counter.density:>8.1%}{counts}  {', '.join(verdict.faults)}".rstrip())
    print(f"{passed} of {len(games)} games meet the criteria")
    return int(passed < len(games))


def _propose(games: list[str], arguments: argparse.Namespace) -> int:
    """Print a first row for each game."""
    for game in games:
        print(as_toml(game, propose(game, arguments.steps, arguments.seed)))
    return 0


def _sheets(games: list[str], arguments: argparse.Namespace) -> int:
    """Draw contact sheets of early and late play."""
    arguments.output.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(games), _GAMES_A_SHEET):
        some = games[start : start + _GAMES_A_SHEET]
        path = arguments.output / f"{some[0]}.png"
        contact_sheet(some, arguments.steps, arguments.tries, arguments.seed).save(path)
        print(f"wrote {path}")
    return 0


def _gallery(games: list[str], arguments: argparse.Namespace) -> int:
    """Draw the picture for the docs."""
    gallery(games, arguments.seed).save(arguments.output, optimize=True)
    print(f"wrote {arguments.output}")
    return 0


def main(words: list[str] | None = None) -> int:
    """Run one command and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tools.games", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run in _check, _propose, _sheets, _gallery:
        command = commands.add_parser(run.__name__.lstrip("_"), help=run.__doc__)
        command.set_defaults(run=run)
        add = command.add_argument
        add("games", nargs="*", metavar="GAME", help="ROM names, such as ms_pacman (default all)")
        add("--seed", type=int, default=0)
        if run in (_propose, _sheets):
            add("--steps", type=int, default=6000, help="length of the late play")
        if run is _sheets:
            add("--tries", type=int, default=1, help="more tries reach later levels")
            add("-o", "--output", type=Path, default="build/sheets", metavar="FOLDER")
        if run is _gallery:
            add("-o", "--output", type=Path, default="docs/images/games.png", metavar="PNG")
    arguments = parser.parse_args(words)
    known = game_ids()
    for game in arguments.games:
        if game not in known:  # ALE would end the process on some ROMs that Gymnasium leaves out
            parser.error(f"There is no game {game!r}.{did_you_mean(game, known)}")
    return arguments.run(arguments.games or list(known), arguments)


if __name__ == "__main__":
    sys.exit(main())
