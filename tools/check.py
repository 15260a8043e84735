"""The criteria that every game's `"binary"` frames are held to, measured through the real env."""

from dataclasses import dataclass

import numpy as np

from spikeenv._frames.atari.games import game_ids
from spikeenv._inspect.motion import MotionCounter
from spikeenv._inspect.survey import survey

STEPS = 300
MOST_DENSITY = 0.5
LEAST_MOTION_KEPT = 0.9


@dataclass(frozen=True)
class Verdict:
    """What one game measured. `restless_steps` had a new frame though the screen stood still."""

    counter: MotionCounter
    still_steps: int = 0
    restless_steps: int = 0

    @property
    def faults(self) -> list[str]:
        """The criteria that are missed."""
        kept = self.counter.motion_kept
        missed = {
            "too dense": self.counter.density > MOST_DENSITY,
            "loses motion": kept is not None and kept < LEAST_MOTION_KEPT,
            "changes on a still screen": self.restless_steps > 0,
        }
        return [fault for fault, found in missed.items() if found]


def check(game: str, seed: int = 0, preprocess: object = "binary") -> Verdict:
    """Measure `STEPS` random steps of the game with this ROM name."""
    counter, still, restless = MotionCounter(), 0, 0
    earlier = ()
    for step in survey(game_ids()[game], STEPS, seed, preprocess):
        changed = counter.add(step.frame, moving=step.moving)
        is_still = not step.first and all(map(np.array_equal, step.screens, earlier))
        still += is_still
        restless += is_still and changed
        earlier = step.screens
    return Verdict(counter, still, restless)
