"""Follows observed values through the stages, to say what each element or channel stands for."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete

from spikeenv._core.nested import Path
from spikeenv._core.spaces import as_box
from spikeenv._frames.observer import Observer
from spikeenv._frames.parts import Parts
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.temporal_parts import TemporalParts
from spikeenv.preprocess._flatten import Flatten
from spikeenv.preprocess._value_map import Traced, ValueMap

_VALUES_OF_TASKS = {
    "cartpole": ("cart position", "cart speed", "pole angle", "pole speed"),
    "mountain_car": ("position", "speed"),
    "continuous_mountain_car": ("position", "speed"),
    "pendulum": ("cos angle", "sin angle", "speed"),
    "acrobot": ("cos joint 1", "sin joint 1", "cos joint 2", "sin joint 2", "speed 1", "speed 2"),
}


@dataclass(frozen=True)
class Meaning:
    """What one element of a vector, or one plane of an image, stands for.

    Attributes:
        value: The observed value, which its receptive fields or one-hot units share.
        detail: Which of those it is, such as "≈ 0.1" or "= 3".
        scale, offset: Its x is `offset + scale * x` in the units of the observation.
    """

    value: str
    detail: str = ""
    scale: float = 1.0
    offset: float = 0.0

    def __str__(self) -> str:
        return f"{self.value} {self.detail}".strip()


def numbered(shape: Sequence[int], word: str = "element") -> list[Meaning]:
    """The meanings of a frame of which nothing is known but its shape."""
    if len(shape) < 2:
        return [Meaning(f"{word} {place}") for place in range(math.prod(shape))]
    planes = math.prod(shape[:-2])
    return [Meaning(f"channel {place}" if planes > 1 else "") for place in range(planes)]


def of_inputs(observer: Observer) -> list[Meaning]:
    """The meanings of what an env's input neurons get."""
    pipeline, temporal = observer.pipeline, observer.temporal
    if not isinstance(temporal, TemporalParts):
        return through(temporal.traced if temporal else (), by_stage(pipeline)[-1])
    each = pipeline.branches(final=True)
    return [m for path, own in each for m in _of_part(own, path, temporal.chains[path].traced)]


def by_stage(pipeline: Pipeline, path: Path = ()) -> list[list[Meaning]]:
    """The meanings of what a pipeline reads, if that is a vector, and of each stage's output."""
    space, context = pipeline.input_space, pipeline.context
    names, each = _VALUES_OF_TASKS.get(context.task or "", ()), [list[Meaning]()]
    if names and space.shape == (len(names),):
        each = [[Meaning(f"{name} [{place}]") for place, name in enumerate(names)]]
    elif space.shape is not None and len(space.shape) < 2:
        each = [_values("RAM" if context.game else _part_name(path), space.shape)]
    for step in pipeline.traced:
        each.append(through([step], each[-1], path))
    return each


def through(steps: Iterable[Traced], meanings: list[Meaning], path: Path = ()) -> list[Meaning]:
    """The meanings after these `steps`; mere numbers where they are lost."""
    for step in steps:
        made, shape = _after(step, meanings, path), step.output.shape
        wanted = math.prod(shape[:-2] if len(shape) > 1 else shape)
        meanings = made if len(made) == wanted else numbered(shape)
    return meanings


def _part_name(path: Path) -> str:
    """As a user would index the part, but from the first key on if that is a word."""
    has_word = bool(path) and isinstance(path[0], str)
    start = path[0] if has_word else "observation"
    return start + "".join(f"[{key!r}]" for key in path[has_word:])


def _values(name: str, shape: tuple[int, ...]) -> list[Meaning]:
    if math.prod(shape) == 1:
        return [Meaning(name)]
    if len(shape) > 1:  # the pixels of a picture belong together
        return [Meaning(name, str(list(place))) for place in np.ndindex(shape)]
    return [Meaning(f"{name}[{place}]") for place in range(shape[0])]


def _after(step: Traced, meanings: list[Meaning], path: Path) -> list[Meaning]:
    stage = step.stage
    if isinstance(stage, Parts):
        return [m for key, own in stage.pipelines.items() for m in _of_part(own, (*path, key))]
    if isinstance(stage, Flatten):
        parts = (_of_leaf(_part_name((*path, *p)), leaf, stage.one_hot) for p, leaf in stage.kept)
        return [meaning for part in parts for meaning in part]
    if step.map is None or not meanings:
        return []
    if step.map.sources is None:
        return _copies(step.map, meanings)
    is_by_entry = step.space.shape == (len(meanings), *step.output.shape[1:])
    return list(_units(step.map, meanings)) if is_by_entry else []


def _copies(how: ValueMap, meanings: list[Meaning]) -> list[Meaning]:
    """After a stage that gives whole frames, in its own units."""
    terms = np.broadcast_arrays(how.scale, how.offset)
    if terms[0].size not in (1, len(meanings)):  # they vary within a channel
        terms = np.broadcast_arrays(1.0, 0.0)
    scales, offsets = (np.resize(term, len(meanings)).tolist() for term in terms)
    return [
        Meaning(f"{word} {m.value}".strip(), m.detail, m.scale * scale, m.offset + m.scale * offset)
        for word in how.labels or [""]
        for m, scale, offset in zip(meanings, scales, offsets, strict=True)
    ]


def _units(how: ValueMap, meanings: list[Meaning]) -> Iterator[Meaning]:
    """After a stage that gives each entry units of its own."""
    for place, source in enumerate(how.sources):
        old, centre = meanings[source], math.nan if how.centres is None else how.centres[place]
        if how.labels:
            yield Meaning(str(old), how.labels[place])
        elif math.isnan(centre):
            yield old
        else:
            yield Meaning(str(old), f"≈ {round(old.offset + old.scale * centre, 9) + 0:.3g}")


def _of_part(pipeline: Pipeline, path: Path, later: Sequence[Traced] = ()) -> list[Meaning]:
    """One meaning for each value of a part that is flattened beside the others."""
    meanings = through(later, by_stage(pipeline, path)[-1])
    shape = (later[-1].output if later else pipeline.space).shape
    if len(shape) < 2:
        is_lost = meanings == numbered(shape)
        return _values(_part_name(path), shape) if is_lost else meanings
    places = [str(place) for place in np.ndindex(shape[-2:])]
    return [
        Meaning(f"{_part_name(path)} {plane.value}".strip(), f"{plane.detail} {place}".strip())
        for plane in meanings
        for place in places
    ]


def _of_leaf(name: str, leaf: Space[Any], one_hot: bool) -> list[Meaning]:
    box: Any = as_box(leaf)
    if box.shape is None:  # text
        return [Meaning(name, f"[{place}]") for place in range(getattr(leaf, "max_length", 0))]
    values = _values(name, box.shape)
    if not (one_hot and isinstance(leaf, Discrete | MultiDiscrete)):
        return values
    ends = zip(values, box.low.flat, box.high.flat, strict=True)
    return [Meaning(str(v), f"= {n}") for v, low, high in ends for n in range(low, high + 1)]
