"""The parts of a Dict or Tuple: each with its own preprocessing, side by side in one flat frame."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import did_you_mean
from spikeenv._core.nested import Part, children, parts_at
from spikeenv._core.spaces import side_by_side
from spikeenv._frames.presets import Context
from spikeenv.preprocess import Stage
from spikeenv.preprocess._flatten import Flatten
from spikeenv.preprocess._value_map import Traced, origins
from spikeenv.temporal._chain import BoundChain

if TYPE_CHECKING:
    from spikeenv._frames.pipeline import Pipeline


@dataclass(frozen=True)
class Parts(Stage):
    """The frames of each part's own pipeline, flattened and joined: `(B, L)`."""

    pipelines: Mapping[Any, "Pipeline"]

    def apply(self, frame: Any) -> Array:
        each = (p.apply(parts_at(frame, (key,))) for key, p in self.pipelines.items())
        return np.concatenate([part.reshape(len(part), -1) for part in each], 1)

    def output_space(self, space: Space[Any]) -> Box:
        return side_by_side([pipeline.space for pipeline in self.pipelines.values()])

    def parts(self) -> list[Part]:
        """Where each innermost part lies in the frame."""
        found, start = [], 0
        for key, pipeline in self.pipelines.items():
            own = pipeline.parts or [Part((), 0, pipeline.space.shape)]
            found += [Part((key, *part.path), start + part.start, part.shape) for part in own]
            start += math.prod(pipeline.space.shape)
        return found


def chosen_parts(choice: Mapping[Any, Any], context: Context) -> dict[Any, tuple[Any, Context]]:
    """The items and the context of each part that `choice` lists, in the space's own order."""
    spaces = {} if context.laid_out else children(context.space)
    if not spaces:
        raise ValueError(
            f"A dict in preprocess picks the parts of a Dict or Tuple, but its input is "
            f"{context.space}. Give a list of stages, or put the dict first."
        )
    # JSON and YAML write a Tuple's indices as text.
    keys = {str(key): key for key in spaces} | {key: key for key in spaces}
    for key in choice.keys() - keys.keys():
        hint = did_you_mean(key, map(str, spaces))
        raise ValueError(f"The observation has no part {key!r}; it has {list(spaces)}.{hint}")
    items = {keys[key]: own for key, own in choice.items()}
    return {key: (items[key], Context(space)) for key, space in spaces.items() if key in items}


def parts_after(steps: Sequence[Traced]) -> list[Part]:
    """Where the parts lie in what `steps` give; none if a stage may mix them."""
    first, *later = steps
    if not (isinstance(first.stage, Parts | Flatten) and all(s.is_by_value for s in later)):
        return []
    places = origins(later, first.output.shape[0])
    if places is None or len(steps[-1].output.shape) > 1 or (np.diff(places) < 0).any():
        return []
    parts = []
    for path, start, shape in first.stage.parts():
        begin, end = places.searchsorted([start, start + math.prod(shape)]).tolist()
        units = np.unique(np.bincount(places[begin:end] - start, minlength=math.prod(shape)))
        shape = (*shape[:-1], shape[-1] * units.item()) if len(units) == 1 else (end - begin,)
        parts += [Part(path, begin, shape)] if end > begin else []
    return parts


def keeps_places(temporal: BoundChain, space: Box) -> bool:
    """Whether it gives whole frames from `space` side by side, each with its values in place."""
    places, size = temporal.origins(), math.prod(space.shape)
    if places is None or len(places) % size:
        return False
    return bool((places.reshape(-1, size) == np.arange(size)).all())


def split(parts: Sequence[Part], values: Any) -> dict[Any, Any]:
    """Views of each part in an array or tensor `(..., L)`, nested as the observation is.

    Where a temporal stage has put k frames side by side, they get an axis of size k.
    """
    size = parts[-1].stop
    if not getattr(values, "ndim", 0) or values.shape[-1] % size:
        raise ValueError(
            f"split needs this env's spikes or frames, whose last axis holds {size} values, got "
            f"{getattr(values, 'shape', type(values).__name__)}."
        )
    if values.shape[-1] != size:
        values = values.reshape(*values.shape[:-1], values.shape[-1] // size, size)
    nested: dict[Any, Any] = {}
    for path, start, shape in parts:
        owner = nested
        for key in path[:-1]:
            owner = owner.setdefault(key, {})
        flat = values[..., start : start + math.prod(shape)]
        owner[path[-1]] = flat.reshape(*flat.shape[:-1], *shape)
    return nested
