"""Every name, argument and flag of a release is still there. The JSON files are never remade."""

import json
import pickle
from pathlib import Path

import gymnasium
import pytest

from tests.released import surface


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def breaks(old, new):
    """Why a call that fits the parameters `old` might not mean the same under `new`."""
    by_position = [p for p in old if p[0] not in "*."]
    if new[: len(by_position)] != by_position:
        yield f"the positional parameters were {by_position}"
    named = {p.lstrip("*") for p in new}
    yield from (f"{p} is gone or has another default" for p in old if p.lstrip("*") not in named)
    yield from (
        f"{p} is now required"
        for p in new
        if p not in old and "=" not in p and p[:2] not in ("**", "..")
    )


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        (["a", "b=1", "*c=2"], False),
        (["a", "b=1", "d=0", "*c=2", "*e=0"], False),
        (["a", "b=1", "c=2"], False),
        (["a", "d=0", "b=1", "*c=2"], True),
        (["a", "*b=1", "*c=2"], True),
        (["a", "b=1", "*c=3"], True),
        (["a", "b=1"], True),
        (["a", "b=1", "*c=2", "*e"], True),
    ],
)
def test_the_guard_tells_a_break_from_an_addition(new, is_break):
    assert bool(list(breaks(["a", "b=1", "*c=2"], new))) == is_break


def test_released_calls_still_fit(released):
    now = surface.signatures()
    assert released["signatures"].keys() - now.keys() == set()
    found = {name: list(breaks(old, now[name])) for name, old in released["signatures"].items()}
    assert {name: reasons for name, reasons in found.items() if reasons} == {}


def test_released_members_are_still_there(released):
    now = surface.members()
    lost = {name: set(old) - set(now.get(name, ())) for name, old in released["members"].items()}
    assert {name: names for name, names in lost.items() if names} == {}


def test_released_flags_are_read_as_before(released):
    now = surface.flags()
    for command, old in released["flags"].items():
        assert {flag: now[command].get(flag) for flag in old} == old
        added = [reading for flag, reading in now[command].items() if flag not in old]
        assert not any("required=True" in reading for reading in added)


def test_a_space_that_a_saved_model_holds_still_loads():
    space = pickle.loads(Path(__file__).with_name("space_223195b.pickle").read_bytes())
    assert space == gymnasium.spaces.Box(0, 1, (4, 4))
