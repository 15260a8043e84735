"""Gives an env's one warning, from what its `Watch` saw and from whether its neurons fired."""

import math
from typing import Any

import torch

from spikeenv._core.aliases import Array
from spikeenv._core.nested import Part, part_name
from spikeenv._core.warning import warn
from spikeenv._frames.watch import Report
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.encoders import Encoder


class Alarm:
    """Give `see` the spikes and the watch's report at each observation, while it `is_on`."""

    def __init__(self, codec: SpikeCodec, parts: list[Part], known_faults: list[str]) -> None:
        """Any `known_faults` are the warning, and are given at once."""
        self.is_on, self._codec = not known_faults, codec
        if known_faults:
            warn("\n".join(known_faults))
        size, neurons = parts and parts[-1].stop, math.prod(codec.frame_space.shape)
        self._parts = parts if size and neurons % size == 0 else [Part((), 0, (neurons,))]
        self._silent = [] if torch.device(codec.device).type == "meta" else self._parts
        self._fired: Any = None

    def see(self, spikes: torch.Tensor, report: Report | None) -> None:
        """`spikes` are a batch, of which the first row is watched."""
        if self._silent:
            train = spikes.select(int(self._codec.time_first), 0)
            fired = (train != 0).reshape(-1, self._parts[-1].stop).any(0)
            self._fired = fired if self._fired is None else self._fired | fired
            if spikes.is_cpu or report:  # reading a device's would make the host wait
                self._silent = [p for p in self._silent if not self._fired[p.start : p.stop].any()]
        if report is None:
            return
        self.is_on, self._fired, faults = False, None, list(report.faults)
        for part in self._silent:
            if any(path[: len(part.path)] == part.path for path in report.changing):
                faults.append(
                    f"{part_name(part.path)} changes, but none of its neurons has fired. Scale it "
                    "with preprocess=spikeenv.fit_stages(env), or give the encoder more time."
                )
        if faults:
            warn("\n".join([*faults, "spikeenv.diagnose(env) says what the spikes lose."]))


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


def name_the_place(
    error: ValueError, frames: Array, parts: list[Part], codec: SpikeCodec, is_batch: bool
) -> None:
    """If the encoder refused `frames` for their range, raise `error` with the row and the part."""
    outside = ~((frames >= 0) & (frames <= 1)).reshape(len(frames), -1)
    if (parts or is_batch) and outside.any() and not codec.encoder.any_range:
        row, place = divmod(int(outside.argmax()), outside.shape[1])
        path = next((part.path for part in parts if place % parts[-1].stop < part.stop), ())
        where = part_name(path) + (f" of row {row}" if is_batch else "")
        raise ValueError(f"In {where}: {error}") from None
