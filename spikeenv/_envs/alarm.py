"""Tells the user, once, when an env's first observations show that its spikes lose the task."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from spikeenv._core.aliases import Array
from spikeenv._core.nested import Part, part_name
from spikeenv._core.warning import warn
from spikeenv._frames.checks import OBSERVATIONS, Report
from spikeenv._frames.observer import Observer
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.encoders import Encoder

_WINDOWS_TRIED = 100  # before a part that has not fired by chance is said to be unable to
_OR_FIT = "Or scale by the real values, with preprocess=spikeenv.fit_stages(env)."


class Alarm:
    """Give `see` each observation while it `is_on`.

    A fault that is certain is a ValueError if spikeenv chose the stages. All else is a warning.
    """

    def __init__(
        self, codec: SpikeCodec, observer: Observer, rows: int | None, doubts: list[str]
    ) -> None:
        """`rows` is None for one env alone. Any `doubts` are given at once."""
        self.is_on, self._may_raise, self._may_warn = True, observer.is_default, True
        self._codec, self._is_batch = codec, rows is not None
        self._is_still = not (observer.temporal or observer.carry)  # those are the user's choice
        self._warn(doubts)
        parts, neurons = observer.parts, math.prod(observer.input_space.shape)
        self._parts = parts if parts and not neurons % parts[-1].stop else [Part((), 0, (neurons,))]
        self._all_fire = torch.device(codec.device).type == "meta"
        self._fired: Any = False  # (B, neurons of the parts)
        self._peaks: Any = -np.inf  # the highest value of each element of each env's frames
        self._peaks_halfway: Any = None
        self._seen = 0

    def see(self, frames: Array, spikes: torch.Tensor, reports: list[Report | None]) -> None:
        """Take note of a batch of frames and spikes, and of what each observer has found."""
        if not self._all_fire:
            trains = spikes.transpose(0, 1) if self._codec.time_first else spikes
            self._fired |= (trains != 0).reshape(len(frames), -1, self._parts[-1].stop).any(1)
            self._peaks, self._seen = np.maximum(self._peaks, frames), self._seen + 1
            if self._seen <= OBSERVATIONS // 2:
                self._peaks_halfway = self._peaks
            # Reading a device's spikes would make the host wait.
            self._all_fire = spikes.is_cpu and all(self._fires(part).all() for part in self._parts)
        found = [report for report in reports if report is not None]
        certain = [f"{r.contradiction} {_OR_FIT}" for r in found if r.contradiction][:1]
        if not certain and len(found) < len(reports):
            return
        self.is_on, doubts = False, [doubt for report in found for doubt in report.doubts]
        for text, is_certain in self._silences(found):
            (certain if is_certain else doubts).append(text)
        if self._is_still and not self._codec.encoder.analog:
            certain += [text for report in found for text in report.too_faint][:1]
        self._fired = self._peaks = self._peaks_halfway = None
        if certain and self._may_raise:
            raise ValueError("\n".join([*certain, "preprocess='auto' goes on regardless."]))
        if faults := list(dict.fromkeys([*certain, *doubts])):
            self._warn([*faults, "spikeenv.diagnose(env) says what the spikes lose."])

    def _warn(self, sentences: list[str]) -> None:
        if sentences and self._may_warn:
            self._may_warn = False
            warn("\n".join(sentences))

    def _fires(self, part: Part) -> Array:
        """Whether any neuron of `part` has fired, for each env: `(B,)`."""
        fired: Array = self._fired[:, part.start : part.stop].any(1).numpy(force=True)
        return fired

    def _silences(self, reports: list[Report]) -> Iterator[tuple[str, bool]]:
        """A sentence for each part that changes and has not fired, and whether it never can."""
        for part in () if self._all_fire else self._parts:
            fires = self._fires(part)
            silent = [
                int(row)
                for report in reports
                for path, rows in report.changing.items()
                for row in (rows[~fires[rows]] if path[: len(part.path)] == part.path else ())
            ]
            if silent:
                yield (
                    f"{self._name(part, min(silent))} changes, but none of its neurons has fired. "
                    "Scale it with preprocess=spikeenv.fit_stages(env), or give the encoder more "
                    "time.",
                    self._is_still and self._cannot_fire(part, silent, fires),
                )

    def _cannot_fire(self, part: Part, silent: list[int], fires: Array) -> bool:
        size, own = self._parts[-1].stop, slice(part.start, part.stop)
        peaks, earlier = (
            values.reshape(len(fires), -1, size)[..., own].max((1, 2))
            for values in (self._peaks, self._peaks_halfway)
        )
        if peaks[silent].max() > 1.5 * earlier[silent].max():  # it is rising, as a clock does
            return False
        # Of many sound envs some stay low by chance, and then no gap parts them from the others.
        if 2 * peaks[silent].max() > peaks[fires].min(initial=np.inf):
            return False
        windows = (self._codec.encode(self._peaks[silent[:1]], [k]) for k in range(_WINDOWS_TRIED))
        return not any(spikes.reshape(-1, size)[:, own].any() for spikes in windows)

    def _name(self, part: Part, row: int) -> str:
        return part_name(part.path) + (f" of sub-environment {row}" if self._is_batch else "")

    def name_the_place(self, error: ValueError, frames: Array) -> None:
        """If the encoder refused `frames` for their range, raise `error` with the env and part."""
        self._may_raise = False  # the reset that follows must not fail for the same frames
        outside = ~((frames >= 0) & (frames <= 1)).reshape(len(frames), -1)
        is_vague = self._is_batch or self._parts[0].path
        if is_vague and outside.any() and not self._codec.encoder.any_range:
            row, place = divmod(int(outside.argmax()), outside.shape[1])
            part = next(part for part in self._parts if place % self._parts[-1].stop < part.stop)
            raise ValueError(f"In {self._name(part, row)}: {error}") from None


def lost_gradients(encoder: object) -> str | None:
    """What to tell a user whose encoder is or holds a module or tensor that asks for a gradient."""
    owner = getattr(encoder, "__self__", encoder)  # as of `module.forward`
    held = [owner, *(vars(owner).values() if isinstance(owner, Encoder) else ())]
    tensors = (t for x in held for t in (x.parameters() if isinstance(x, torch.nn.Module) else [x]))
    if not any(isinstance(tensor, torch.Tensor) and tensor.requires_grad for tensor in tensors):
        return None
    return (
        f"The encoder {type(owner).__name__} has parameters, but an env's spikes carry no "
        "gradient, so they will never learn. Leave encoder out, and make it the first layer of "
        "your network; spikeenv.nn has GaussianFields and Spikes for that."
    )
