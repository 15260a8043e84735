"""Finds what decides an env's play besides `np_random`, by looking at its attributes."""

import random
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Number
from typing import Any

import gymnasium
import numpy as np

from spikeenv._core.aliases import Env, Info

_DEPTH = 3
_Generator = np.random.Generator | np.random.RandomState | random.Random
_NUMBER_TYPES = (bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64)
_MOST_ITEMS, _MOST_ELEMENTS = 2000, 2**20  # an env may hold a whole dataset


def digest(value: Any) -> int:
    """A CRC-32 of the first arrays, numbers and text in `value`. Other objects are passed over."""
    crc, found = 0, [value]
    for item in found:
        if isinstance(item, np.ndarray) and item.dtype.kind in "biufcSU":
            crc = zlib.crc32(item.flat[:_MOST_ELEMENTS].tobytes(), crc)
        elif isinstance(item, Number | np.bool_ | str | bytes):
            crc = zlib.crc32(str(item).encode(errors="replace"), crc)
        elif isinstance(item, dict | list | tuple):
            found += islice(
                item.items() if isinstance(item, dict) else item, _MOST_ITEMS - len(found)
            )
    return crc


def data_digests(env: Env) -> dict[str, int]:
    """A digest of each array and container on `env`, among which a random map would be."""
    return {
        name: digest(value)
        for name, value in vars(env).items()
        if isinstance(value, np.ndarray | list | tuple | dict)
        if not name.startswith("_ezpickle")  # Gymnasium's copy of the arguments has render_mode
    }


class CarriedState:
    """What third-party envs carry from one episode to the next: generators, and numbers.

    MinAtar, for one, has a RandomState of its own and holds the last action for stickiness. A
    number that never changes may be a handle, and is left alone.
    """

    def __init__(self, parts: Sequence[Env]) -> None:
        self._parts = parts
        self._packages = {type(part).__module__.partition(".")[0] for part in parts} - {"gymnasium"}
        self._as_made = {
            path: value for path, _, _, value in self._attributes() if type(value) in _NUMBER_TYPES
        }

    def _attributes(self) -> Iterator[tuple[str, object, str, Any]]:
        """The path, owner, name and value of each, in the parts and their packages' objects."""
        owners: list[tuple[str, Any]] = [(str(i), part) for i, part in enumerate(self._parts)]
        seen = set()
        for prefix, owner in owners:
            for name, value in vars(owner).items():
                if isinstance(value, _Generator | np.ndarray) or type(value) in _NUMBER_TYPES:
                    yield f"{prefix}.{name}", owner, name, value
                elif (
                    self._is_own_object(value)
                    and id(value) not in seen
                    and prefix.count(".") < _DEPTH
                ):
                    seen.add(id(value))
                    owners.append((f"{prefix}.{name}", value))

    def _is_own_object(self, value: Any) -> bool:
        is_own = type(value).__module__.partition(".")[0] in self._packages
        is_apart = isinstance(value, type | gymnasium.Env | gymnasium.Space)
        return is_own and not is_apart and hasattr(value, "__dict__")

    def save(self) -> Info:
        """The numbers that have changed, and each generator's state with all paths to it."""
        numbers: Info = {}
        generators: dict[int, Info] = {}
        for path, _, _, value in self._attributes():
            if isinstance(value, _Generator):
                entry = generators.setdefault(id(value), {"paths": [], "state": _state_of(value)})
                entry["paths"].append(path)
            elif type(value) in _NUMBER_TYPES and value != self._as_made.get(path):
                numbers[path] = value
        return {"numbers": numbers, "generators": list(generators.values())}

    def restore(self, state: Info) -> None:
        """Go back to what `save` gave."""
        found = {path: (owner, name, value) for path, owner, name, value in self._attributes()}
        for path, (owner, name, value) in found.items():
            if type(value) in _NUMBER_TYPES:
                vars(owner)[name] = state["numbers"].get(path, self._as_made.get(path, value))
        for entry in state["generators"]:
            places = [found[path] for path in entry["paths"] if path in found]
            for owner, name, _ in places:
                vars(owner)[name] = places[0][2]  # seeding may have made them one
            if places:
                _set_state(places[0][2], entry["state"])

    def value_digests(self) -> dict[str, int]:
        """A digest of each number and array of the first part, where a hidden goal would be."""
        return {
            path.removeprefix("0."): digest(value)
            for path, _, _, value in self._attributes()
            if path.startswith("0.") and not isinstance(value, _Generator)
        }

    def generators_digest(self) -> int:
        """It changes with every draw that the env makes."""
        states = (_state_of(v) for *_, v in self._attributes() if isinstance(v, _Generator))
        return digest(sorted({digest(state) for state in states}))


def _state_of(generator: _Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return None if isinstance(generator, random.SystemRandom) else generator.getstate()


def _set_state(generator: _Generator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif state is not None:
        generator.setstate(state)
