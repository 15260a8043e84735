"""A temporal stage of its own for each part of a Dict or Tuple."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from spikeenv._core.aliases import Array
from spikeenv._core.nested import Part, Path, by_part, children, part_name, share_of
from spikeenv._core.spaces import side_by_side
from spikeenv._frames.pipeline import Pipeline
from spikeenv.preprocess._flatten import has_fixed_size
from spikeenv.temporal._chain import BoundChain, Chain, Temporal, stages_of
from spikeenv.temporal._stage import State


def each_part_auto(space: Space[Any]) -> tuple[Any, ...]:
    """As "auto", but with each picture as `(C, H, W)`, which is what temporal stages read."""
    parts = children(space).items()
    kept = {key: each_part_auto(p) for key, p in parts if children(p) or has_fixed_size(p)}
    return (kept,) if kept else ("auto",)


class TemporalParts(BoundChain):
    """Its steps run side by side: each on one part of the flat frames, in that part's shape.

    Attributes:
        given, chains: Each part's temporal stage by its path: as the user wrote it, and bound.
        parts: Where each part lies in the output.
    """

    def __init__(self, choice: Mapping[Any, Any], pipeline: Pipeline, need_unit: Any) -> None:
        branches = dict(pipeline.branches(final=True))
        self.given: dict[Path, Temporal] = by_part("temporal", choice, list(branches))
        self.chains: dict[Path, BoundChain] = {}
        self.parts: list[Part] = []
        for path, branch in branches.items():
            listed = Chain(stages_of(self.given.get(path)))
            try:
                chain = BoundChain(listed, branch.space, share_of(need_unit, path))
            except ValueError as error:
                raise ValueError(f"In the temporal stage of {part_name(path)}: {error}") from error
            self.chains[path], start = chain, self.parts[-1].stop if self.parts else 0
            whole = [Part((), 0, chain.spaces[-1].shape)]
            own = whole if chain.steps else branch.parts or whole
            self.parts += [Part((*path, *p.path), start + p.start, p.shape) for p in own]
        self.steps, self._is_list = list(self.chains.values()), True
        inputs, outputs = ([chain.spaces[end] for chain in self.chains.values()] for end in (0, -1))
        self.spaces = [*inputs, side_by_side(outputs)]

    def origins(self) -> Array | None:
        places, start = [], 0
        for chain in self.chains.values():
            if (own := chain.origins()) is None:
                return None
            places.append(start + own)
            start += math.prod(chain.spaces[0].shape)
        return np.concatenate(places)

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        outputs, start = [], 0
        for chain, own in zip(self.chains.values(), state, strict=True):
            shape = chain.spaces[0].shape
            part = np.ascontiguousarray(frames[:, start : (start := start + math.prod(shape))])
            outputs.append(chain._advance(part.reshape(-1, *shape), first, own))
        return np.concatenate([output.reshape(len(frames), -1) for output in outputs], 1)
