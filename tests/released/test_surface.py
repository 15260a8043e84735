"""Every name, argument and flag of a release is still there, unless CHANGELOG.md names its break.

A row of a later release's table of breaks names one if the code in its first cell has the function,
class or command, the part of it that changed, and any new default. Of one that is gone as a whole,
the cell must say "removed". The JSON files are never remade.
"""

import json
import pickle
import re
from pathlib import Path

import gymnasium
import pytest

from tests.released import surface

HERE = Path(__file__).parent
VERSIONS = {"223195b": "1.0.0", "5cc7f7f": "1.1.0"}  # later files are named by their version


def words(text):
    return {word.removeprefix("spikeenv.") for word in re.findall(r"[\w.-]+", text)}


def named_breaks(changelog, version):
    """The words of code in each break since `version` that has an upgrade step."""
    later, heading, _ = changelog.partition(f"\n## {version}\n")
    assert heading, f"CHANGELOG.md has no release {version}"
    rows = re.findall(r"^\| ([^|]+) \| \S[^|]* \|$", later, re.MULTILINE)
    return [words(" ".join(re.findall(r"`[^`]*`|\bremoved\b", change))) for change in rows]


def parameter_breaks(old, new):
    """What a call that fits `old` may trip over: each parameter's name, and any new default."""

    def name(parameter):
        return parameter.lstrip("*.").partition("=")[0]

    now = {name(p): p for p in new}
    for place, was in enumerate(old):
        is_now = now.get(name(was), "")
        has_moved = was[0] not in "*." and new[place : place + 1] != [was]
        if has_moved or is_now.lstrip("*") != was.lstrip("*"):
            yield is_now.lstrip("*.") or name(was)
    added = now.keys() - set(map(name, old))
    yield from (p for p in added if "=" not in now[p] and now[p][:2] not in ("**", ".."))


def breaks(released, now):
    """Each break, in the words that must name it."""
    for section, entries in released.items():
        for owner, old in entries.items():
            if (new := now[section].get(owner)) is None:
                parts = ["removed"]
            elif section == "signatures":
                parts = parameter_breaks(old, new)
            elif section == "members":
                parts = set(old) - set(new)
            else:
                changed = [flag for flag in old if new.get(flag) != old[flag]]
                changed += [flag for flag in new.keys() - old if "required=True" in new[flag]]
                parts = [f"{flag} {new.get(flag, '').partition('default=')[2]}" for flag in changed]
            yield from (f"{owner} {part}".strip() for part in parts)


def unnamed(released, now, named):
    needed = {found: words(found) - {"None"} for found in breaks(released, now)}
    return [found for found in needed if not any(needed[found] <= row for row in named)]


@pytest.fixture(scope="module")
def today():
    return surface.sections()


@pytest.mark.parametrize("path", sorted(HERE.glob("*.json")), ids=lambda path: path.stem)
def test_the_changelog_names_every_break(path, today):
    changelog = (HERE.parents[1] / "CHANGELOG.md").read_text("utf-8")
    named = named_breaks(changelog, VERSIONS.get(path.stem, path.stem))
    assert unnamed(json.loads(path.read_text()), today, named) == []


@pytest.mark.parametrize(
    ("new", "found"),
    [
        (["a", "b=1", "*c=2"], []),
        (["a", "b=1", "d=0", "*c=2", "*e=0", "**f"], []),
        (["a", "b=1", "c=2"], []),
        (["a", "d=0", "b=1", "*c=2"], ["b=1"]),
        (["a", "*b=1", "*c=2"], ["b=1"]),
        (["a", "b=1", "*c=3"], ["c=3"]),
        (["a", "b=1"], ["c"]),
        (["a", "b=1", "*c=2", "*e"], ["e"]),
    ],
)
def test_the_guard_tells_a_break_from_an_addition(new, found):
    assert list(parameter_breaks(["a", "b=1", "*c=2"], new)) == found


CHANGELOG = """
## 3.0.0
| `spikeenv.f` and `spikeenv go` have `x="new"`, or `--x new` | `x="old"` |
| `g` has `x="new"` |  |
| The y of `f` is gone | leave `y` out |
| `Kind` has no `size` | `len` |

## 2.0.0
| `h` has `x="new"` | `x="old"` |
"""
OLD, NEW = ["x='old'", "*y=0"], ["x='new'", "*y=0"]


@pytest.mark.parametrize(
    ("section", "owner", "old", "new", "expected"),
    [
        ("signatures", "f", OLD, NEW, []),
        ("signatures", "f", OLD, ["x='other'", "*y=0"], ["f x='other'"]),
        ("signatures", "f", OLD, NEW[:1], ["f y"]),
        ("signatures", "g", OLD, NEW, ["g x='new'"]),  # it has no upgrade step
        ("signatures", "h", OLD, NEW, ["h x='new'"]),  # an earlier release broke that
        ("signatures", "f", OLD, None, ["f removed"]),
        ("members", "Kind", ["size", "shape"], [], ["Kind shape"]),
        ("flags", "go", {"--x": "default=old"}, {"--x": "default=new"}, []),
        ("flags", "go", {"--y": "default=old"}, {"--z": "required=True"}, ["go --y", "go --z"]),
    ],
)
def test_the_guard_accepts_only_what_is_named(section, owner, old, new, expected):
    released, now = ({section: {owner: entry}} for entry in (old, new))
    assert unnamed(released, now, named_breaks(CHANGELOG, "2.0.0")) == expected


def test_a_space_that_a_saved_model_holds_still_loads():
    space = pickle.loads((HERE / "space_223195b.pickle").read_bytes())
    assert space == gymnasium.spaces.Box(0, 1, (4, 4))
