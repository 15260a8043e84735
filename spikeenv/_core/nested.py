"""Dict and Tuple spaces, their values, and Gymnasium's batches of those values."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from spikeenv._core.aliases import Array

Path: TypeAlias = tuple[Any, ...]  # the keys and indices that lead to a part

ArraySpace: TypeAlias = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class Part(NamedTuple):
    """Where one part of an observation lies in a flat frame."""

    path: Path
    start: int
    shape: tuple[int, ...]

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


def children(space: Space[Any]) -> dict[Any, Space[Any]]:
    """The parts of a Dict or Tuple by key or index; none for any other space."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def leaves(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Space[Any]]]:
    """Each innermost part with its path, in Gymnasium's order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
    for key, part in children(space).items():
        yield from leaves(part, (*path, key))


def part_at(value: Any, path: Path) -> Any:
    """The part of an observation that `path` leads to."""
    for key in path:
        value = value[key]
    return value


def parts_at(batch: Any, path: Path) -> Any:
    """That part of each observation in a batch, which is Gymnasium's or a list."""
    return [part_at(one, path) for one in batch] if type(batch) is list else part_at(batch, path)


def part_name(path: Path) -> str:
    """A part as a user would index it."""
    return "observation" + "".join(f"[{key!r}]" for key in path)


def joined(space: Space[Any], parts: Sequence[Any]) -> Any:
    """The value of a Dict or Tuple `space` that has these parts."""
    is_dict = isinstance(space, spaces.Dict)
    return dict(zip(children(space), parts, strict=True)) if is_dict else tuple(parts)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to all that is not a mapping or a plain tuple."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, part) for key, part in value.items()}
    if type(value) is tuple:
        return tuple(map_leaves(function, part) for part in value)
    return function(value)


def stacked(space: Space[Any], values: Sequence[Any]) -> Any:
    """Values of `space` as one batch. Arrays keep the dtype that they came in."""
    if parts := children(space):
        return joined(
            space, [stacked(s, [value[key] for value in values]) for key, s in parts.items()]
        )
    return np.array(values) if isinstance(space, ArraySpace) else tuple(values)


def unstacked(space: Space[Any], batch: Any) -> list[Any]:
    """The reverse of `stacked`. A list is taken to be that already, and a missing part is None."""
    parts = children(space)
    if type(batch) is list or not parts:
        return list(batch)
    columns = ([] if batch[key] is None else unstacked(s, batch[key]) for key, s in parts.items())
    return [joined(space, own) for own in zip_longest(*columns)]


def some_of(space: Space[Any], batch: Any, places: Array) -> Any:
    """The values at these `places` of a batch, as a batch. A part that is None stays so."""
    if batch is None:
        return None
    if type(batch) is not list and (parts := children(space)):
        return joined(space, [some_of(part, batch[key], places) for key, part in parts.items()])
    return batch[places] if isinstance(batch, np.ndarray) else [batch[place] for place in places]


def exactly_equal(one: Space[Any], other: Space[Any]) -> bool:
    """As `==`, which takes two Boxes whose bounds are merely close for the same."""
    return one == other and all(
        np.array_equal(getattr(a, bound, 0), getattr(b, bound, 0))
        for (_, a), (_, b) in zip(leaves(one), leaves(other), strict=True)
        for bound in ("low", "high")
    )


def _generators(space: Space[Any]) -> Iterator[np.random.Generator]:
    yield space.np_random
    for part in children(space).values():
        yield from _generators(part)


def random_states(space: Space[Any]) -> list[Any]:
    """The state that decides what `space.sample()` gives next."""
    return [generator.bit_generator.state for generator in _generators(space)]


def set_random_states(space: Space[Any], states: list[Any]) -> None:
    """Go back to `random_states`."""
    for generator, state in zip(_generators(space), states, strict=True):
        generator.bit_generator.state = state


def part_keys(keys: Any, place: int) -> Any:
    """The keys of the part at `place`, so that no two parts draw the same random numbers."""
    return keys ^ (place * 0x1E3779B97F4A7C15 % 2**63) if place else keys


def by_part(option: str, choice: Any, paths: Sequence[Path], above: Path = ()) -> dict[Path, Any]:
    """The value of `choice` for each of the `paths` that it covers. A dict gives each its own."""
    if not isinstance(choice, Mapping):
        return dict.fromkeys(paths, choice)
    depth, found = len(above), dict[Path, Any]()
    known = list(dict.fromkeys(path[depth] for path in paths if len(path) > depth))
    for key, own in choice.items():
        # JSON and YAML write a Tuple's indices as text.
        inside = [p for p in paths if len(p) > depth and key in (p[depth], str(p[depth]))]
        if not inside:
            raise ValueError(
                f"{option} names the part {key!r}, but the frames of {part_name(above)} have "
                + (f"the parts {known}." if known else "no separate parts. For a Dict or Tuple, ")
                + ("" if known else "give each its own stages: preprocess={'image': ..., ...}.")
            )
        found |= by_part(option, own, inside, inside[0][: depth + 1])
    return found


def share_of(choice: Any, path: Path) -> Any:
    """What `choice`, which may be a dict by part, has for the part at `path`; else None."""
    for key in path:
        if isinstance(choice, Mapping):
            choice = choice.get(key, choice.get(str(key)))
    return choice


def encoders_by_part(choice: Mapping[Any, Any], parts: Sequence[Part]) -> list[Any]:
    """The value that `encoder={...}` has for each of the `parts`."""
    found = by_part("encoder", choice, [part.path for part in parts])
    if not parts or (missing := [part_name(p.path) for p in parts if p.path not in found]):
        raise ValueError(
            f"encoder has none for {', '.join(missing) if parts else 'the observation'}. Give "
            "one for each part, or leave parts out with preprocess={...}."
        )
    return [found[part.path] for part in parts]
