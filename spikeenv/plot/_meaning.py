"""Follows observed values through the stages, to say what each element or channel stands for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from spikeenv._core.nested import Path, children
from spikeenv._core.spaces import as_box, is_built_in, output_of
from spikeenv._frames.parts import Parts
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.presets import Centre
from spikeenv.preprocess import CenterSurround, OneHot, Population, Rescale, SplitSign
from spikeenv.preprocess._adapters import EachFrame, Function
from spikeenv.preprocess._flatten import Flatten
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


def by_stage(pipeline: Pipeline, path: Path = ()) -> Iterator[tuple[Box, list[Meaning]]]:
    """The space and the meanings of each stage's output. `path` leads to the part that it reads."""
    space, meanings = pipeline.input_space, _observed(pipeline, path)
    for stage in pipeline.stages:
        space = output_of(stage, space)
        meanings = _fitting(_after(stage, meanings, path), space.shape)
        yield space, meanings


def of_pipeline(pipeline: Pipeline, path: Path = ()) -> list[Meaning]:
    """The meanings of a pipeline's frames."""
    each = [_observed(pipeline, path), *(meanings for _, meanings in by_stage(pipeline, path))]
    return _fitting(each[-1], pipeline.space.shape)


def after_temporal(temporal: Temporal, space: Box, meanings: list[Meaning]) -> list[Meaning]:
    """The meanings of what `temporal` makes of frames from `space`."""
    chain = BoundChain(temporal, space)
    for step, output in zip(chain.steps, chain.spaces[1:], strict=True):
        meanings = _fitting(_after(getattr(step, "stage", step), meanings, ()), output.shape)
    return meanings


def of_recording(shape: tuple[int, ...], temporal: Mapping[str, Any] | None) -> list[Meaning]:
    """The meanings of stored frames, from the description of the temporal stage that made them."""
    settings, meanings = dict(temporal or {}), numbered(shape)
    kind = _COPYING.get(name := settings.pop("type", None))
    if name == Chain.__name__ and len(shape) > 2:  # three such planes need not be colours
        return [Meaning(f"plane {place}") for place in range(len(meanings))]
    words = _copies(kind(**settings)) if kind else ("",)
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


def _after(stage: Any, meanings: list[Meaning], path: Path) -> list[Meaning]:
    """The meanings after one bound stage; none where they are lost."""
    if not is_built_in(stage) or isinstance(stage, Function | EachFrame):
        return []
    if isinstance(stage, Parts):
        return [m for key, own in stage.pipelines.items() for m in _of_part(own, (*path, key))]
    if isinstance(stage, Flatten):
        parts = (_of_leaf(_part_name((*path, *p)), leaf, stage.one_hot) for p, leaf in stage.kept)
        return [meaning for part in parts for meaning in part]
    if not meanings:
        return []
    if isinstance(stage, Rescale):
        return _rescaled(meanings, stage.low, stage.high)
    if isinstance(stage, Centre):
        return _rescaled(meanings, 128, 256)
    if isinstance(stage, Population) and stage._fields:
        return [
            Meaning(str(old), f"≈ {round(old.offset + old.scale * centre, 9) + 0:.3g}")
            for old, centres in zip(meanings, stage._fields[0], strict=True)
            for centre in centres
        ]
    if isinstance(stage, OneHot) and stage._units:
        units = zip(stage._units.watched, stage._units.values.flat, strict=True)
        return [Meaning(str(meanings[watched]), f"= {value}") for watched, value in units]
    return [
        replace(meaning, value=f"{word} {meaning.value}".strip())
        for word in _copies(stage)
        for meaning in meanings
    ]


def _copies(stage: object) -> Sequence[str]:
    """A word for each frame that `stage` puts side by side."""
    if isinstance(stage, FrameDifference):
        return [name if name == "frame" else name.upper() for name in stage.channels]
    if isinstance(stage, FrameStack):
        return [f"{age} ago" if age else "now" for age in reversed(range(stage.n))]
    if isinstance(stage, EventCamera | CenterSurround):
        return "ON", "OFF"
    if isinstance(stage, StepForward):
        return "UP", "DOWN"
    return ("positive", "negative") if isinstance(stage, SplitSign) else ("",)


def _rescaled(meanings: list[Meaning], low: Any, high: Any) -> list[Meaning]:
    ends = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
    if ends[0].size not in (1, len(meanings)):  # bounds that vary within a channel
        return meanings
    lows, highs = (np.broadcast_to(end.ravel(), len(meanings)).tolist() for end in ends)
    return [
        replace(old, scale=old.scale * (top - bottom), offset=old.offset + old.scale * bottom)
        if math.isfinite(top - bottom)
        else old
        for old, bottom, top in zip(meanings, lows, highs, strict=True)
    ]


def _of_part(pipeline: Pipeline, path: Path) -> list[Meaning]:
    """One meaning for each value of a part that is flattened beside the others."""
    meanings, shape = of_pipeline(pipeline, path), pipeline.space.shape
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
