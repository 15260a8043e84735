"""The stretch of play that the explorer holds."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.limits import check_size
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.temporal_runner import TemporalRunner
from spikeenv.plot._frames import shown_range
from spikeenv.plot._meaning import Meaning, after_temporal
from spikeenv.plot._neurons import Neurons
from spikeenv.temporal import TemporalStage

_WHY_BLANK = {
    "DeltaHistory": "the history subtracts earlier frames and keeps only new brightness",
    "FrameDifference": "FrameDifference keeps only change",
    "Trail": "Trail keeps only recent brightening",
    "EventCamera": "EventCamera keeps only change that reaches its threshold",
    "StepForward": "StepForward keeps only change that reaches its threshold",
    "SigmaDelta": "SigmaDelta keeps only brightness that has added up to a whole level",
}
_ENOUGH_OBJECTS = 8  # more that move at once are noise or a flash


@dataclass(frozen=True, eq=False)
class Clip:
    """N observations in a row, without their spikes, which their keys give again.

    Attributes:
        frames: `(N, ...)`, from `space`.
        first: `(N,)`: where episodes begin.
        screens: What a player saw, each `(3, H, W)` or None.
        temporal, before: The temporal stage that made this clip, if any, and the clip that it read.
        temporal_name: That stage's class. A recording knows this alone.
    """

    frames: Array
    space: Box
    meanings: list[Meaning]
    keys: Array
    first: Array
    screens: list[Array | None]
    first_episode: int = 0
    temporal: TemporalStage | None = None
    before: "Clip | None" = None
    temporal_name: str | None = None

    def through(self, stage: TemporalStage | None) -> "Clip":
        """What an env with this temporal stage would have given."""
        if stage is None:
            return self
        space = space_after(stage, self.space)
        check_size("The frames", {"steps": len(self.frames), "values": math.prod(space.shape)}, 4)
        runner = TemporalRunner(stage, self.space, space.shape)
        frames = np.empty((len(self.frames), *space.shape), np.float32)
        for step, frame in enumerate(self.frames):
            frames[step] = runner.advance(frame, bool(self.first[step]))
        return replace(
            self,
            frames=frames,
            space=space,
            meanings=after_temporal(stage, self.space, self.meanings),
            temporal=stage,
            before=self,
            temporal_name=type(stage).__name__,
        )

    @cached_property
    def neurons(self) -> Neurons:
        return Neurons(self.space.shape, self.meanings)

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The values for black and white."""
        return shown_range(self.frames, self.space)

    @cached_property
    def motion(self) -> Array:
        """`(N,)`: how far each frame is from the last, before any temporal stage; 0 at a reset."""
        if self.before:
            return self.before.motion
        changes = [np.abs(b - a).sum() for a, b in itertools.pairwise(self.frames)]
        return np.where(self.first, 0, np.nan_to_num([0, *changes], posinf=0))

    def episode_of(self, step: int) -> int:
        return self.first_episode + int(self.first[1 : step + 1].sum())

    def liveliest_step(self) -> int:
        """A step with the most things in motion: the ball too, not the paddle alone."""
        moving: list[int] = np.flatnonzero(self.motion).tolist()
        visible = [step for step in moving if self.frames[step].any()] or moving
        frames = (self.before or self).frames
        if not visible:
            return 0
        if frames.ndim < 3:
            return max(visible, key=self.motion.__getitem__)

        def moving_objects(step: int) -> int:
            changed = (frames[step] != frames[step - 1]).reshape(-1, *frames.shape[-2:]).any(0)
            # The front and the back of one object are one thing.
            joined = cv2.dilate(changed.astype(np.uint8), np.ones((3, 15), np.uint8))
            return min(cv2.connectedComponents(joined)[0] - 1, _ENOUGH_OBJECTS)

        counts = np.array([moving_objects(step) for step in visible])
        best = np.array(visible)[counts == counts.max()]
        return int(best[len(best) // 2])  # at the first, a history may not have filled yet

    def why_blank(self, step: int) -> str | None:
        """Why a frame is all 0; None if it is not."""
        if self.frames[step].any():
            return None
        if self.before and (earlier_cause := self.before.why_blank(step)):
            return earlier_cause
        if self.temporal_name is None:
            return "This frame is blank: all its values are 0. Try another step or preprocessing."
        if (cause := _WHY_BLANK.get(self.temporal_name)) is None:
            return "This frame is blank: the temporal stage leaves nothing of it. Try another step."
        if self.first[step]:
            return f"This frame is blank: {cause}, and an episode begins here. Try a later step."
        return f"This frame is blank: {cause}, and there is none here. Try a step with more motion."


def space_after(stage: TemporalStage | None, space: Box) -> Box:
    """The space of what `stage` makes of frames from `space`; a ValueError if it refuses them."""
    return FrameOptions(temporal=stage).frame_space(space)
