"""What happens at a window's border: neurons live on, or the window must be long enough."""

from collections.abc import Mapping
from typing import Any, cast

from gymnasium.spaces import Box

from spikeenv import encoders
from spikeenv._core.spaces import is_binary
from spikeenv.encoders import Encoder, _delays
from spikeenv.temporal._neurons import InputNeurons, bit_planes

_COUNT_FROM_THE_START = (
    encoders.LatencyEncoder,
    encoders.BurstEncoder,
    encoders.RankOrderEncoder,
    encoders.PhaseEncoder,
)


def neurons_of(encoder: Any, gain: float) -> Any:
    """The `InputNeurons` of an encoder under `carry`, or a dict of them for a dict of encoders.

    None if no neuron has anything to carry.
    """
    return None if all(map(_is_memoryless, each_encoder(encoder))) else _neurons(encoder, gain)


def each_encoder(encoder: Any) -> list[Any]:
    """The encoders in a dict of them by part, or the one that is given."""
    if isinstance(encoder, Mapping):
        return [leaf for own in encoder.values() for leaf in each_encoder(own)]
    return [encoder]


def _is_memoryless(encoder: Any) -> bool:
    if type(encoder) is encoders.PoissonEncoder:
        return not encoder.refractory
    plain = (type(None), encoders.NullEncoder, encoders.RepeatEncoder, encoders.BernoulliEncoder)
    return type(encoder) in plain


def _neurons(encoder: Any, gain: float) -> Any:
    if isinstance(encoder, Mapping):
        return {key: _neurons(own, gain) for key, own in encoder.items()}
    kind = type(encoder)
    if kind in (encoders.RegularEncoder, encoders.PoissonEncoder, encoders.BernoulliEncoder):
        law = encoder._law
        rule: Any = "regular" if law.rule == "regular" else "poisson"
        return InputNeurons(rule, encoder.steps, gain, law.input_scale, refractory=law.pause_steps)
    if kind is encoders.LIFEncoder:
        return InputNeurons(
            *("lif", encoder.steps, gain),
            decay=_delays.decay(encoder.dt / encoder.tau),
            threshold=encoder.threshold,
            refractory=encoder._law.pause_steps,
        )
    reason = "has no neuron that spikeenv can carry over"
    if kind in _COUNT_FROM_THE_START:
        reason = "counts time from the start of each window"
    raise ValueError(
        f"carry=True cannot be used with {encoder!r}, which {reason}. Use RegularEncoder, "
        "LIFEncoder or PoissonEncoder, or leave carry out."
    )


def bit_reader(steps: int) -> Encoder:
    """The encoder that reads one plane of what `InputNeurons` write: its bits are a phase code."""
    bits = bit_planes(steps)[1]
    return encoders.PhaseEncoder(bits, phases=bits)


def refuse_short_window(encoder: Encoder, space: Box, gain: float = 1.0) -> None:
    """Refuse a built-in encoder whose window, begun afresh each time, cannot show its law."""
    kind, own, is_graded = type(encoder), cast(Any, encoder), not is_binary(space)
    fault, fix = None, "Give carry=True, so that its neurons live on, or a longer time."
    if kind in (encoders.PoissonEncoder, encoders.LIFEncoder) and own.refractory >= own.time:
        fault = "forgets its refractory period at the end of each window, and so fires too often"
    elif kind is encoders.RegularEncoder:
        most = own.steps * own.max_prob * gain  # spikes in a window, at an input of 1
        if most < 1 - 1e-6:
            fault = "begins each window from 0, and so never fires under this max_prob"
        elif most < 1 + 1e-6 and is_graded:
            fault = "begins each window from 0, and so never fires for an input below 1"
            fix += " If the frames are only 0 and 1, end preprocess with Binarize()."
    elif own.steps == 1 and is_graded and kind in (encoders.LIFEncoder, *_COUNT_FROM_THE_START):
        fault = "has one time step, and so can only fire or not"
        fix = fix if kind is encoders.LIFEncoder else "Give it a longer time."
    if fault:
        raise ValueError(f"{encoder} {fault}. {fix}")
