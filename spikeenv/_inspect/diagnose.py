"""`spikeenv.diagnose`: what an env's spikes lose of its observations."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, whole_number
from spikeenv._core.describe import describe
from spikeenv._core.host import on_host
from spikeenv._core.nested import Part, Path, part_name
from spikeenv._core.progress import progress_bar
from spikeenv._core.spaces import is_binary
from spikeenv._envs.policies import Policy, checked_policy
from spikeenv._envs.rollout import SpikingEnv, frames_of, play_with_spikes, require_spiking
from spikeenv._frames.options import checked_items
from spikeenv._inspect.inputs import Inputs, InputSampler
from spikeenv._inspect.outliers import without_outliers
from spikeenv._spikes.part_encoders import PartEncoders
from spikeenv._wrappers.emulator import observations_are_wrapped
from spikeenv._wrappers.stack import tuned_for
from spikeenv.encoders import Encoder, RegularEncoder
from spikeenv.temporal import EventCamera, StepForward
from spikeenv.temporal._chain import stages_of

FEWEST_STEPS = 50
_FEWEST_TIME_STEPS = 16  # of carried spikes, whose count is rounded at both ends
_ENOUGH_VARIANCE = 0.9
_OFTEN_CLIPPED = 0.15
_MOST_NAMED = 32  # values; a larger part is judged as a whole
_SHARE_OF_A_WHOLE = 0.25
_FAINT = 0.125  # a receptive field's response two widths from its centre

_FIGURES = {
    "silent": "no spike in {:.0%} of the observations",
    "saturated": "at the limit in {:.0%} of the observations",
    "clipped": "beyond the range in {:.0%} of the observations",
    "coarse": "a linear readout of its spikes recovers {:.0%} of its variance",
}


@dataclass(frozen=True, repr=False)
class Finding:
    """One way in which some observed values are lost. Print it to read it.

    Attributes:
        kind: "silent", "saturated", "clipped" or "coarse".
        inputs: The values, as one would index the observation; or a whole part, if it is large.
        figure: For "coarse" the share of the variance that is kept, and else the share of the
            observations. It is the worst value's, or the median of a large part's.
        mend: The fix: the argument to make the env with, as code.
        counts: For a large part, how many of its values have the fault, and how many were judged.
    """

    kind: str
    inputs: tuple[str, ...]
    figure: float
    mend: str
    counts: tuple[int, int] | None = None

    def __repr__(self) -> str:
        figure = _FIGURES[self.kind].format(max(self.figure, 0.01 * (self.kind != "coarse")))
        names, which = ", ".join(self.inputs), "the worst: " * (len(self.inputs) > 1)
        if self.counts:
            names = "{} of {} changing values in {}".format(*self.counts, names)
            which = "the typical one of these: "
        return f"{self.kind}: {names} ({which}{figure}). Try {self.mend}"


def diagnose(
    env: SpikingEnv,
    *,
    steps: int = 500,
    policy: Policy | None = None,
    seed: int = 0,
    progress: bool = True,
) -> list[Finding]:
    """Play `env`, and list the observed values that are silent, saturated, clipped or coarse.

    The list is empty if all is well. Only values that vary are judged, each by all its neurons
    together, and without its rare outliers. `policy` maps spikes to an action; None plays at
    random. Reset the env afterwards.

    >>> env = spikeenv.GymEnvironment("MountainCar-v0", spikeenv.encoders.RegularEncoder(4))
    >>> [finding.kind for finding in diagnose(env, progress=False)]
    ['coarse']
    """
    env, policy = require_spiking("diagnose", env), checked_policy(policy)
    steps, seed = whole_number("steps", steps, FEWEST_STEPS), whole_number("seed", seed)
    frames, length = frames_of(env), env.encoder.steps
    size = math.prod(frames.pipeline.space.shape)
    places = frames.temporal.origins() if frames.temporal else np.arange(size)
    if places is None:
        raise ValueError(
            "diagnose cannot follow values through a temporal list that moves them. Put those "
            "stages in preprocess=, or diagnose the env without them."
        )
    samplers, start = [], 0
    for path, branch in frames.pipeline.branches(final=True):
        samplers.append(InputSampler(path, branch, start, length, places))
        start += math.prod(branch.space.shape)
    env._alarm._may_raise = False  # such faults are what this reports
    played, quiet = play_with_spikes(env, steps, seed, policy), not flag("progress", progress)
    counted = []  # a temporal stage rightly sends nothing for the change at a reset
    for spikes, info in progress_bar(played, "diagnosing", steps, disable=quiet):
        flat = info["gym_obs"].ravel(), frames.observer.inputs.ravel()
        counted.append(frames.temporal is None or not info["first"])
        train = on_host(spikes).reshape(length, -1)
        for sampler in samplers:
            sampler.add(frames.reading, *flat, train)

    def decode(path: Path, trains: Array) -> Array:
        if frames.observer.carry:  # a window's start, from which LIF is decoded, means nothing
            return np.asarray(trains.mean(1, float))
        return _encoder_of(env.encoder, path).decode(torch.from_numpy(trains)).numpy().astype(float)

    parts = (inputs for sampler in samplers for inputs in sampler.inputs(decode, np.array(counted)))
    return [finding for inputs in parts for finding in _findings(_usual(inputs), env, policy)]


def _encoder_of(encoder: Encoder, path: Path) -> Encoder:
    """An env's `encoder`, or if it has one for each part, that of the part at `path`."""
    if not isinstance(encoder, PartEncoders):
        return encoder
    each = zip(encoder.parts, encoder.encoders, strict=True)
    return next(own for part, own in each if path[: len(part.path)] == part.path)


def _windows_read(env: SpikingEnv) -> int:
    """How many in a row a value is read from. Under `carry` they are one train of spikes."""
    return math.ceil(_FEWEST_TIME_STEPS / env.encoder.steps) if env._frame_options.carry else 1


def _usual(inputs: Inputs) -> Inputs:
    """`inputs` with each outlier, and what its neurons did, replaced by a usual observation."""
    values, owners = inputs.values, inputs.owners
    is_usual = values == without_outliers(values, pooled=len(inputs.shape) > 1)
    steps = np.where(is_usual, np.arange(len(values))[:, None], is_usual.argmax(0))
    by_neuron: dict[str, Any] = {
        name: np.take_along_axis(getattr(inputs, name), steps[:, owners], 0)
        for name in ("drives", "rates", "estimates")
    }
    return replace(inputs, values=np.nan_to_num(np.take_along_axis(values, steps, 0)), **by_neuron)


def _findings(inputs: Inputs, env: SpikingEnv, policy: Policy | None) -> Iterator[Finding]:
    frames = frames_of(env)
    temporal, is_by_part = frames.given_temporal, isinstance(frames.given_temporal, Mapping)
    if is_by_part:
        _, temporal = frames.observer.source_of(Part(inputs.path, 0, inputs.shape), temporal)
    codes = (s for s in stages_of(temporal) if isinstance(s, EventCamera | StepForward))
    change_code = next(codes, None)
    is_temporal, counts = temporal is not None, getattr(change_code, "max_events", None) is not None
    is_large = math.prod(inputs.shape) > _MOST_NAMED
    # In a picture, a pixel that hardly changes hardly matters. A vector's units may all differ.
    weights = _pixel_weights(inputs) if len(inputs.shape) > 1 else np.ones(len(inputs.places))
    unnamed = (inputs.values != inputs.values[0]).any(0)
    judged = int(unnamed.sum())
    for kind, (faulty, figures) in _faults(inputs, is_temporal, counts, _windows_read(env)).items():
        faulty = faulty & unnamed
        is_minor = is_large and weights[faulty].sum() < _SHARE_OF_A_WHOLE * weights.sum()
        if is_minor or not faulty.any():
            continue
        unnamed &= ~faulty
        name = part_name(inputs.path)
        if is_large or inputs.shape == (1,):
            names, figure = [name], np.median(figures[faulty])
        else:
            places = np.transpose(np.unravel_index(inputs.places[faulty], inputs.shape)).tolist()
            names = [f"{name}{place}" for place in places]
            figure = figures[faulty].min() if kind == "coarse" else figures[faulty].max()
        out_of_range = kind == "clipped" or (kind == "silent" and figure < 1)
        needs_time = not out_of_range and _is_well_spread(inputs, faulty, is_temporal)
        mend = _mend(env, inputs.path, policy, needs_time)
        is_undriven = not inputs.by_value(np.maximum, inputs.drives)[:, faulty].any()
        if change_code and (kind == "saturated" or (kind == "silent" and is_undriven)):
            threshold = np.multiply(change_code.threshold, 10 if kind == "saturated" else 0.1)
            mend = f"temporal={replace(change_code, threshold=np.round(threshold, 12).tolist())!r}"
            mend += f"  # as the entry of {name}" * is_by_part
        how_many = (int(faulty.sum()), judged) if is_large else None
        yield Finding(kind, tuple(names), float(figure), mend, how_many)


def _pixel_weights(inputs: Inputs) -> Array:
    """Each pixel's variance, in the units of its own channel, which may be far from another's."""
    weights: Array = inputs.values.var(0)
    channels = inputs.places // math.prod(inputs.shape[1:]) * (len(inputs.shape) > 2)
    for channel in np.unique(channels):
        own = channels == channel
        weights[own] /= np.abs(inputs.values[:, own]).max() ** 2 or 1
    return weights


def _faults(
    inputs: Inputs, is_temporal: bool, counts: bool, windows: int
) -> dict[str, tuple[Array, Array]]:
    """For each kind, which of the V values have it, and their figures. The gravest comes first."""
    values, coding = inputs.values, inputs.coding
    low, high = inputs.ranges
    beyond = (values < low) | (values > high)
    silent = inputs.by_value(np.maximum, inputs.rates) == 0
    saturated = (inputs.by_value(np.minimum, inputs.rates) == 1).mean(0)
    if counts:  # a change code that is always at its limit, up or down, falls behind
        saturated = (inputs.by_value(np.maximum, inputs.drives) == 1).mean(0)
    never_fires, clipped = silent.all(0), beyond.mean(0)
    lost = np.zeros_like(clipped)
    has_fields = [step.map is not None and step.map.centres is not None for step in coding]
    if any(has_fields[:1]):  # it does not clip: its fields fade
        faint = inputs.by_value(np.maximum, inputs.drives) < _FAINT
        lost, clipped = (beyond & faint).mean(0) * (not is_temporal), lost
    read = _averaged(replace(inputs, values=values.clip(low, high)), windows)
    if any(has_fields) and not is_temporal and not np.ptp(np.bincount(inputs.owners)):
        kept = _r_squared(read.estimates.reshape(*read.values.shape, -1), read.values)
    else:
        kept = _variance_kept_by_neurons(read)
    is_coarse = kept < _ENOUGH_VARIANCE
    is_thresholded = any(is_binary(s.output) and s.output.shape == s.space.shape for s in coding)
    return {
        "silent": (never_fires | (lost > 0), np.where(never_fires, 1, lost)),
        "saturated": ((saturated > 0.9) & (counts | is_coarse | (clipped > 0.9)), saturated),
        "clipped": (clipped > _OFTEN_CLIPPED, clipped),
        "coarse": (is_coarse & ~(is_thresholded & (kept == 0)), kept),
    }


def _averaged(inputs: Inputs, windows: int) -> Inputs:
    """The values and what their neurons did, as means over that many observations in a row."""
    means: dict[str, Any] = {
        name: sliding_window_view(getattr(inputs, name), windows, 0).mean(-1)
        for name in ("values", "drives", "rates", "estimates")
    }
    return replace(inputs, **means)


def _variance_kept_by_neurons(inputs: Inputs) -> Array:
    """The R² of each value's neurons' own inputs, pooled. Any spike at all gives a mask away."""
    features = np.stack([inputs.estimates, inputs.rates > 0], -1)
    variance = np.var(inputs.drives - inputs.drives[0], 0)
    kept = inputs.by_value(np.add, variance * _r_squared(features, inputs.drives))
    return kept / _or_one(inputs.by_value(np.add, variance))


def _r_squared(features: Array, targets: Array) -> Array:
    """How well each column of `targets`, `(N, V)`, is fitted by its `features`, `(N, V, F)`."""
    x, y = _unit_length(features).transpose(1, 2, 0), _unit_length(targets).T[..., None]
    gram, along = x @ x.swapaxes(1, 2) + 1e-9 * np.eye(x.shape[1]), x @ y
    shares: Array = (np.linalg.solve(gram, along) * along).sum((1, 2))
    return shares


def _unit_length(columns: Array) -> Array:
    """Centred and scaled along the first axis, so that no unit matters. A constant gives 0."""
    centred: Array = columns - columns[0]  # exact for a constant, which its mean may not be
    centred -= centred.mean(0)
    centred /= _or_one(np.linalg.norm(centred, axis=0))
    return centred


def _or_one(divisors: Array) -> Array:
    return np.where(divisors > 0, divisors, 1)


def _is_well_spread(inputs: Inputs, faulty: Array, is_temporal: bool) -> bool:
    """Whether other stages could do little, so that the encoder must resolve more."""
    widest = inputs.by_value(np.maximum, np.ptp(inputs.drives, axis=0))[faulty]
    is_mask = np.isin(inputs.drives, (0, 1)).all() and widest.any()
    is_bright_picture = len(inputs.shape) > 1 and inputs.drives.max() > 0.25
    has_fields = len(inputs.owners) > len(inputs.places) and np.median(widest) > 0.5
    spans = np.nan_to_num(np.ptp(inputs.ranges, axis=0), posinf=1)
    fills_range = np.median((np.ptp(inputs.values, axis=0) / spans)[faulty]) > 0.5
    return bool(is_mask or is_bright_picture or (fills_range if is_temporal else has_fields))


def _mend(env: SpikingEnv, path: Path, policy: Policy | None, needs_time: bool) -> str:
    if needs_time:
        is_regular = isinstance(_encoder_of(env.encoder, path), RegularEncoder)
        time = max(8, env.encoder.steps * _windows_read(env) * (4 if is_regular else 1))
        return f"encoder=spikeenv.encoders.RegularEncoder(time={time})"
    frames = frames_of(env)
    config, row = frames.config, tuned_for(frames.env)
    has_row = row != "auto" and not env.encoder.analog
    if has_row and config["preprocess"] != describe(checked_items(row)):
        return 'preprocess="tuned"'
    registered = gymnasium.registry.get(config["env"])
    is_as_registered = registered and config["env_kwargs"] == describe(registered.kwargs)
    has_id = is_as_registered and not observations_are_wrapped(frames.env) and policy is None
    source = repr(config["env"]) if has_id else "env, policy=policy" if policy else "env"
    return f"preprocess=spikeenv.fit_stages({source})"
