"""Follows observed values through the stages, to say what each element or channel stands for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from spikeenv._core.nested import Path, children
from spikeenv._core.spaces import FrameSpace, as_box
from spikeenv._frames.observer import Observer
from spikeenv._frames.parts import Parts
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.temporal_parts import TemporalParts
from spikeenv.preprocess._flatten import Flatten
from spikeenv.preprocess._value_map import Traced, ValueMap
from spikeenv.temporal import EventCamera, FrameDifference, FrameStack, StepForward
from spikeenv.temporal._chain import BoundChain, Chain, Temporal

_COPYING: dict[str | None, Any] = {
    kind.__name__: kind for kind in (EventCamera, FrameDifference, FrameStack, StepForward)
}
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


def is_colour(shape: Sequence[int], meanings: Sequence[Meaning]) -> bool:
    """Whether a frame has three channels that no stage has given another meaning."""
    names = [str(meaning) for meaning in meanings]
    return len(shape) == 3 and len(names) == 3 and names == list(map(str, numbered(shape)))


def by_stage(pipeline: Pipeline) -> Iterator[tuple[Box, list[Meaning]]]:
    """The space and the meanings of each stage's output."""
    meanings = _observed(pipeline, ())
    for step in pipeline.traced:
        yield step.output, (meanings := _after(step, meanings, ()))


def of_pipeline(pipeline: Pipeline, path: Path = (), later: Sequence[Traced] = ()) -> list[Meaning]:
    """The meanings of a pipeline's frames, or of what the `later` stages make of those."""
    meanings = _through(pipeline.traced, _observed(pipeline, path), path)
    return _through(later, _fitting(meanings, pipeline.space.shape))


def after_temporal(temporal: Temporal, space: Box, meanings: list[Meaning]) -> list[Meaning]:
    """The meanings of what `temporal` makes of frames from `space`."""
    return _through(BoundChain(temporal, space).traced, meanings)


def of_inputs(observer: Observer) -> list[Meaning]:
    """The meanings of what an env's input neurons get."""
    pipeline, temporal = observer.pipeline, observer.temporal
    if isinstance(temporal, TemporalParts):
        each = (
            _of_part(own, path, temporal.chains[path].traced) for path, own in pipeline.branches()
        )
        return [meaning for part in each for meaning in part]
    return of_pipeline(pipeline, (), temporal.traced if temporal else ())


def of_recording(shape: tuple[int, ...], temporal: Mapping[str, Any] | None) -> list[Meaning]:
    """The meanings of stored frames, from the description of the temporal stage that made them."""
    settings, meanings = dict(temporal or {}), numbered(shape)
    kind = _COPYING.get(name := settings.pop("type", None))
    if name == Chain.__name__ and len(shape) > 2:  # three such planes need not be colours
        return [Meaning(f"plane {place}") for place in range(len(meanings))]
    words = kind(**settings).value_map(FrameSpace(0, 1, shape)).labels if kind else ("",)
    count = len(meanings) // len(words)
    each = numbered((count,) if len(shape) < 2 else (count, *shape[-2:]))
    copies = [Meaning(f"{word} {meaning}".strip()) for word in words for meaning in each]
    return _fitting(copies, shape)


def _fitting(meanings: list[Meaning], shape: tuple[int, ...]) -> list[Meaning]:
    wanted = math.prod(shape[:-2] if len(shape) > 1 else shape)
    return meanings if len(meanings) == wanted else numbered(shape)


def _observed(pipeline: Pipeline, path: Path) -> list[Meaning]:
    """The meanings of what a pipeline reads, if that is a number or a vector."""
    space, context = pipeline.input_space, pipeline.context
    if children(space) or space.shape is None or len(space.shape) > 1:
        return []
    names = _VALUES_OF_TASKS.get(context.task or "", ())
    if space.shape == (len(names),):
        return [Meaning(f"{name} [{place}]") for place, name in enumerate(names)]
    return _values("RAM" if context.game else _part_name(path), space.shape)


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


def _through(steps: Sequence[Traced], meanings: list[Meaning], path: Path = ()) -> list[Meaning]:
    for step in steps:
        meanings = _after(step, meanings, path)
    return meanings


def _after(step: Traced, meanings: list[Meaning], path: Path) -> list[Meaning]:
    """The meanings after one stage; mere numbers where they are lost."""
    stage = step.stage
    if isinstance(stage, Parts):
        made = [m for key, own in stage.pipelines.items() for m in _of_part(own, (*path, key))]
    elif isinstance(stage, Flatten):
        parts = (_of_leaf(_part_name((*path, *p)), leaf, stage.one_hot) for p, leaf in stage.kept)
        made = [meaning for part in parts for meaning in part]
    elif step.map is None or not meanings:
        made = []
    elif step.map.sources is None:
        made = _copies(step.map, meanings)
    else:
        is_by_entry = step.space.shape == (len(meanings), *step.output.shape[1:])
        made = list(_units(step.map, meanings)) if is_by_entry else []
    return _fitting(made, step.output.shape)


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
    meanings = of_pipeline(pipeline, path, later)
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
