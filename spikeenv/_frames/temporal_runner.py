"""Runs a temporal stage on the frames of one env."""

import copy
from typing import Any

from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv.temporal import TemporalStage
from spikeenv.temporal._chain import Chain
from spikeenv.temporal._stage import kept_output


class TemporalRunner:
    """A temporal stage with its `state`. It takes frames from `space`, and declares `shape`."""

    def __init__(self, stage: TemporalStage, space: Box, shape: tuple[int, ...]) -> None:
        # Each env has its own copy, since a user's stage may keep frames on itself.
        stage = copy.deepcopy(stage)
        self.stage = stage.bind(space) if isinstance(stage, Chain) else stage
        self._shape = shape
        self.state: Any = None

    def advance(self, frame: Array, first: bool) -> Array:
        """The output for the next frame. The state may hold either, so neither may be changed."""
        stage = self.stage
        output, self.state = stage.start(frame) if first else stage.step(frame, self.state)
        output = kept_output(stage, output)
        if output.shape != self._shape:
            raise ValueError(
                f"{stage} gave shape {output.shape}, but its output_space declares "
                f"{self._shape}. Make the two agree."
            )
        return output
