"""Temporal stages that send an event for each threshold by which a value leaves its reference."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import real_number, set_fields, whole_number
from spikeenv._core.describe import ADDED_LATER
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import value_range
from spikeenv.preprocess._value_map import ValueMap
from spikeenv.temporal._counts import CountingStage, count_space, counts_in
from spikeenv.temporal._stage import State, flat, refuse_values


class _Crossings(CountingStage):
    """The state is each element's reference, on the scale on which the thresholds are measured."""

    threshold: Any
    max_events: int | None
    # A value that returns to an old one is a whole number of thresholds away only up to rounding.
    # So a change that falls short by this share of a threshold still counts.
    _slack: ClassVar[float]
    _directions: ClassVar[tuple[str, str]]

    @property
    def _most_events(self) -> int | None:
        return self.max_events

    def _to_scale(self, frame: Array) -> Array:
        return frame

    def _from_scale(self, values: Array) -> Array:
        return values

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        return (np.zeros((count, *shape)),)

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        values = flat(self._to_scale(frames))
        if self.max_events and not (finite := np.isfinite(values)).all():
            reason = " cannot follow a frame with {}. Replace or clip them first."
            refuse_values(frames, ~finite, type(self).__name__ + reason)
        events = np.empty((len(frames), 2 * frames.shape[1], *frames.shape[2:]), np.float32)
        terms = (*self._thresholds(frames.shape[1:]), self._slack, self.max_events or 0)
        _cross(values, first, flat(state[0]), *terms, events.reshape(len(frames), 2, -1))
        return events

    def _thresholds(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Those for a rise and a fall, in float64, for each value of a frame of `shape`, flat."""
        known: dict[Any, tuple[Array, Array]] = vars(self).setdefault("_by_shape", {})
        if shape not in known:
            up = np.array(self.threshold)
            down = np.array(getattr(self, "off_threshold", None) or up)
            if up.shape not in ((), shape[:1], shape):
                per_element = f", or an array of shape {shape}" if len(shape) > 1 else ""
                raise ValueError(
                    f"{type(self).__name__} got thresholds of shape {up.shape} for frames of shape "
                    f"{shape}. Give one number, or {shape[0]} of them{per_element}."
                )
            sharing = math.prod(shape) // up.size
            known[shape] = up.repeat(sharing), down.repeat(sharing)
        return known[shape]

    def output_space(self, space: Box) -> Box:
        self._thresholds(space.shape)
        return count_space(self.max_events or 1, (2 * space.shape[0], *space.shape[1:]))

    def value_map(self, space: Box) -> ValueMap:
        return ValueMap(labels=self._directions)

    def decode(self, outputs: ArrayLike, start: ArrayLike) -> Array:
        """The frames `(N, C, ...)` that one episode's `outputs`, `(N, 2C, ...)`, add up to.

        `start`, `(C, ...)`, is its first frame. A value is within one threshold of the true one,
        unless its output in that frame is 1: then more events may still be to come.
        """
        if self.max_events is None:
            raise ValueError(
                "A mask does not say how far a pixel moved, so it cannot be decoded. Make the "
                "outputs with EventCamera(max_events=n)."
            )
        first = np.atleast_1d(np.asarray(start, np.float32))
        counts = counts_in(outputs, self.max_events, (2 * len(first), *first.shape[1:]))
        ups, downs = np.split(counts.cumsum(0), 2, axis=1)
        up, down = (own.reshape(first.shape) for own in self._thresholds(first.shape))
        return self._from_scale(self._to_scale(first) + ups * up - downs * down).astype(np.float32)


@dataclass(frozen=True)
class EventCamera(_Crossings):
    """A dynamic vision sensor: `(C, ...)` to `(2C, ...)`, the ON channels first.

    A pixel has an ON event for each whole `threshold` by which log(x + epsilon) is above its
    reference, and an OFF event for each `off_threshold` (by default the same) by which it is
    below. The reference moves only by events, so slow drift does fire. That is the rule of ESIM
    and v2e, but v2e is linear below 20/255 and so sends more in the dark: 7 events from 10/255 to
    20/255, where this sends 2.

    With `max_events=n` the output is the number of events, at most n, over n. Those beyond n follow
    in later frames. With None it is a mask: 1 where a pixel has any, and their number is lost.

    >>> EventCamera(0.5, max_events=4)([[0.1], [1.0], [0.3]]) * 4  # ON, then OFF
    array([[0., 0.],
           [4., 0.],
           [0., 1.]], dtype=float32)
    """

    threshold: float = 0.2
    _: KW_ONLY
    off_threshold: float | None = None
    epsilon: float = 0.01
    max_events: int | None = field(default=None, metadata=ADDED_LATER)
    _slack, _directions = 1e-9, ("ON", "OFF")

    def __post_init__(self) -> None:
        for name in ("threshold", "off_threshold", "epsilon"):
            if name != "off_threshold" or self.off_threshold is not None:
                set_fields(self, **{name: real_number(name, getattr(self, name), above=0)})
        if self.max_events is not None:
            set_fields(self, max_events=whole_number("max_events", self.max_events, 1))

    def _to_scale(self, frame: Array) -> Array:
        return _log_plus(frame.ravel(), self.epsilon).reshape(frame.shape)

    def _from_scale(self, values: Array) -> Array:
        intensity: Array = (np.exp(values) - self.epsilon).clip(0, None)
        return intensity

    def output_space(self, space: Box) -> Box:
        if (low := value_range(space)[0]) < 0:
            raise ValueError(
                f"EventCamera takes the log of intensity, but frames go down to {low:g}. "
                "Add Rescale(low, high) to preprocess, or use StepForward for a signed signal."
            )
        return super().output_space(space)


@dataclass(frozen=True)
class StepForward(_Crossings):
    """Step-forward coding of a signal in any range: `(C, ...)` to `(2C, ...)`, UP and then DOWN.

    A value has an event for each whole `threshold` by which it is above or below its reference,
    which starts at the episode's first frame and moves by one threshold with each event. The output
    is their number, at most `max_events`, over `max_events`. The rest follow in later frames.

    `threshold` is in the units of the frames: one number, or one for each channel or element.

    >>> stage = StepForward(0.5)
    >>> outputs = stage([[0.0], [1.2], [1.2], [0.4]])
    >>> outputs.tolist()
    [[0.0, 0.0], [1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
    >>> stage.decode(outputs, start=[0.0]).tolist()
    [[0.0], [0.5], [1.0], [0.5]]
    """

    threshold: Any  # OmegaConf refuses a dataclass that has an ArrayLike
    _: KW_ONLY
    max_events: int = 1
    _slack = 1e-6  # as float32, 0.7 is less than seven times 0.1
    _directions = "UP", "DOWN"

    def __post_init__(self) -> None:
        given = np.asarray(self.threshold, object)
        if not given.size or any(map(np.ndim, given.flat)):
            raise ValueError(
                f"threshold must be a number, or lists of one shape, got {self.threshold!r}."
            )
        set_fields(
            self,
            threshold=_checked_thresholds(given.tolist()),
            max_events=whole_number("max_events", self.max_events, 1),
        )


def _checked_thresholds(given: object) -> Any:
    """A number, or nested tuples of them, so that the stage stays comparable and hashable."""
    if isinstance(given, list):
        return tuple(map(_checked_thresholds, given))
    return real_number("threshold", given, above=0)


@kernel
def _cross(
    values: Array,
    first: Array,
    references: Array,
    up: Array,
    down: Array,
    slack: float,
    most: int,
    out: Array,
) -> None:
    """Write the rises and the falls of `values`, `(B, N)`, to `out`, and move the `references`.

    `out` is `(B, 2, N)`. `most=0` asks for a mask.
    """
    limit = most if most else np.inf
    # Each loop has one output and no load under a condition, or it would not be vectorized.
    signed = np.empty(values.shape[1], np.float32)
    for env in range(len(values)):
        for i in range(values.shape[1] if first[env] else 0):
            references[env, i] = values[env, i]
        for i in range(values.shape[1]):
            rise, above, below = values[env, i] - references[env, i], up[i], down[i]
            threshold = above if rise > 0 else below
            count = min(np.floor(abs(rise) / threshold + slack), limit)
            references[env, i] += math.copysign(count * threshold, rise)
            signed[i] = math.copysign(count / most if most > 1 else count > 0, rise)
        for side, sign in enumerate((1, -1)):
            for i in range(values.shape[1]):
                out[env, side, i] = max(0.0, sign * signed[i])


@kernel
def _log_plus(values: Array, epsilon: float) -> Array:
    logs = np.empty(len(values))
    last, log = np.nan, np.nan
    for i in range(len(values)):
        if values[i] != last:  # on a game's screen, most pixels equal their neighbour
            last = np.float64(values[i])
            log = np.log(last + epsilon)
        logs[i] = log
    return logs
