"""Whether an env's encoder sends the events that its temporal stage counts."""

import math
from typing import Any

import numpy as np

from spikeenv._core.spaces import is_built_in, levels_of
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.encoders import RegularEncoder
from spikeenv.temporal._chain import Temporal, stages_of
from spikeenv.temporal._counts import CountingStage, count_space


def lost_events(temporal: Temporal, codec: SpikeCodec, carry: bool = False) -> str | None:
    """Refuse a window with no room for the events. Say how any other pairing loses some."""
    counters = [s for s in stages_of(temporal) if isinstance(s, CountingStage) and s._most_events]
    has_known_law = is_built_in(codec.encoder) and not codec.encoder.analog
    if not (counters and has_known_law):
        return None
    # With its remainder carried, a regular neuron sends any count in proportion, if late.
    keeps_counts = carry and isinstance(codec.encoder, RegularEncoder)
    return None if keeps_counts else _loss(counters[-1], codec)


def _loss(counter: CountingStage, codec: SpikeCodec) -> str | None:
    """How events are lost, and the fix; None if none are."""
    encoder, most = codec.encoder, counter._most_events or 1
    fix = f"Use RegularEncoder(time={most * encoder.dt:g}, dt={encoder.dt:g}) with max_prob=1"
    if not isinstance(encoder, RegularEncoder):
        fault = _fault_of(codec, most)
        return fault and f"{encoder} {fault}, so it loses events of {counter}. {fix}."
    room = encoder.steps * encoder.max_prob * codec.max_prob  # the spikes for an input of 1
    levels: Any = levels_of(codec.frame_space)
    if levels is not None and np.allclose(levels * room, np.rint(levels * room), rtol=1e-6):
        return None
    own_levels: Any = levels_of(count_space(most, (1,)))
    if not np.array_equal(levels, own_levels):
        return (
            f"The stages after {counter} turn its counts into other values, which RegularEncoder "
            f"rounds down. Give carry=True."
        )
    if math.isclose(room / most, round(room / most)):  # too many levels to be declared
        return None
    fault = f"{counter} sends up to {most} events a frame, and RegularEncoder up to {room:g} spikes"
    if room < most:
        raise ValueError(f"{fault}, so events would be lost. {fix}, or ask for fewer events.")
    return f"{fault}, so some events get more spikes than others. {fix}, or a multiple of that T."


def _fault_of(codec: SpikeCodec, most: int) -> str | None:
    """Why the spikes do not tell how many events there were; None if they do."""
    # Of very many counts, the lowest and the highest must do.
    counts = np.unique(np.r_[0 : min(most, 128), max(most - 128, 0) : most + 1])
    frames = (counts / most).astype(np.float32)[:, None].repeat(8, axis=1) * codec.max_prob
    trains, other_trains = (
        codec.encoder.encode(frames, [key] * len(frames), dtype=codec.dtype) for key in (0, 1)
    )
    if not trains.equal(other_trains):
        return "fires at random"
    if len(trains.flatten(1).bool().unique(dim=0)) < len(counts):
        return "gives the same spikes for different counts"
    return None
