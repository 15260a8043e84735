"""Runs a temporal stage on the frames of one env."""

import copy
from typing import Any

from spikeenv._core.aliases import Array
from spikeenv.temporal import TemporalStage
from spikeenv.temporal._stage import kept_output


class TemporalRunner:
    """A temporal stage with its `state`. `shape` is the declared one of its outputs."""

    def __init__(self, stage: TemporalStage, shape: tuple[int, ...]) -> None:
        # Each env has its own copy, since a user's stage may keep frames on itself.
        self.stage, self._shape = copy.deepcopy(stage), shape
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
